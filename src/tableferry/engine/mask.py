"""Keyed hashes of values: HMAC-SHA256 of a value's text, in hexadecimal."""

import hmac
import os
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tableferry import secrets
from tableferry.errors import UsageError
from tableferry.render import render
from tableferry.schema import Kind, Type, text

KEY_VARIABLE = "TABLEFERRY_MASK_KEY"
HASHED = text(64)


def mask_key() -> bytes:
    key = os.environ.get(KEY_VARIABLE)
    if not key:
        raise UsageError(
            f"--mask COLUMN=hash needs a secret key in {KEY_VARIABLE}. Make one with `openssl rand -hex 32`, and keep "
            "it: the same key gives the same hashes."
        )
    secrets.remember(key)
    return os.fsencode(key)


def key_digest() -> str:
    """Changes when the key does. Short, so that it cannot confirm a guess at the key."""
    return hmac.digest(mask_key(), b"tableferry mask key", "sha256")[:3].hex()


def hashed(array: pa.Array, logical: Type) -> pa.Array:
    # Without its trailing zeros a number hashes alike whatever its column's type, so joins hold.
    plain = array if logical.kind is Kind.BINARY else render(array, replace(logical, sized_from_data=True))
    encoded = pc.dictionary_encode(plain.view(pa.binary()))
    keyed = hmac.new(mask_key(), digestmod="sha256")

    def hash_of(value: bytes) -> bytes:
        state = keyed.copy()
        state.update(value)
        return state.digest()

    digits = b"".join(map(hash_of, encoded.dictionary.to_pylist())).hex().encode()
    hashes = pa.Array.from_buffers(pa.binary(64), len(encoded.dictionary), [None, pa.py_buffer(digits)])
    return hashes.cast(pa.binary()).view(pa.string()).take(encoded.indices)

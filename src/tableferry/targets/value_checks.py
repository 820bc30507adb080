"""Checks for values that a target would reject, cut or round. Each raises `Misfit`."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tableferry.errors import Misfit, show
from tableferry.rows.convert import refuse_any

if TYPE_CHECKING:
    from tableferry.targets.base import Check


def without_nul(array: pa.Array) -> None:
    data = array.buffers()[2]
    if data is not None and not np.frombuffer(data, np.uint8).min(initial=1):  # far quicker than looking at each value
        refuse_any(
            array, pc.match_substring(array, "\0"), "holds a NUL, which the target's text cannot store", "binary"
        )


def finite_intervals(array: pa.Array) -> None:
    refuse_any(array, pc.ends_with(array, "infinity"), "is not a finite interval")  # PostgreSQL has these since 17


def at_most_bytes(limit: int, remedy: str | None = None) -> Check:
    def check(array: pa.Array) -> None:
        if array.get_total_buffer_size() <= limit:
            return
        too_long = pc.greater(pc.binary_length(array), limit)
        refuse_any(array, too_long, f"is longer than the {limit:,} bytes that the target's column holds", remedy)

    return check


def exact_json(
    keeps_number: Callable[[str], bool] = lambda _: True, keeps_string: Callable[[str], bool] = lambda _: True
) -> Check:
    """For a target that parses JSON: no duplicate keys, and only the numbers and strings that it keeps exactly."""

    def number(spelling: str) -> None:
        if not keeps_number(spelling):
            raise ValueError(f"holds the number {spelling[:60]}, which the target's JSON would change")

    def constant(spelling: str) -> None:
        raise ValueError(f"holds {spelling}, which is not JSON")

    def strings(value: object) -> None:
        if isinstance(value, list):
            for item in value:
                strings(item)
        elif isinstance(value, str) and not keeps_string(value):
            raise ValueError(f"holds the string {show(value)}, which the target's JSON cannot store")

    def members(pairs: list[tuple[str, object]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("has a duplicate key, and the target's JSON would keep only one")
        strings([part for pair in pairs for part in pair])

    decoder = json.JSONDecoder(object_pairs_hook=members, parse_int=number, parse_float=number, parse_constant=constant)

    def check(array: pa.Array) -> None:
        for document in pc.unique(array).drop_null().to_pylist():
            try:
                strings(decoder.decode(document))
            except (json.JSONDecodeError, RecursionError):
                raise Misfit(document, "is not JSON that the target can parse") from None
            except ValueError as error:
                raise Misfit(document, str(error)) from None

    return check

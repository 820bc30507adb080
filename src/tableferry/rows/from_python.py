"""The plain reader: a DB-API driver's rows into Arrow batches. The reference that each tuned reader is held to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import msgspec
import pyarrow as pa

from tableferry.errors import Misfit
from tableferry.model.schema import BINARY, DURATION, FLOAT64, TEXT, Column, Kind, Type, arrow_schema
from tableferry.rows.batches import BATCH_BYTES, Batches
from tableferry.rows.convert import convert

_OBJECT_BYTES = 48  # what a value costs while it is a Python object
_BYTES: set[type] = {bytes, bytearray, memoryview}

# The Python types that Arrow takes for each kind either exactly or with an error. It would cut others silently.
_TAKEN_EXACTLY: dict[Kind, set[type]] = {
    Kind.BOOLEAN: {bool},
    Kind.INT16: {int},
    Kind.INT32: {int},
    Kind.INT64: {int},
    Kind.DECIMAL: {Decimal, int},
    Kind.FLOAT32: set(),
    Kind.FLOAT64: {float},
    Kind.TEXT: {str},
    Kind.BINARY: _BYTES,
    Kind.JSON: {str},
    Kind.UUID: set(),
    Kind.DATE: {date},
    Kind.TIME: {time},
    Kind.TIMESTAMP: {datetime},
    Kind.TIMESTAMPTZ: {datetime},  # one with no zone is in UTC
    Kind.DURATION: {timedelta},
    Kind.INTERVAL: {str},  # a source that gives these has them in our spelling
}
_to_json = msgspec.json.Encoder(decimal_format="number").encode


def read_rows(
    rows: Iterable[Sequence[Any]],
    columns: Sequence[Column],
    adapters: Mapping[str, Callable[[Any], Any]] | None = None,
) -> Batches:
    """`adapters` mend the driver's values by column name. They never see None, and may return it or raise `Misfit`."""
    fixed_size = _OBJECT_BYTES * len(columns)
    variable = [index for index, column in enumerate(columns) if column.type.arrow in (pa.string(), pa.binary())]
    held: list[Sequence[Any]] = []
    size = 0
    for row in rows:
        held.append(row)
        size += fixed_size
        for index in variable:
            if isinstance(value := row[index], str | bytes | bytearray | memoryview):
                size += len(value)
        if size >= BATCH_BYTES:
            batch, held, size = to_batch(held, columns, adapters), [], 0
            row, value = (), None  # which may be very long
            yield batch
    if held:
        yield to_batch(held, columns, adapters)


def to_batch(
    rows: Sequence[Sequence[Any]],
    columns: Sequence[Column],
    adapters: Mapping[str, Callable[[Any], Any]] | None = None,
) -> pa.RecordBatch:
    arrays = []
    for column, values in zip(columns, zip(*rows, strict=True), strict=True):
        try:
            adapt = adapters.get(column.name) if adapters else None
            arrays.append(to_array([v if v is None else adapt(v) for v in values] if adapt else values, column.type))
        except Misfit as misfit:
            misfit.column = column.name
            raise
    return pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(columns))


def to_array(values: Sequence[Any], wanted: Type) -> pa.Array:
    """Python values as an array of the type, exactly or with `Misfit`. Text is parsed."""
    found = set(map(type, values)) - {NoneType}
    if found <= _TAKEN_EXACTLY[wanted.kind] and not _has_unwanted_zone(values, wanted):
        try:
            return pa.array(values, wanted.arrow)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            pass  # the way through text finds the value and says what is wrong with it
    for python_types, own in (({float}, FLOAT64), (_BYTES, BINARY), ({timedelta}, DURATION)):
        if found <= python_types:
            return convert(pa.array(values, own.arrow), own, wanted) if found else pa.nulls(len(values), wanted.arrow)
    texts = pa.array([value if value is None else _utf8(value) for value in values], pa.binary())
    return texts if wanted.kind is Kind.BINARY else convert(convert(texts, BINARY, TEXT), TEXT, wanted)


def _has_unwanted_zone(values: Sequence[Any], wanted: Type) -> bool:
    return wanted.kind in (Kind.TIME, Kind.TIMESTAMP) and any(v is not None and v.tzinfo is not None for v in values)


def _utf8(value: object) -> bytes:
    match value:
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case bool() | dict() | list() | tuple():
            return _to_json(value)
        case Decimal():
            return format(value, "f").encode()
        case _:
            return str(value).encode(errors="surrogatepass")

"""Writing streams of batches as Parquet parts: for folders, for S3, and for the warehouses' staging."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from math import isfinite
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tableferry.model.records import Part
from tableferry.model.schema import FLOATS, Column, Kind, arrow_schema
from tableferry.rows.totals import Measure, Measures, Tally, Totals, is_stored_as_integer
from tableferry.support.streams import each

if TYPE_CHECKING:
    from tableferry.targets.base import Streams

# Given a part's name, a writable binary file that is complete, or uploaded, once its block ends without an error.
Create = Callable[[str], AbstractContextManager[Any]]

PART_BYTES = 256 << 20
ONE_PART = 2**62  # as the size of a part
# Rows wait in memory until they fill a row group, so the streams share a budget.
_ROW_GROUP_BYTES = 32 << 20
_ALL_ROW_GROUPS_BYTES = 96 << 20
# The writer ends a page only every 1,024 rows, and holds a page several times over. So long rows get small groups.
_LONG_ROW_BYTES = 8 << 10
_SMALLEST_GROUP_BYTES = 4 << 20
_SAMPLE_ROWS = 8192
_SAMPLE_BYTES = 1 << 20
# Statistics and dictionaries would hold six more copies of a value, and can only be turned off for a whole part.
_HUGE_VALUE_BYTES = 8 << 20
# The writer keeps two copies of its last page until it is closed or given more, and so while the next rows are read.
_PART_ENDING_VALUE_BYTES = 64 << 20
_NO_ROWS: dict[str, object] = {"use_dictionary": False}


@dataclass(frozen=True)
class Written:
    part: Part
    totals: Totals  # by the file's own account
    footer: pq.FileMetaData | None = None


class Dictionaries:
    """Chooses the columns that get one. Parts that share this are spared a sample each, which small ones would feel."""

    def __init__(self) -> None:
        self._choice: tuple[int, list[str]] = (0, [])  # with the rows that it was made from

    def of(self, group: pa.Table) -> list[str]:
        if (rows := min(group.num_rows, _SAMPLE_ROWS)) > 2 * self._choice[0]:
            self._choice = (rows, _repetitive(group))
        return self._choice[1]


def part_name(stream: int, number: int, extension: str) -> str:
    """Names sort in the source's order."""
    return f"{stream:03}-{number:05}.{extension}"


def write_parquet(
    streams: Streams,
    columns: Sequence[Column],
    create: Create,
    part_bytes: int = PART_BYTES,
    schema: pa.Schema | None = None,
    dictionaries: Dictionaries | None = None,
    metadata: Mapping[str, str] | None = None,
    **options: object,
) -> list[Written]:
    """Write all the streams at once, and at least one part. `options` go to pyarrow's ParquetWriter.

    Give the files' `schema` if it is to say more than the columns do, such as the ids of its fields. `metadata` goes
    into each footer.
    """
    if schema is None:
        schema = pa.schema([(c.name, pa.json_() if c.type.kind is Kind.JSON else c.type.arrow) for c in columns])
    if metadata:
        schema = schema.with_metadata(metadata)
    group_bytes = min(_ROW_GROUP_BYTES, _ALL_ROW_GROUPS_BYTES // len(streams))

    def write_stream(index: int, batches: Iterator[pa.RecordBatch]) -> list[Written]:
        groups = _row_groups(batches, group_bytes)
        written: list[Written] = []
        pending: list[pa.Table] = []
        while (pending := pending or [*_next_of(groups)]) or (index == 0 and not written):
            name = part_name(index, len(written), "parquet")
            settings = _encodings(pending[0].rename_columns(schema.names), dictionaries) if pending else _NO_ROWS
            settings = {"compression": "snappy", **settings, **options}
            if pending and part_bytes != ONE_PART:
                settings["compression"] = _codecs(pending[0], schema.names, str(settings["compression"]))
            written.append(_write_part(name, pending, groups, columns, schema, create, part_bytes, settings))
        return written

    return list(chain.from_iterable(each(streams, write_stream)))


def _encodings(group: pa.Table, dictionaries: Dictionaries | None) -> dict[str, object]:
    """For a part that starts with these rows."""
    huge = _with_values_over(group, _HUGE_VALUE_BYTES)
    usual = group.select([index for index in range(group.num_columns) if index not in huge])
    repetitive = [name for name in (dictionaries or Dictionaries()).of(usual) if name in usual.column_names]
    return {"use_dictionary": repetitive, "write_statistics": usual.column_names if huge else True}


def _codecs(group: pa.Table, names: Sequence[str], codec: str) -> str | dict[str, str]:
    """None for values that end their part and would hardly shrink, as packing them takes one more copy."""
    giant = _with_values_over(group, _PART_ENDING_VALUE_BYTES)
    if not giant or codec == "none":
        return codec
    return {
        name: "none" if index in giant and not _shrinks(group.column(index), codec) else codec
        for index, name in enumerate(names)
    }


def _shrinks(values: pa.ChunkedArray, codec: str) -> bool:
    """By a fifth, in the middle of the longest value."""
    lengths = pc.binary_length(values)
    longest = values[pc.index(lengths, pc.max(lengths)).as_py()].as_buffer()
    sample = longest[longest.size // 2 :][:_SAMPLE_BYTES]
    return bool(pa.compress(sample, codec).size < 0.8 * sample.size)


def _next_of(groups: Iterator[pa.Table]) -> Iterator[pa.Table]:
    if (group := next(groups, None)) is not None:
        yield group


def _row_groups(batches: Iterable[pa.RecordBatch], group_bytes: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size >= group_bytes or (size > _SMALLEST_GROUP_BYTES and batch.nbytes > _LONG_ROW_BYTES * batch.num_rows):
            yield _drain(held)
            size = 0
    if held:
        yield _drain(held)


def _drain(held: list[pa.RecordBatch]) -> pa.Table:
    table = pa.Table.from_batches(held)
    held.clear()
    return table


def _write_part(
    name: str,
    pending: list[pa.Table],
    more: Iterator[pa.Table],
    columns: Sequence[Column],
    schema: pa.Schema,
    create: Create,
    part_bytes: int,
    options: dict[str, object],
) -> Written:
    """`pending` holds the first row group, in a list so that it can be let go of once written.

    A row group that needs a part of another kind is left there.
    """
    huge = _with_values_over(pending[0], _HUGE_VALUE_BYTES) if pending else set()
    nulls = dict.fromkeys(huge, 0)
    footers: list[pq.FileMetaData] = []
    settings = {
        "store_decimal_as_integer": True,
        # Arrow's own schema would make its readers return 64-bit decimals, which older ones cannot open.
        "store_schema": False,
        **options,
    }
    with create(name) as file:
        with _closing(pq.ParquetWriter(file, schema, metadata_collector=footers, **settings)) as writer:
            while pending and (part_bytes == ONE_PART or _with_values_over(pending[0], _HUGE_VALUE_BYTES) <= huge):
                for index in huge:
                    nulls[index] += pending[0].column(index).null_count
                is_last = part_bytes != ONE_PART and bool(_with_values_over(pending[0], _PART_ENDING_VALUE_BYTES))
                writer.write_table(pa.Table.from_arrays(pending.pop().columns, schema=schema), row_group_size=1 << 24)
                if file.tell() < part_bytes and not is_last:
                    pending.extend(_next_of(more))
            if schema.metadata:
                writer.add_key_value_metadata(schema.metadata)
            # Arrow's schema beside Spark's also shows that no old Spark wrote this, with its own calendar.
            if (
                schema.metadata
                or pa.json_() in schema.types
                or any(column.type.kind is Kind.DURATION for column in columns)
            ):
                writer.add_key_value_metadata(_arrow_metadata(columns))
        size = file.tell()
    totals = footer_totals(footers[0], columns)
    for index, count in nulls.items():  # as they reached the writer, since the footer does not say
        totals.columns[index][Measure.NULLS] = count
    return Written(Part(name, footers[0].num_rows, size), totals, footers[0])


def _with_values_over(group: pa.Table, value_bytes: int) -> set[int]:
    """The places of those columns."""
    return {
        index
        for index, values in enumerate(group.columns)
        if values.type in (pa.string(), pa.binary())
        and values.get_total_buffer_size() > value_bytes
        and (pc.max(pc.binary_length(values)).as_py() or 0) > value_bytes
    }


@contextmanager
def _closing(writer: pq.ParquetWriter) -> Iterator[pq.ParquetWriter]:
    try:
        yield writer
    except BaseException:
        with suppress(Exception):  # after a failed write this fails too, and would hide the cause
            writer.close()
        raise
    writer.close()


def _repetitive(group: pa.Table) -> list[str]:
    """The columns that a dictionary shrinks. For the others, building one only costs time."""
    sample = group.slice(0, _SAMPLE_ROWS)
    return [
        name
        for name, values in zip(sample.column_names, sample.columns, strict=True)
        if 2 * _distinct(values.combine_chunks()) <= len(values) - values.null_count
    ]


def _distinct(values: pa.Array) -> int:
    # Arrow has no `unique` for 64-bit decimals.
    return len(pc.unique(values.view(pa.int64()) if pa.types.is_decimal64(values.type) else values))


def _arrow_metadata(columns: Sequence[Column]) -> dict[str, bytes]:
    """Tells Arrow's readers that microseconds are a duration, which Parquet lacks, and Polars that JSON is text."""
    fields = [
        field.with_type(pa.decimal128(field.type.precision, field.type.scale))
        if pa.types.is_decimal(field.type)
        else field
        for field in arrow_schema(columns)
    ]
    return {"ARROW:schema": base64.b64encode(pa.schema(fields).serialize())}


def sum_of_parts(parts: Sequence[Totals], columns: Sequence[Column]) -> Totals:
    """In the measures that all of them have."""
    tally = Tally(columns)
    for part in parts:
        tally.include(part)
    for index, measures in enumerate(tally.totals.columns):
        if not all(Measure.NULLS in part.columns[index] for part in parts):
            measures.clear()  # some part does not say
        elif not all(isfinite(measures.get(bound, 0)) for bound in (Measure.MIN, Measure.MAX)):
            del measures[Measure.MIN], measures[Measure.MAX]  # a footer's bounds take in infinity, and ours do not
    return tally.totals


def footer_totals(footer: pq.FileMetaData, columns: Sequence[Column]) -> Totals:
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    found: list[Measures] = []
    for index, column in enumerate(columns):
        statistics = [group.column(index).statistics for group in groups]
        measures: Measures = {}
        # A column of very long values has no statistics.
        if all(each is not None and each.has_null_count for each in statistics):
            measures[Measure.NULLS] = sum(each.null_count for each in statistics)
            if is_stored_as_integer(column.type) or column.type.kind in FLOATS:
                bounds = [bound for each in statistics if each.has_min_max for bound in (each.min_raw, each.max_raw)]
                if bounds and all(isinstance(bound, int | float) for bound in bounds):
                    measures |= {Measure.MIN: min(bounds), Measure.MAX: max(bounds)}
        found.append(measures)
    return Totals(footer.num_rows, found)

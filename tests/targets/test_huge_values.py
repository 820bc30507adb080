"""Statistics would hold a huge value many times over, so its column has none in the part that it is in."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tableferry.model.schema import BINARY, INT64, TEXT, Column
from tableferry.rows.totals import Measure
from tableferry.targets import parquet_writer

COLUMNS = [Column("id", INT64), Column("v", TEXT)]
GROUPS = [["a", None], ["x" * 2000, None], ["b", None]]


@pytest.mark.parametrize(
    ("part_bytes", "statistics"), [(parquet_writer.PART_BYTES, [True, False]), (parquet_writer.ONE_PART, [True])]
)
def test_a_huge_value_starts_a_part_and_its_nulls_are_still_counted(tmp_path, monkeypatch, part_bytes, statistics):
    monkeypatch.setattr(parquet_writer, "_HUGE_VALUE_BYTES", 1000)
    monkeypatch.setattr(parquet_writer, "_ROW_GROUP_BYTES", 1)
    batches = (pa.record_batch({"id": [1, 2], "v": values}) for values in GROUPS)
    written = parquet_writer.write_parquet([batches], COLUMNS, lambda name: (tmp_path / name).open("wb"), part_bytes)
    parts = sorted(tmp_path.iterdir())
    assert pq.read_table(parts)["v"].to_pylist() == [value for values in GROUPS for value in values]
    groups = [pq.read_metadata(part).row_group(0) for part in parts]
    assert [group.column(1).is_stats_set for group in groups] == statistics
    assert all(group.column(0).is_stats_set for group in groups)
    assert parquet_writer.sum_of_parts([each.totals for each in written], COLUMNS).columns[1] == {Measure.NULLS: 3}


@pytest.mark.parametrize(
    ("value", "codec"),
    [(b"x" * 2000, "ZSTD"), (random.Random(0).randbytes(2000), "UNCOMPRESSED")],
    ids=["text", "noise"],
)
def test_a_still_longer_value_ends_its_part_and_is_packed_only_if_that_pays(tmp_path, monkeypatch, value, codec):
    monkeypatch.setattr(parquet_writer, "_PART_ENDING_VALUE_BYTES", 1000)
    monkeypatch.setattr(parquet_writer, "_ROW_GROUP_BYTES", 1)
    columns, values = [Column("id", INT64), Column("v", BINARY)], [None, value, b"a", b"b"]
    batches = (pa.record_batch({"id": [1, 2], "v": values[start : start + 2]}) for start in (0, 2))
    parquet_writer.write_parquet([batches], columns, lambda name: (tmp_path / name).open("wb"), compression="zstd")
    parts = sorted(tmp_path.iterdir())
    assert pq.read_table(parts)["v"].to_pylist() == values
    groups = [pq.read_metadata(part).row_group(0) for part in parts]
    assert [[group.column(index).compression for index in (0, 1)] for group in groups] == [
        ["ZSTD", codec],
        ["ZSTD"] * 2,
    ]

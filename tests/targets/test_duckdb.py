"""The settings that a DuckDB file gets when tableferry opens it."""

import random
import re
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tableferry
from tableferry.connect import duck
from tableferry.support import retry
from tableferry.targets.duckdb import deletes
from tableferry.targets.duckdb.dialect import INCOMING
from tableferry.targets.duckdb.file import Tuner
from tableferry.targets.duckdb.target import DuckDBSession


def write(folder, table):
    pq.write_table(table, folder / "t.parquet")
    return folder / "t.parquet"


def query(path, statement):
    with duckdb.connect(path) as connection:
        return connection.sql(statement).fetchall()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_a_run_that_exhausts_our_limit_is_tried_again_with_more(tmp_path, monkeypatch, caplog, mode):
    monkeypatch.setattr(duck, "memory_bytes", lambda threads: 6_000_000)
    monkeypatch.setattr(duck, "width_bytes", lambda columns, threads: 0)
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr(retry, "ATTEMPTS", 8)
    source = write(tmp_path, pa.table({f"c{n}": range(130_000) for n in range(12)}))

    tableferry.copy(source, tmp_path / "w.duckdb", mode=mode, workers=1)

    assert "needs more memory" in caplog.text
    assert query(tmp_path / "w.duckdb", "SELECT count(*), sum(c11) FROM t") == [(130_000, sum(range(130_000)))]


def test_a_table_of_many_columns_fits_in_the_memory_that_duckdb_is_given(tmp_path):
    numbers = pa.arange(0, 20_000)
    columns = {f"c{n}": numbers.cast(pa.string()) if n % 2 else numbers for n in range(700)}
    source, target = write(tmp_path, pa.table(columns)), tmp_path / "copy.duckdb"
    tableferry.copy(source, target, workers=2)
    tableferry.copy(source, target, workers=2, mode="merge", key="c0")
    assert tableferry.verify(source, target, workers=2).ok
    tableferry.copy(target, f"{tmp_path}/back/", workers=2)
    assert pq.read_table(next(tmp_path.glob("back/t/*.parquet"))) == pa.table(columns)


@pytest.mark.parametrize(("parameters", "is_packed"), [("", False), ("?zstd_min_string_length=4096", True)])
def test_long_values_are_packed_only_on_request(tmp_path, parameters, is_packed):
    texts = [random.Random(n).randbytes(10_000).hex() for n in range(2000)]
    target = tmp_path / "copy.duckdb"
    tableferry.copy(write(tmp_path, pa.table({"body": texts})), f"duckdb:///{target}{parameters}")
    assert query(target, "SELECT body FROM t") == [(text,) for text in texts]
    assert (("ZSTD",) in query(target, "SELECT compression FROM pragma_storage_info('t')")) == is_packed


def test_short_texts_are_compressed_again_after_a_table_of_long_ones(tmp_path):
    source, target = tmp_path / "source.duckdb", tmp_path / "copy.duckdb"
    with duckdb.connect(source) as connection:
        connection.execute("CREATE TABLE a AS SELECT repeat(md5(n::TEXT), 300) AS body FROM range(5000) AS r(n)")
        connection.execute("CREATE TABLE b AS SELECT 'kind ' || n % 9 AS body FROM range(4000) AS r(n)")
    tableferry.copy(source, target, workers=1)
    methods = "SELECT DISTINCT compression FROM pragma_storage_info('{}') WHERE segment_type = 'VARCHAR'"
    assert query(target, methods.format("a")) == [("Uncompressed",)]
    assert query(target, methods.format("b")) == [("DICT_FSST",)]


def test_the_rows_of_one_stream_keep_their_order(tmp_path):
    source, target = write(tmp_path, pa.table({"n": pa.arange(0, 1_000_000)})), tmp_path / "copy.duckdb"
    tableferry.copy(source, target, query="SELECT n FROM t", name="t", workers=2)
    assert query(target, "SELECT count(*), count(*) FILTER (n <> rowid) FROM t") == [(1_000_000, 0)]


@pytest.mark.parametrize(("group_rows", "operator"), [(duck.ROW_GROUP_ROWS, "Insert"), (1000, "Batch Insert")])
def test_long_rows_go_in_on_one_thread_unless_each_can_fill_a_row_group(tmp_path, monkeypatch, group_rows, operator):
    monkeypatch.setattr(duck, "ROW_GROUP_ROWS", group_rows)
    monkeypatch.setattr(duck, "SCAN_BYTES", 1 << 20)
    table = pa.table({"n": range(3000), "v": [f"{n:05}" * 1000 for n in range(3000)]})
    target, plans, choose = tmp_path / "copy.duckdb", [], DuckDBSession._choose_insert

    def explained(session, *arguments):
        order, insert = choose(session, *arguments)
        with duck.reading(session._connection, INCOMING, table.schema, []):
            plans.append(session.rows(f"EXPLAIN {insert}")[0][1])
        return order, insert

    monkeypatch.setattr(DuckDBSession, "_choose_insert", explained)
    tableferry.copy(write(tmp_path, table), target, workers=2)

    assert [re.search("(Batch )?Insert", plan)[0] for plan in plans] == [operator]
    assert query(target, "FROM t ORDER BY n") == [tuple(row.values()) for row in table.to_pylist()]


def test_a_column_that_the_target_generates_is_refused_by_name(tmp_path):
    source, target = write(tmp_path, pa.table({"n": [1], "twice": [5]})), tmp_path / "copy.duckdb"
    with duckdb.connect(target) as connection:
        connection.execute("CREATE TABLE t (n BIGINT, twice BIGINT AS (2 * n))")

    assert not tableferry.plan(source, target, mode="append").ok
    with pytest.raises(tableferry.Refused, match="'twice' of 't' is computed by the target"):
        tableferry.copy(source, target, mode="append")
    tableferry.copy(source, target, mode="append", exclude_columns="twice")
    assert query(target, "FROM t") == [(1, 2)]


def test_a_large_commit_that_fails_leaves_the_checkpoint_threshold_as_it_was():
    setting = "SELECT current_setting('checkpoint_threshold')"
    with duckdb.connect(config={"checkpoint_threshold": "1GiB"}) as database:
        with pytest.raises(KeyError), Tuner(database, Path(), 1, ()).committing(1 << 30):
            raise KeyError
        assert database.sql(setting).fetchall() == [("1.0 GiB",)]


@pytest.mark.parametrize("other_use", [None, "made before our load", "open during our load"])
def test_a_failed_first_load_removes_the_file_only_if_nobody_else_has_used_it(tmp_path, other_use):
    target, others = tmp_path / "new/copy.duckdb", []

    class Meanwhile(tableferry.Progress):
        def started(self, table, estimated_rows):
            if other_use == "made before our load":
                target.parent.mkdir()
                query(target, "CREATE MACRO one() AS 1; SELECT 1")

        def finished(self, table, report):
            if other_use == "open during our load":
                others.append(duckdb.connect(target, config=duck.settings(1)))

    with pytest.raises(tableferry.Refused):
        source = write(tmp_path, pa.table({"n": ["x"]}))
        tableferry.copy(source, target, types={"n": "integer"}, workers=1, progress=Meanwhile())

    assert target.parent.exists() == target.exists() == bool(other_use)
    for connection in others:
        connection.close()


def test_deletes_get_room_for_the_vectors_that_they_touch(tmp_path, monkeypatch, caplog):
    ids, target, limits = np.arange(2_000_000), tmp_path / "copy.duckdb", []

    def merge(flags):
        source = write(tmp_path, pa.table({"id": ids, "flag": flags}))
        tableferry.copy(source, target, mode="merge", key="id", workers=1)
        assert query(target, "SELECT count(*), count(*) FILTER (flag) FROM t") == [(len(ids), flags.sum())]

    tableferry.copy(write(tmp_path, pa.table({"id": ids, "flag": ids < 0})), target, workers=1)
    raise_limit = duck.raise_limit
    monkeypatch.setattr(duck, "raise_limit", lambda *given: (limits.append(given[1]), raise_limit(*given)))
    monkeypatch.setattr(duck, "memory_bytes", lambda threads: 15_000_000)  # less than 8 bytes a row
    monkeypatch.setattr(duck, "width_bytes", lambda columns, threads: 15_000_000)
    monkeypatch.setattr(deletes, "MOST_UNCOUNTED_VECTORS", 0)

    merge(ids < 2000)
    assert max(limits) < 16_000_000
    merge(ids % 2000 == 0)
    assert max(limits) > 30_000_000
    assert "needs more memory" not in caplog.text

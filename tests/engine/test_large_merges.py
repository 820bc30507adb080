"""A large merge into DuckDB compares its rows in ranges of the key."""

import pytest

from tableferry.engine.mirror import read_back
from tableferry.targets.duckdb import key_ranges

ROWS = 9000


@pytest.fixture
def ranges(monkeypatch):
    """Those of the last load, where a few thousand rows count as many."""
    found, find = [], key_ranges.find

    def noted(*arguments):
        found[:] = find(*arguments)
        return found

    monkeypatch.setattr(read_back, "MOST_DIFFERENCES", 0)  # so that every row is staged
    monkeypatch.setattr(key_ranges, "VALUES_IN_A_RANGE", 2000)
    monkeypatch.setattr(key_ranges, "find", noted)
    return found


def fill(shop, key="i", value="v"):
    shop.change(
        f"CREATE TABLE t (id BIGINT, {value} TEXT); WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n "
        f"WHERE i < {ROWS}) INSERT INTO t SELECT {key}, 'old' FROM n; INSERT INTO t VALUES (NULL, 'old')"
    )


@pytest.mark.parametrize(("mode", "live"), [("merge", "true"), ("history", "_tableferry_valid_to IS NULL")])
def test_each_changed_row_is_written_once_and_no_other(shop, ranges, mode, live):
    fill(shop)
    shop.copy(tables="t", **({"mode": mode, "key": "id"} if mode == "history" else {}))
    # The cuts fall at 1 and a multiple of 2,048.
    shop.change("UPDATE t SET v = 'new' WHERE id % 2048 < 3 OR id IS NULL; INSERT INTO t VALUES (9001, 'new')")
    (report,) = shop.copy(tables="t", mode=mode, key="id", full_refresh=mode == "history").tables
    assert len(ranges) > 2
    assert (report.inserted, report.updated) == (1, 15)
    in_order = "ORDER BY id NULLS FIRST"
    assert shop.rows(f"SELECT id, v FROM t WHERE {live} {in_order}") == shop.source_rows(f"SELECT * FROM t {in_order}")


@pytest.mark.parametrize(("key", "value"), [("i * 7919 % 9001", "v"), ("i", "RowID")])
def test_rows_in_no_known_order_are_compared_at_once(shop, ranges, key, value):
    fill(shop, key, value)
    shop.copy(tables="t", mode="merge", key="id")
    shop.change(f"UPDATE t SET {value} = 'new' WHERE id = 5")
    shop.copy(tables="t", mode="merge", key="id")
    assert not ranges
    assert shop.rows(f"SELECT id FROM t WHERE {value} = 'new'") == [(5,)]


def test_long_rows_are_compared_in_ranges_in_any_order(shop, ranges, monkeypatch):
    monkeypatch.setattr(key_ranges, "LONG_BYTES_IN_A_RANGE", 100_000)
    shop.change(
        "CREATE TABLE t (id BIGINT, v TEXT); WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n "
        "WHERE i < 100) INSERT INTO t SELECT nullif(i * 37 % 101, 1), hex(randomblob(2500)) FROM n"
    )
    shop.copy(tables="t", mode="merge", key="id")
    shop.change("UPDATE t SET v = v || '!' WHERE id <> 50 OR id IS NULL")
    (report,) = shop.copy(tables="t", mode="merge", key="id").tables
    assert len(ranges) > 2
    assert (report.inserted, report.updated) == (0, 99)
    in_order = "SELECT id, v FROM t ORDER BY id NULLS FIRST"
    assert shop.rows(in_order) == shop.source_rows(in_order)

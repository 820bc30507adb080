"""A query is split only where its parts give the driver's rows."""

from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import tableferry
from tableferry.engine import reading
from tests.sources.database import opened, read, select
from tests.sources.sqlite.support import build, connect, tuples

SHOP = """
    CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, word TEXT COLLATE NOCASE, owner INT, code INT);
    CREATE INDEX by_code ON t (code);
    CREATE TABLE owners (id INTEGER PRIMARY KEY, name TEXT, region INT);
    INSERT INTO owners VALUES (1, 'one', 1), (2, 'two', 1), (99, 'idle', 2);
    CREATE TABLE "odd ""name" (n INT);
    INSERT INTO "odd ""name" VALUES (1), (1), (2), (3), (3), (3);
    CREATE VIEW "some ""owner" AS SELECT id FROM owners ORDER BY random() LIMIT 3;
    CREATE VIEW firsts AS SELECT * FROM t LIMIT 30;
"""
ROWS = [(7 * n, n % 10, "aAb"[n % 3], n % 4, n) for n in range(-20, 100)]

SPLIT = [
    "SELECT * FROM t",
    "select id, n * 2 AS twice, upper(word) FROM T x WHERE x.n > 2 OR word = 'A' -- the rest",
    "SELECT n, max(n, 4) FROM t WHERE n IN (1, 2, 5)",
    "SELECT t.id, name FROM t JOIN owners ON owners.id = t.owner",
    "SELECT t.id, name FROM t LEFT JOIN owners ON owners.id = t.owner",
    "SELECT a.n, b.n FROM t a LEFT JOIN main.t b ON b.id = a.id + 70",
    'SELECT n FROM "odd ""name"',
]
WHOLE = [
    "SELECT sum(n) FROM t",
    "SELECT max(n), word FROM t WHERE n > 3",
    "SELECT sum(n) FROM t HAVING count(*) > 50",
    "SELECT n, count(*) FROM t GROUP BY n",
    "SELECT DISTINCT n FROM t",
    "SELECT id, n FROM t ORDER BY id DESC",
    "SELECT id, n FROM t LIMIT 50",
    "SELECT id, sum(n) OVER (ROWS 1 PRECEDING) FROM t",
    "SELECT id, n FROM t WHERE n > (SELECT avg(n) FROM t)",
    "SELECT id, n FROM t UNION ALL SELECT 1, 2",
    "SELECT id, n FROM t UNION ALL VALUES (1, 2)",
    'SELECT n FROM "odd ""name" WHERE n + 1 IN "odd ""name"',
    "SELECT a.n, b.n FROM t a LEFT JOIN t b ON b.id = a.id + 70",
    "SELECT t.id, name FROM t RIGHT JOIN owners ON owners.id = t.owner",
    "SELECT t.id, name FROM t LEFT JOIN owners ON owners.region = t.owner",
    "SELECT rowid, n FROM t",
    "SELECT id, n FROM main.t",
    "SELECT id, n FROM t WHERE code = 5",
    "SELECT id, date('now') IS NULL FROM t WHERE n",
    "SELECT id, unixepoch() > 0 FROM t WHERE n",
    "SELECT * FROM firsts",
    'SELECT id, n FROM t WHERE owner IN "some ""owner"',
    "WITH t AS (VALUES (1)) SELECT * FROM t",
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return build(tmp_path_factory.mktemp("queries") / "shop.db", SHOP, ROWS)


def by_the_driver(path, query):
    with connect(path) as connection:
        return connection.execute(query).fetchall()


def in_parts(path, query, **filters):
    with opened(path, workers=2) as source:
        selection = select(source, source.describe_query(query, "result"), **filters)
        return [tuples(read(source, replace(selection, chunk=chunk))) for chunk in source.split(selection, 3)]


@pytest.mark.parametrize("query", SPLIT)
def test_the_parts_of_a_query_hold_its_rows_in_order(shop, reader, query):
    parts = in_parts(shop, query)
    assert len(parts) == 3 and all(parts)
    assert [row for part in parts for row in part] == by_the_driver(shop, query)


@pytest.mark.parametrize("query", WHOLE)
def test_a_query_whose_rows_a_split_could_change_or_slow_is_read_whole(shop, query):
    assert in_parts(shop, query) == []


def test_a_filter_on_a_split_query_sees_the_whole_table(shop, reader):
    query, where = "SELECT id, n FROM t", "id + 350 IN (SELECT id FROM t)"
    parts = in_parts(shop, query, where=where)
    assert [row for part in parts for row in part] == by_the_driver(shop, f"{query} WHERE {where}")


def test_a_copy_reads_a_large_query_in_parallel(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BYTES_WORTH_SPLITTING", 1)
    query = "SELECT t.id, name FROM t LEFT JOIN owners ON owners.id = t.owner"
    tableferry.copy(shop, tmp_path / "out", query=query, name="result", workers=2)
    parts = sorted((tmp_path / "out/result").glob("*.parquet"))
    assert len(parts) == 2
    assert [row for part in parts for row in tuples(pq.read_table(part))] == by_the_driver(shop, query)

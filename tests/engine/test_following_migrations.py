"""Which type a mirror or a history gives a column when SQLite's values or the job's options change it."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

import tableferry


class Pair:
    def __init__(self, folder):
        self.source, self.target = folder / "shop.db", folder / "copy.duckdb"

    def change(self, script):
        with closing(sqlite3.connect(self.source)) as connection:
            connection.executescript(script)

    def copy(self, mode="mirror", **options):
        return tableferry.copy(self.source, self.target, mode=mode, **options).tables[0]

    def run(self, statement):
        with duckdb.connect(self.target) as connection:
            return connection.execute(statement).fetchall()

    def values(self):
        return [value for (value,) in self.run("SELECT n FROM t ORDER BY id, n")]


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setenv("TABLEFERRY_MASK_KEY", "k" * 32)
    pair = Pair(tmp_path)
    pair.change("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO t VALUES (1, 5), (2, 6)")
    return pair


def test_a_mirror_follows_a_stray_word_there_and_back(pair):
    pair.copy()
    pair.change("UPDATE t SET n = 'six' WHERE id = 2")
    pair.copy()
    assert pair.values() == ["5", "six"]
    assert pair.copy().status == "unchanged"

    pair.change("UPDATE t SET n = 6 WHERE id = 2")
    (plan,) = tableferry.plan(pair.source, pair.target, mode="mirror").tables
    assert "Column 'n' is changed from VARCHAR to BIGINT." in plan.notes
    assert any(statement.startswith("-- Drop") for statement in plan.statements)
    pair.copy()
    assert pair.values() == [5, 6]


def test_a_mirror_follows_its_own_options_also_in_a_full_refresh(pair):
    pair.copy()
    pair.copy(types={"n": "text"}, full_refresh=True)
    assert pair.values() == ["5", "6"]
    pair.copy(mask={"n": "hash"})
    assert [len(value) for value in pair.values()] == [64, 64]
    pair.copy()
    assert pair.values() == [5, 6]


def test_a_mask_can_come_and_go_and_come_again_in_a_history(pair):
    for mask in ({}, {"n": "hash"}, {}, {"n": "hash"}):
        pair.copy("history", mask=mask)

    assert {len(value) for value in pair.values() if value is not None} == {64}


def test_a_stray_word_makes_a_new_version_of_its_own_row_alone(pair):
    pair.change("""
        DROP TABLE t;
        CREATE TABLE t (id INTEGER PRIMARY KEY, r REAL, p NUMERIC(9,2), n INTEGER, b BOOLEAN, at DATETIME);
        INSERT INTO t VALUES (1, 2.0, 1.5, 2, 1, '2024-01-02 03:04:05'), (2, 1e-7, 2, 2.5, 0, NULL),
            (3, 1, 1, 1, 1, NULL)
    """)
    pair.copy("history")
    pair.change("UPDATE t SET r = 'x', p = 'x', n = 'x', b = 'x', at = 'x' WHERE id = 3")

    pair.copy("history")

    assert pair.run("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,), (3,)]


@pytest.mark.parametrize(
    ("declared", "numbers", "stray"),
    [
        ("", [1, 2.5, 3.0, -0.0, 1e-7], "'word'"),
        ("BLOB", [1, 2.5, 3.0], "x'ff'"),
        ("", [2**60 + 1, 1, 3.0, 1e-7, 1e20], "'word'"),  # no float holds the first, so they are stored as decimals
        ("NUMERIC", [1, 2.5, 1e-7], "'word'"),
    ],
)
def test_integers_and_floats_in_one_column_each_keep_their_spelling_as_text(pair, declared, numbers, stray):
    rows = ", ".join(map(repr, enumerate(numbers)))
    pair.change(f"DROP TABLE t; CREATE TABLE t (id INTEGER PRIMARY KEY, n {declared}); INSERT INTO t VALUES {rows}")
    pair.copy("history")
    pair.change(f"INSERT INTO t VALUES (9, {stray})")

    pair.copy("history")

    assert pair.run("SELECT n::TEXT FROM t WHERE id < 9 ORDER BY id") == [(repr(each),) for each in numbers]


def test_the_values_of_a_users_own_column_outlast_a_rebuild(pair):
    pair.copy()
    pair.run("ALTER TABLE t ADD COLUMN remark TEXT; UPDATE t SET remark = 'mine' WHERE id = 1")
    pair.change("UPDATE t SET n = 'six' WHERE id = 2")

    pair.copy()

    assert pair.run("SELECT n, remark FROM t ORDER BY id") == [("5", "mine"), ("six", None)]


def test_a_mirror_catches_up_on_a_change_that_a_merge_let_pass(pair):
    pair.copy("merge")
    pair.change("ALTER TABLE t DROP COLUMN n; ALTER TABLE t ADD COLUMN n TEXT DEFAULT '7'")
    pair.copy("merge")
    pair.change("UPDATE t SET n = 'seven' WHERE id = 2")

    pair.copy()

    assert pair.values() == ["7", "seven"]

"""DuckDB tables that foreign keys tie together load as one, or are refused where DuckDB cannot do that."""

import duckdb
import pytest

import tableferry
from tableferry import Refused, TableferryError

TABLES = """
CREATE SEQUENCE ids; CREATE SEQUENCE ahead START 100;
CREATE TABLE teams (id int PRIMARY KEY DEFAULT nextval('ids'), name text UNIQUE,
    size int DEFAULT nextval('main.ahead'));
CREATE TABLE members (id int PRIMARY KEY, team int REFERENCES teams (id));
CREATE TABLE badges (id int PRIMARY KEY, member int REFERENCES members (id));
"""
ROWS = """
INSERT INTO teams VALUES (1, 'red', 1), (4, 'blue', 1); INSERT INTO members VALUES (1, 1), (2, 1);
INSERT INTO badges VALUES (1, 1), (2, 1);
"""
NAMES = ["badges", "members", "teams"]
MERGE = {"mode": "merge", "key": "id", "deletes": "delete"}


def run(path, script):
    with duckdb.connect(path) as connection:
        return connection.execute(script).fetchall()


def rows(path):
    return [run(path, f"FROM {name} ORDER BY id") for name in NAMES]


@pytest.fixture
def files(tmp_path):
    source, target = tmp_path / "source.duckdb", tmp_path / "target.duckdb"
    run(target, TABLES)
    run(source, "CREATE TABLE teams (id int, name text, size int); CREATE TABLE members (id int, team int)")
    run(source, f"CREATE TABLE badges (id int, member int); {ROWS}")
    return source, target


@pytest.mark.parametrize("options", [{"mode": "replace"}, {"mode": "append"}, MERGE], ids=lambda each: each["mode"])
def test_empty_tables_are_filled_with_parents_first_and_their_sequences_moved(files, options):
    source, target = files

    tableferry.copy(source, target, **options)

    assert rows(target) == rows(source)
    assert run(target, "INSERT INTO teams (name) VALUES ('new') RETURNING *") == [(5, "new", 100)]


def test_a_sequence_never_moves_backwards(files):
    source, target = files
    run(target, "SELECT max(nextval('ids')) FROM range(20)")

    tableferry.copy(source, target, **MERGE)

    assert run(target, "SELECT nextval('ids')") == [(21,)]


def test_a_merge_changes_rows_that_others_refer_to(files):
    source, target = files
    tableferry.copy(source, target, **MERGE)
    run(source, "UPDATE teams SET size = 2; INSERT INTO teams VALUES (7, 'green', 1); DELETE FROM teams WHERE id = 4")
    run(source, "UPDATE members SET team = 7 WHERE id = 2; DELETE FROM badges WHERE id = 2")

    report = tableferry.copy(source, target, **MERGE)

    assert rows(target) == rows(source)
    assert [(table.inserted, table.updated, table.deleted) for table in report.tables] == [
        (0, 0, 1),
        (0, 1, 0),
        (1, 1, 1),
    ]


@pytest.mark.parametrize("options", [{"mode": "replace"}, MERGE], ids=lambda each: each["mode"])
def test_deleting_a_row_that_is_referred_to_is_refused_and_changes_nothing(files, options):
    source, target = files
    tableferry.copy(source, target, **options)
    before = rows(target)
    run(source, "UPDATE badges SET member = 2; DELETE FROM members WHERE id = 1")

    with pytest.raises(Refused, match="without the foreign key"):
        tableferry.copy(source, target, **options)

    assert rows(target) == before
    assert tableferry.plan(source, target, **options).ok == (options is MERGE)


def test_a_merge_gives_a_deleted_rows_unique_value_to_a_new_row(files):
    source, target = files
    run(target, "DROP TABLE badges; DROP TABLE members")
    tableferry.copy(source, target, tables=["teams"], **MERGE)
    run(source, "UPDATE teams SET id = 7 WHERE id = 4")

    tableferry.copy(source, target, tables=["teams"], **MERGE)

    assert run(target, "FROM teams ORDER BY id") == [(1, "red", 1), (7, "blue", 1)]


@pytest.mark.parametrize("options", [{"mode": "replace"}, {"mode": "append"}, MERGE], ids=lambda each: each["mode"])
def test_an_audit_log_may_be_written_only_if_it_is_outside_the_job(tmp_path, options):
    source, target = tmp_path / "source.duckdb", tmp_path / "target.duckdb"
    tables = "CREATE TABLE a (id int); CREATE TABLE log (id int); CREATE TABLE c (id int)"
    run(source, f"{tables}; INSERT INTO a VALUES (1); INSERT INTO log VALUES (1); INSERT INTO c VALUES (1)")
    run(target, f"{tables}; CREATE TRIGGER audit AFTER INSERT ON a FOR EACH STATEMENT INSERT INTO log VALUES (7)")

    with pytest.raises(TableferryError, match="trigger audit of 'a'"):
        tableferry.copy(source, target, tables=["a", "log"], **options)

    assert run(target, "FROM a") == []
    assert run(target, "FROM log") == ([] if options["mode"] == "append" else [(1,)])
    tableferry.copy(source, target, tables=["a", "c"], **options)
    assert run(target, "FROM a, c, log WHERE log.id = 7") == [(1, 1, 7)]


def test_a_merge_changes_the_sign_of_an_indexed_zero_in_a_parent():
    with duckdb.connect() as source, duckdb.connect() as target:
        source.execute("CREATE TABLE parent AS SELECT 1 AS id, CAST('-0' AS DOUBLE) AS level")
        target.execute(
            "CREATE TABLE parent (id INTEGER PRIMARY KEY, level DOUBLE); CREATE INDEX levels ON parent (level);"
            "CREATE TABLE child (id INTEGER REFERENCES parent); INSERT INTO parent VALUES (1, 0)"
        )

        tableferry.copy(source, target, mode="merge", key="id")

        assert target.execute("SELECT signbit(level) FROM parent").fetchall() == [(True,)]

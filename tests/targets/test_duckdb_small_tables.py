"""What each small table costs in DuckDB, where a statement takes longer to plan than to run."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

import tableferry


def statements_of_a_run(folder, tables, mode, earlier_runs):
    source, target = folder / f"{tables}.db", folder / f"{tables}.duckdb"
    with closing(sqlite3.connect(source)) as connection:
        for n in range(tables):
            connection.executescript(
                f"CREATE TABLE t{n} (id INTEGER PRIMARY KEY, a TEXT); INSERT INTO t{n} VALUES (1, 'x')"
            )
    for _ in range(earlier_runs):
        tableferry.copy(source, target, mode=mode)
    with duckdb.connect(target) as connection:
        connection.execute("CALL enable_logging('QueryLog', storage = 'memory')")
        assert tableferry.copy(source, connection, mode=mode).ok
        return [text for (text,) in connection.sql("SELECT message FROM duckdb_logs").fetchall()]


@pytest.mark.parametrize(("mode", "earlier_runs", "most"), [("replace", 0, 9), ("replace", 1, 8), ("mirror", 1, 0)])
def test_another_table_adds_few_statements(tmp_path, mode, earlier_runs, most):
    two, three = (statements_of_a_run(tmp_path, tables, mode, earlier_runs) for tables in (2, 3))
    assert two
    assert len(three) - len(two) <= most

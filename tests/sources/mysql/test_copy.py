"""From MySQL to a target, through the public API."""

import datetime as dt
from decimal import Decimal

import duckdb
import pytest

import tableferry
from tableferry.errors import Refused


def rows_in(path, query):
    with duckdb.connect(path, read_only=True) as connection:
        return connection.sql(query).fetchall()


def test_odd_values_reach_duckdb(db, reader, tmp_path):
    db.run(
        "CREATE TABLE t (n BIGINT UNSIGNED, d DECIMAL(65,30), t TIME, at TIMESTAMP, zero DATE NOT NULL, j JSON)",
        """INSERT INTO t VALUES (18446744073709551615, 1.5, '-838:59:59', '1970-01-01 02:00:07', 0, '{"a": 1}')""",
    )
    (table,) = tableferry.copy(db.url, tmp_path / "out.duckdb").tables
    assert "Column 'zero' has 1 zero date (0000-00-00), copied as NULL." in table.notes
    assert rows_in(tmp_path / "out.duckdb", "SELECT n, d, t, epoch(\"at\"), zero, j->>'a' FROM t") == [
        (2**64 - 1, Decimal("1.5"), -dt.timedelta(hours=838, minutes=59, seconds=59), 7, None, "1")
    ]


def test_a_false_date_is_refused_with_the_option_that_keeps_it(db, reader, tmp_path):
    db.run("CREATE TABLE people (born DATE)", "INSERT INTO people VALUES ('2024-00-10'), ('2024-01-10')")
    with pytest.raises(Refused, match=r"people.*born.*2024-00-10.*--type \S*born=text"):
        tableferry.copy(db.url, tmp_path / "out.duckdb")
    tableferry.copy(db.url, tmp_path / "out.duckdb", types={"born": "text"})
    assert rows_in(tmp_path / "out.duckdb", "FROM people ORDER BY 1") == [("2024-00-10",), ("2024-01-10",)]

"""The source's table `t`, and what an application and its administrators do to it. Only the plain drivers are used.

A step that makes no sense where it stands does nothing, so any part of a script is a script.
"""

import itertools
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlsplit

import psycopg
import pymysql

from tests.model.values import UNIX_START, plain_row, timestamp
from tests.sources.database import unique

WHOLE, FRACTIONAL = "INTEGER", "NUMERIC(14,2)"


@dataclass(frozen=True)
class Column:
    declared: str
    serial: int  # a column that is dropped and added again is another column


class Source:
    timestamps: str
    delete_one: str  # of the rows with an id
    tags = "VARCHAR(40)", "'[{}, 2]'"
    truncates = True
    shows_truncation = True  # in its catalog
    ignores_case = False
    divides_whole = True
    # Of a source with a change log:
    commits = ()
    lost_logs = 0

    def __init__(self, cursor_type, has_primary_key):
        self.has_primary_key = has_primary_key
        self.cursor_type = cursor_type
        self._serials = itertools.count(1)
        declared = {
            "id": "BIGINT NOT NULL PRIMARY KEY" if has_primary_key else "BIGINT",
            "u": self.timestamps if cursor_type == "timestamp" else "BIGINT",
            "region": "VARCHAR(10)",
            "price": WHOLE,
            "tags": self.tags[0],
            "note": "VARCHAR(40)",
        }
        self.columns = {name: Column(each, next(self._serials)) for name, each in declared.items()}
        # For each cursor and id, the write that gave the row its cursor value. It tells a new row from an old one.
        self.writes = {"id": {}, "u": {}}
        self.swaps = 0
        self.rebuilds = 0  # the times that the catalog showed the table as truncated, or made anew
        self.upheavals = 0  # those, restores, and changes of columns
        self._backup = None
        self._late, self._locked = [], set()
        self._connection, self._late_connection = self.connect(), self.connect()
        self._create("t")

    def close(self):
        self._late_connection.close()
        self._connection.close()

    def execute(self, *statements, connection=None):
        with closing((connection or self._connection).cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            names = [column[0] for column in cursor.description or ()]
            return [plain_row(names, row) for row in cursor.fetchall()] if names else None

    def rows(self, where=None):
        rows = self.execute(f"SELECT * FROM t WHERE {where or '1 = 1'}")
        return sorted(rows, key=lambda row: (row["id"], repr(row)))

    def literal(self, u):
        if u is None:
            return "NULL"
        return {"timestamp": f"'{timestamp(u)}'", "unix time": str(UNIX_START + u), "integer": str(u)}[self.cursor_type]

    @property
    def amount(self):
        return "price" if "price" in self.columns else "cost"

    # Rows. With `late`, the change is made now and is seen only after `commit`.

    def insert(self, id, u, region="eu", late=False):
        if id in self.writes["id"]:
            return
        serial = next(self._serials)
        values = f"{id}, {self.literal(u)}, {_text(region)}, {serial}, {self.tags[1].format(serial)}, 'note {serial}'"
        statement = f"INSERT INTO t (id, u, region, {self.amount}, tags, note) VALUES ({values})"
        self._write(statement, {id}, late, {"id": {id: serial}, "u": {id: serial}})

    def update(self, id, late=False, **values):
        """Always changes the amount. It leaves the cursor alone unless `u` is given."""
        if id not in self.writes["id"]:
            return
        serial = next(self._serials)
        literals = {name: self.literal(value) if name == "u" else _text(value) for name, value in values.items()}
        changes = ", ".join(f"{name} = {value}" for name, value in {self.amount: serial, **literals}.items())
        moves = "u" in values and values["u"] != self.rows(f"id = {id}")[0]["u"]
        self._write(f"UPDATE t SET {changes} WHERE id = {id}", {id}, late, {"u": {id: serial} if moves else {}})

    def change_key(self, id, to, late=False):
        if id in self.writes["id"] and to not in self.writes["id"]:
            writes = dict.fromkeys(self.writes, {id: None, to: next(self._serials)})  # noqa: RUF024
            self._write(f"UPDATE t SET id = {to} WHERE id = {id}", {id, to}, late, writes)

    def delete(self, id, late=False):
        self._write(f"DELETE FROM t WHERE id = {id}", {id}, late, {cursor: {id: None} for cursor in self.writes})

    def repeat(self, id, exactly=True):
        """Without a primary key: one more row with this id, which is an equal one or has another amount."""
        if not self.has_primary_key:
            changes = {} if exactly else {self.amount: str(next(self._serials))}
            values = ", ".join(changes.get(name, name) for name in self.columns)
            self._write(f"INSERT INTO t SELECT {values} FROM t WHERE id = {id} LIMIT 1", {id}, False, {})

    def delete_repeat(self, id):
        if len(self.rows(f"id = {id}")) > 1:
            self._write(self.delete_one.format(id), {id}, False, {})

    def commit(self):
        if self._late:
            self._commit_late([statement for statement, _ in self._late])
        for _, writes in self._late:
            self._note(writes)
        self._late, self._locked = [], set()

    def _write(self, statement, ids, late, writes):
        if ids & self._locked:
            return
        if late:
            self._start_late(statement)
            self._late.append((statement, writes))
            self._locked |= ids
        else:
            self.execute(statement)
            self._note(writes)

    def _note(self, writes):
        for cursor, changes in writes.items():
            self.writes[cursor] = {id: serial for id, serial in (self.writes[cursor] | changes).items() if serial}

    def _start_late(self, statement):
        self.execute(*([] if self._late else ["BEGIN"]), statement, connection=self._late_connection)

    def _commit_late(self, statements):
        self.execute("COMMIT", connection=self._late_connection)

    # The whole table. These wait for the open transaction, as they would on a real server.

    def truncate(self):
        self._upheave()
        self.execute("TRUNCATE TABLE t" if self.truncates else "DELETE FROM t")
        self.rebuilds += self.shows_truncation
        self.writes = {cursor: {} for cursor in self.writes}

    def back_up(self):
        self.commit()
        self.execute("DROP TABLE IF EXISTS saved")
        self._create("saved")
        self.execute("INSERT INTO saved SELECT * FROM t")
        self._backup = dict(self.columns), dict(self.writes)

    def restore(self, in_place=False):
        """In place, the catalog shows nothing, as after a restore of the server's files."""
        if self._backup is None or (in_place and self._backup[0] != self.columns):
            return
        self._upheave()
        self.columns, self.writes = map(dict, self._backup)
        if not in_place:
            self.execute("DROP TABLE t")
            self._create("t")
            self.rebuilds += 1
        self.execute("DELETE FROM t", "INSERT INTO t SELECT * FROM saved")

    def swap(self):
        """Put a corrected table in its place: every amount differs, and no cursor value does."""
        self._upheave()
        self._rebuild({self.amount: f"ROUND({self.amount} + 1, 2)"})  # SQLite adds in floating point
        self.swaps += 1

    def add_column(self, name):
        if name not in self.columns:
            self._upheave()
            self.columns[name] = column = Column("VARCHAR(40)", next(self._serials))
            self.execute(f"ALTER TABLE t ADD {name} {column.declared}", f"UPDATE t SET {name} = 'fill {column.serial}'")

    def drop_column(self, name):
        if name in self.columns:
            self._upheave()
            del self.columns[name]
            self.execute(f"ALTER TABLE t DROP COLUMN {name}")

    def drop_and_add_column(self, name):
        self.drop_column(name)
        self.add_column(name)

    def rename_amount(self):
        self._upheave()
        old, new = self.amount, "cost" if self.amount == "price" else "price"
        self.execute(f"ALTER TABLE t RENAME COLUMN {old} TO {new}")
        self.columns = {new if name == old else name: column for name, column in self.columns.items()}

    def retype_amount(self):
        """From cents to a decimal, or back."""
        self._upheave()
        name, column = self.amount, self.columns[self.amount]
        declared, using = (FRACTIONAL, f"{name} / 100.0") if column.declared == WHOLE else (WHOLE, f"ROUND({name})")
        self.columns[name] = replace(column, declared=declared)
        self._retype(name, declared, using)

    def _upheave(self):
        self.commit()
        self.upheavals += 1

    def _create(self, table):
        columns = ", ".join(f"{name} {column.declared}" for name, column in self.columns.items())
        self.execute(f"CREATE TABLE {table} ({columns})")

    def _rebuild(self, expressions):
        self._create("shadow")
        self.execute(
            f"INSERT INTO shadow SELECT {', '.join(expressions.get(name, name) for name in self.columns)} FROM t",
            "ALTER TABLE t RENAME TO retired",
            "ALTER TABLE shadow RENAME TO t",
            "DROP TABLE retired",
        )
        self.rebuilds += 1


def _text(value):
    return "NULL" if value is None else f"'{value}'"


class SQLite(Source):
    timestamps = "DATETIME"
    delete_one = "DELETE FROM t WHERE rowid = (SELECT MAX(rowid) FROM t WHERE id = {})"
    truncates = shows_truncation = False

    def __init__(self, request, folder, *design):
        self.url = str(folder / "source.db")
        super().__init__(*design)

    def connect(self):
        connection = sqlite3.connect(self.url, isolation_level=None)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        return connection

    def _start_late(self, statement):
        """SQLite has one writer at a time, so a late one is an application that took its time before writing."""

    def _commit_late(self, statements):
        self.execute(*statements)

    def _retype(self, name, declared, using):
        self._rebuild({name: using})


class PostgreSQL(Source):
    timestamps = "TIMESTAMPTZ"
    delete_one = "DELETE FROM t WHERE ctid = (SELECT MAX(ctid) FROM t WHERE id = {})"
    tags = "INTEGER[]", "ARRAY[{}, 2]"

    def __init__(self, request, folder, *design, server=None):
        self._schema = unique("model")
        server = server or request.getfixturevalue("postgres_url")
        settings = f"-csearch_path%3D{self._schema}%20-cTimeZone%3DUTC%20-csynchronous_commit%3Doff"
        self.url = f"{server}{'&' if '?' in server else '?'}options={settings}"
        with self.connect() as connection:
            connection.execute(f"CREATE SCHEMA {self._schema}")
        super().__init__(*design)

    def connect(self):
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def close(self):
        self.commit()
        self.execute(f"DROP SCHEMA {self._schema} CASCADE")
        super().close()

    def _retype(self, name, declared, using):
        self.execute(f"ALTER TABLE t ALTER {name} TYPE {declared} USING {using}")


class MySQL(Source):
    timestamps = "DATETIME"
    delete_one = "DELETE FROM t WHERE id = {} LIMIT 1"
    shows_truncation = False  # CREATE_TIME stays as it was
    ignores_case = True
    divides_whole = False

    def __init__(self, request, folder, *design, server=None):
        self._database = unique("model")
        self._server = urlsplit(server or request.getfixturevalue("mysql_url"))
        self.url = self._server._replace(path=self._database).geturl()
        with self.connect(self._server.path[1:]) as connection:
            self.execute(f"CREATE DATABASE {self._database} CHARACTER SET utf8mb4", connection=connection)
        super().__init__(*design)

    def connect(self, database=None):
        at = self._server
        return pymysql.connect(
            host=at.hostname,
            port=at.port,
            user=unquote(at.username),
            password=unquote(at.password or ""),
            database=database or self._database,
            autocommit=True,
            init_command="SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",  # so that no gap is locked
        )

    def close(self):
        self.commit()
        self.execute(f"DROP DATABASE {self._database}")
        super().close()

    def _write(self, statement, ids, late, writes):
        # Without a key, a late change would lock every row, and the script would wait for itself.
        super()._write(statement, ids, late and self.has_primary_key, writes)

    def restore(self, in_place=False):
        if not in_place:
            self.execute("DO SLEEP(1)")  # the server's only record of a new table is the second in which it was made
        super().restore(in_place)

    def _retype(self, name, declared, using):
        steps = [f"ALTER TABLE t MODIFY {name} {declared}", f"UPDATE t SET {name} = {using}"]
        self.execute(*(steps if declared == FRACTIONAL else reversed(steps)))


SOURCES = {each.__name__: each for each in (SQLite, PostgreSQL, MySQL)}

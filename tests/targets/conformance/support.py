"""The sources that the suite copies from, and ways to step into a run."""

import contextlib
import json
import sqlite3
import struct
from datetime import UTC
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from tableferry.connect.endpoint import resolve
from tableferry.model.schema import parse_type
from tableferry.targets import target_class
from tableferry.targets.sql import SqlTarget
from tableferry.targets.sql.transaction import SqlTransaction
from tableferry.targets.table_by_table import TableByTable
from tests.marks import needs_among
from tests.targets.destination import FEATURES, unique

ITEMS = {"id": "integer", "item": "text"}

needs = needs_among(FEATURES)


def for_each(cases):
    """Run the test with each `case` of `cases(destination_class)`."""

    def mark(test):
        test.cases = cases
        return test

    return mark


class Shop:
    """A SQLite file with one table, `t`, which lands under a name of its own."""

    def __init__(self, path, destination):
        self.path = path
        self.destination = destination
        self.table = unique()

    def run(self, script):
        with contextlib.closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {script}")

    def stock(self, *items):
        """Make the table hold just these, numbered from 1."""
        self.run("CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY, item TEXT); DELETE FROM t")
        for item in items:
            self.run(f"INSERT INTO t (item) VALUES ('{item}')")

    def copy(self, **options):
        return self.destination.copy(self.path, tables={"t": self.table}, **options).tables[0]

    def plan(self, **options):
        return self.destination.plan(self.path, tables={"t": self.table}, **options).tables[0]

    def landed(self, columns=ITEMS):
        return self.destination.rows(self.table, columns)

    def items(self):
        return [item for _, item in self.landed()]


def copy_values(destination, folder, table, columns, rows, **options):
    """Copy from a Parquet file, which can hold any logical type."""
    arrays = [_array([row[index] for row in rows], logical) for index, logical in enumerate(columns.values())]
    path = folder / "values.parquet"
    pq.write_table(pa.table(arrays, names=list(columns)), path)
    named = {name: logical for name, logical in columns.items() if logical in ("json", "uuid") or "text(" in logical}
    options["types"] = named | options.get("types", {})
    return destination.copy(path, tables={"values": table}, **options).tables[0]


def _array(values, logical):
    arrow = parse_type(logical).arrow
    return pa.array(values, pa.string()).cast(arrow) if logical == "timestamp(9)" else pa.array(values, arrow)


def comparable(value, logical):
    """Equal exactly when two values are the same, down to a float's bits. JSON may change its spacing and order."""
    if value is None:
        return None
    if logical == "json":
        parsed = json.loads(value, parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_members)
        return ("json", parsed)
    if logical in ("float", "float32"):
        return "NaN" if value != value else struct.pack("d" if logical == "float" else "f", value)
    if logical == "timestamptz":
        assert value.tzinfo is not None
        return value.astimezone(UTC)
    assert not isinstance(value, float)
    return bytes(value) if logical == "binary" else value


def _members(pairs):
    return tuple(sorted(pairs, key=lambda pair: pair[0]))


def differing_columns(destination, table, columns, rows):
    """Each column that did not arrive as it was sent, with what did. The first column gives the rows' order."""
    landed = sorted(destination.fetch(table, columns), key=lambda row: row[0])
    assert len(landed) == len(rows)
    return {
        name: [row[index] for row in landed]
        for index, (name, logical) in enumerate(columns.items())
        if [comparable(row[index], logical) for row in landed] != [comparable(row[index], logical) for row in rows]
    }


@contextlib.contextmanager
def stepping_in(monkeypatch, destination, *, before_load=None, batches=None, before_commit=None):
    """For each load in the block, call these. `batches` may change a stream after its totals are taken."""
    transaction = (
        SqlTransaction if issubclass(target_class(resolve(destination.url, "target")), SqlTarget) else TableByTable
    )
    real_stage = transaction.stage

    @contextlib.contextmanager
    def stage(self, write_plan):
        if before_load:
            before_load()
        with real_stage(self, write_plan) as staged:
            load, prepare = staged.load, staged.prepare
            if batches:
                staged.load = lambda streams: load([batches(stream) for stream in streams])
            if before_commit:
                staged.prepare = lambda record, approve=None: prepare(record, lambda _: before_commit())
            yield staged

    with monkeypatch.context() as patch:
        patch.setattr(transaction, "stage", stage)
        yield


class Recording:
    """A session that notes each statement that it is given."""

    def __init__(self, session, dialect, log):
        self._session = session
        self._log = log
        self._statements = {
            "begin": lambda first: ["BEGIN", *first],
            "commit": lambda: ["COMMIT"],
            "key_ranges": lambda *_: [],
            "expect_rows": lambda *_: [],
            "make_room_to_write": lambda *_: [],
            "load": lambda table, columns, _: dialect.describe_load(table, columns),
            "load_new": lambda table, columns, _: dialect.describe_load_new(table, columns),
            "run_all": list,
        }

    def __getattr__(self, method):
        def call(*arguments):
            self._log += self._statements.get(method, lambda statement, *_: [statement])(*arguments)
            return getattr(self._session, method)(*arguments)

        return call


def record_statements(monkeypatch):
    """Gives a list that grows by the statements of every transaction."""
    ran, take = [], SqlTransaction._take_session

    def take_recording(self):
        session = take(self)
        self._held = session if isinstance(session, Recording) else Recording(session, self._dialect, ran)
        return self._held

    monkeypatch.setattr(SqlTransaction, "_take_session", take_recording)
    monkeypatch.setattr(SqlTransaction, "reading_session", lambda self: self._target.sessions.connection())
    return ran

"""Large tables load into PostgreSQL side by side, each in a transaction of its own."""

import sqlite3
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest

import tableferry
from tableferry.engine import reading
from tableferry.engine.loading.lanes import Lanes
from tableferry.support import retry
from tableferry.targets.postgres.session import PostgresSession
from tests.targets.conformance.support import ITEMS
from tests.targets.destination import unique
from tests.targets.fixtures.postgres import PostgreSQL

SIZES = {"a": 300, "b": 200, "c": 100}
PATIENCE = 60


class Job:
    def __init__(self, path, database):
        self.path, self.database = path, database
        self.stock("old")

    def stock(self, item):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            for table in SIZES:
                connection.execute(f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, item TEXT)")
                connection.executemany(f"REPLACE INTO {table} VALUES (?, ?)", rows(table, item))

    def copy(self, url=None, **options):
        return tableferry.copy(self.path, url or self.database.url, **self.database.options | {"workers": 4} | options)

    def holds(self, item, tables=SIZES):
        return all(self.database.rows(table, ITEMS) == rows(table, item) for table in tables)


def rows(table, item):
    return [(number, f"{item} {table}") for number in range(SIZES[table])]


@pytest.fixture
def job(request, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "VALUES_WORTH_SPLITTING", 1)
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0)
    database = PostgreSQL(request, None)
    yield Job(tmp_path / "shop.db", database)
    database.drop()


def meeting_before_the_copy(monkeypatch, then=lambda session, table: None):
    """No table's COPY starts until each has its transaction open."""
    load, all_there = PostgresSession.load, threading.Barrier(len(SIZES), timeout=PATIENCE)
    awaited = set(SIZES)

    def meet_and_load(session, table, *arguments, **options):
        if (name := table[-2]) in awaited and table.endswith(f'"{name}"'):
            awaited.remove(name)
            all_there.wait()
            then(session, name)
        load(session, table, *arguments, **options)

    monkeypatch.setattr(PostgresSession, "load", meet_and_load)
    return awaited


@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_new_tables_load_at_once(job, monkeypatch, mode):
    awaited = meeting_before_the_copy(monkeypatch)

    job.copy(mode=mode)

    assert not awaited
    assert job.holds("old")


def test_a_table_that_fails_stays_as_it_was_and_holds_up_no_other(job, monkeypatch):
    job.copy()
    job.stock("new")
    job.database.execute(f"ALTER TABLE {job.database.qualified('b')} ADD CHECK (item LIKE 'old%')")
    meeting_before_the_copy(monkeypatch)

    with pytest.raises(tableferry.TableferryError, match="'b'"):
        job.copy()

    assert job.holds("old", "b")
    assert job.holds("new", "ac")


def test_a_table_whose_connection_is_cut_is_loaded_again(job, monkeypatch):
    def cut(session, table):
        if table == "b":
            ((pid,),) = session.rows("SELECT pg_backend_pid()")
            job.database.execute(f"SELECT pg_terminate_backend({pid}, {PATIENCE * 1000})")

    job.copy()
    job.stock("new")
    meeting_before_the_copy(monkeypatch, cut)

    job.copy()

    assert job.holds("new")


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
def test_a_role_with_one_connection_loads_them_in_turn(job, request, monkeypatch, is_large):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    monkeypatch.setattr(reading, "VALUES_WORTH_SPLITTING", 1 if is_large else 1000)
    database, role = job.database, unique("lone")
    database.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'only-one' CONNECTION LIMIT 1")
    request.addfinalizer(lambda: database.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}"))
    database.execute(f"CREATE SCHEMA {database.schema} AUTHORIZATION {role}")
    url = urlsplit(database.url)

    job.copy(url._replace(netloc=f"{role}:only-one@{url.netloc.rpartition('@')[2]}").geturl())

    assert job.holds("old")


def test_two_tables_share_the_sources_connections_until_one_is_done(job, monkeypatch):
    read, lock = reading.read_shaped, threading.Lock()
    reads, most = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
    # No read goes on before its table has so many: for `a`, more than half of them.
    enough = {"a": threading.Barrier(4, timeout=PATIENCE), "b": threading.Barrier(2, timeout=PATIENCE)}
    most_of_a_beside_b = []

    def counted(source, selection, *arguments):
        name = selection.table.name
        with lock:
            reads[name] += 1
            most[name] = max(most[name], reads[name])
        enough[name].wait()
        yield from read(source, selection, *arguments)
        with lock:
            reads[name] -= 1
            if name == "b":
                most_of_a_beside_b.append(most["a"])

    monkeypatch.setattr(reading, "read_shaped", counted)
    job.copy(tables=["a", "b"])

    assert most == {"a": 4, "b": 2}
    assert max(most_of_a_beside_b) <= 2
    assert job.holds("old", "ab")


@pytest.mark.parametrize("options", [{"mode": "merge"}, {"mode": "mirror"}, {"verify": True}], ids=str)
def test_tables_that_are_compared_or_hashed_go_one_at_a_time(job, monkeypatch, options):
    if options == {"mode": "merge"}:
        job.copy(tables=["a", "b"], **options)
    monkeypatch.setattr(Lanes, "_load", lambda *_: pytest.fail("Each would take the whole memory budget."))

    job.copy(tables=["a", "b"], **options)

    assert job.holds("old", "ab")

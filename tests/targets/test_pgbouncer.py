"""PostgreSQL behind a pooler in transaction mode, as the target, the source and both."""

import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import psycopg2
import pytest

import tableferry
from tableferry import TargetError
from tableferry.engine import reading
from tableferry.support import retry
from tableferry.targets.postgres import settings, turns
from tableferry.targets.postgres.turns import Turns
from tableferry.targets.sql import SqlTarget
from tests.services import pgbouncer
from tests.targets.conformance.support import ITEMS, Shop, stepping_in
from tests.targets.fixtures.postgres import PostgreSQL

TABLES = [f"t{number}" for number in range(12)]
SESSION_STATE = """
SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
    AND setting <> reset_val
UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()
UNION ALL SELECT name FROM pg_prepared_statements
UNION ALL SELECT name FROM pg_cursors WHERE name <> ''
UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def pooler(postgres_url):
    with contextlib.ExitStack() as stack:
        yield lambda size, **more: stack.enter_context(
            pgbouncer.in_front_of(postgres_url, default_pool_size=size, **more)
        )


@pytest.fixture
def database(request):
    created = PostgreSQL(request, None)
    yield created
    created.drop()


def stock(path, item):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        for table in TABLES:
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, item TEXT)")
            connection.execute(f"DELETE FROM {table}")
            connection.execute(f"INSERT INTO {table} VALUES (1, '{item}'), ({len(item)}, '{table}')")
        connection.commit()


@contextlib.contextmanager
def another_client(url):
    """Gives all the session state that it has come across, by the end."""
    found, stop = set(), threading.Event()

    def look():
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
            while True:
                is_last = stop.wait(0.01)
                for _ in range(3 if is_last else 1):  # once on each server
                    found.update(connection.execute(SESSION_STATE))
                if is_last:
                    return

    with ThreadPoolExecutor(1) as thread:
        looking = thread.submit(look)
        try:
            yield found
        finally:
            stop.set()
        looking.result()


@pytest.mark.parametrize("size", [1, 3])
def test_many_tables_arrive_through_a_small_pool_and_leave_nothing_in_it(pooler, database, tmp_path, size):
    url, path = pooler(size), tmp_path / "shop.db"
    merge = {"mode": "merge", "deletes": "delete"}

    with another_client(url) as leaked:
        for item, options in [("pen", {}), ("clip", merge), ("ruler", merge | {"verify": True}), ("ink", {})]:
            stock(path, item)
            tableferry.copy(path, url, schema=database.schema, **{"mode": "replace"} | options)
            assert [database.rows(table, ITEMS) for table in TABLES] == [[(1, item), (len(item), t)] for t in TABLES]
        assert tableferry.verify(path, url, schema=database.schema).ok

    assert leaked == set()


@pytest.mark.parametrize("driver", [psycopg, psycopg2], ids=lambda driver: driver.__name__)
def test_a_callers_connection_may_lead_through_a_pooler(pooler, database, tmp_path, driver):
    url, path = pooler(3), tmp_path / "shop.db"

    with another_client(url) as leaked, contextlib.closing(driver.connect(url)) as connection:
        for item in ("pen", "clip"):
            stock(path, item)
            tableferry.copy(path, connection, schema=database.schema, tables=["t0"], mode="merge", deletes="delete")

    assert database.rows("t0", ITEMS) == [(1, "clip"), (4, "t0")]
    assert leaked == set()


def test_settings_that_another_client_left_on_the_server_do_not_reach_a_load(pooler, database, tmp_path):
    url, shop = pooler(1), Shop(tmp_path / "shop.db", database)
    shop.stock("pen")
    database.create(shop.table, {"id": "integer", "item": "text", "slow": "text, DEFAULT pg_sleep(0.7)::text"})
    with psycopg.connect(url, autocommit=True) as other:
        other.execute("SET statement_timeout = 500; SET default_transaction_isolation = 'serializable'")

    tableferry.copy(shop.path, url, schema=database.schema, tables={"t": shop.table}, mode="append")

    assert shop.items() == ["pen"]


def test_a_table_outwaits_the_poolers_limit_behind_another_of_ours(pooler, database, tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    url, path = pooler(1, query_wait_timeout=0.2), tmp_path / "shop.db"
    stock(path, "pen")
    for table in TABLES[:2]:
        database.create(table, {"id": "integer", "item": "text", "slow": "text, DEFAULT pg_sleep(0.5)::text"})

    tableferry.copy(path, url, schema=database.schema, tables=TABLES[:2], mode="replace")

    assert [database.rows(table, ITEMS) for table in TABLES[:2]] == [[(1, "pen"), (3, "t0")], [(1, "pen"), (3, "t1")]]


def test_a_session_that_was_overtaken_in_the_queue_waits_again():
    turns = Turns()
    for session in ("first", "second"):
        turns.ask(session)
    turns.note_served("second")

    assert turns.leave_queue("first")


def test_a_pool_that_others_keep_full_is_named(pooler, database, tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    url, path = pooler(1, query_wait_timeout=0.2), tmp_path / "shop.db"
    stock(path, "pen")

    with psycopg.connect(url) as other, pytest.raises(TargetError, match="Raise its pool size"):
        other.execute("SELECT 1")
        tableferry.copy(path, url, schema=database.schema)


@pytest.mark.parametrize("exists", [False, True], ids=["first load", "replace"])
def test_a_pool_that_fills_just_before_a_load_is_named(pooler, database, tmp_path, monkeypatch, exists):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    url, shop = pooler(1, query_wait_timeout=0.2), Shop(tmp_path / "shop.db", database)
    shop.stock("pen")
    database.create(shop.table if exists else "another", ITEMS)
    set_up = SqlTarget.set_up

    with psycopg.connect(url) as other, pytest.raises(TargetError, match="Raise its pool size"):
        monkeypatch.setattr(SqlTarget, "set_up", lambda *given: (set_up(*given), other.execute("SELECT 1")))
        tableferry.copy(shop.path, url, schema=database.schema, tables={"t": shop.table}, mode="replace")


def test_a_publish_that_waited_too_long_for_a_lock_keeps_its_staged_rows(pooler, database, tmp_path, monkeypatch):
    url, shop, loads = pooler(2), Shop(tmp_path / "shop.db", database), []
    shop.stock("pen")
    shop.copy()
    shop.stock("ink")
    monkeypatch.setitem(settings.WANTED, "lock_timeout", "50ms")
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0)

    with database.connect() as writer, stepping_in(monkeypatch, database, before_load=lambda: loads.append(1)):
        writer.execute(f"INSERT INTO {database.qualified(shop.table)} VALUES (2, 'theirs')")
        monkeypatch.setattr(retry.log, "warning", lambda *_: writer.commit())
        tableferry.copy(shop.path, url, schema=database.schema, tables={"t": shop.table}, mode="merge")

    assert (shop.items(), loads) == (["ink", "theirs"], [1])


@pytest.fixture
def origin(request, monkeypatch):
    """A schema with small tables, and two that are read in several chunks."""
    monkeypatch.setattr(reading, "VALUES_WORTH_SPLITTING", 1000)
    created = PostgreSQL(request, None)
    created.execute(f"CREATE SCHEMA {created.schema}")
    created.tables = {f"{created.schema}.{table}": table for table in TABLES[:6]}
    for name, table in created.tables.items():
        rows = 5000 if table in TABLES[:2] else 3
        created.execute(
            f"CREATE TABLE {name} AS SELECT n::bigint AS id, md5(n::text) AS item FROM generate_series(1, {rows}) n",
            f"ALTER TABLE {name} ADD PRIMARY KEY (id); ANALYZE {name}",
        )
    yield created
    created.drop()


@pytest.mark.parametrize(
    ("size", "is_target"), [(1, False), (2, True), (4, True)], ids=["one", "two for both", "four for both"]
)
def test_a_source_makes_do_with_fewer_servers_than_workers(pooler, origin, database, monkeypatch, size, is_target):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    url = pooler(size, query_wait_timeout=0)  # no wait ends by itself
    target = url if is_target else database.url

    for mode in ("replace", "merge"):
        tableferry.copy(url, target, tables=origin.tables, schema=database.schema, mode=mode, workers=4)
        assert all(database.rows(table, ITEMS) == origin.rows(table, ITEMS) for table in origin.tables.values())

    with another_client(url) as leaked:
        pass
    assert leaked == set()


def test_a_limit_that_another_client_left_on_the_server_does_not_end_a_read(pooler, database):
    url = pooler(1)
    with psycopg.connect(url, autocommit=True) as other:
        other.execute("SET statement_timeout = 500")

    database.copy(url, query="SELECT 1::bigint AS id, 'slow' AS item FROM pg_sleep(0.7)", name="t0")

    assert database.rows("t0", ITEMS) == [(1, "slow")]


def test_one_server_for_both_ends_fails_soon_with_the_cause(pooler, origin, database, monkeypatch):
    monkeypatch.setattr(turns, "SECONDS_FOR_A_SECOND_SERVER", 0.1)
    url = pooler(1)

    with pytest.raises(TargetError, match="needs two at once: raise the pooler's pool size"):
        tableferry.copy(url, url, tables=origin.tables, schema=database.schema)

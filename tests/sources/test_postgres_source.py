"""PostgreSQL's catalog, snapshots and callers' connections, and reads that go wrong."""

import contextlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import duckdb
import psycopg
import psycopg2
import psycopg2.extras
import pytest
from psycopg.rows import dict_row
from psycopg.types.numeric import FloatLoader

import tableferry
from tableferry.decode.postgres.decoder import LOOP
from tableferry.decode.runtime.loop import VALUES_WORTH_LOADING, Loop
from tableferry.errors import Refused, SourceError, UsageError
from tableferry.sources.base import Entry
from tableferry.sources.postgres.session import Session
from tests.sources.database import describe, read, rows_of, select, unique
from tests.sources.fixtures.postgres import PostgreSQL

# Far more than the sockets hold, in several batches.
ENDLESS = "SELECT generate_series(1, 100000000) AS n, repeat('x', 10000) AS filler"


@pytest.fixture(scope="module")
def database(request):
    database = PostgreSQL(request, None)
    yield database
    database.drop()


@pytest.fixture(params=["tuned", "plain", "psycopg2 tuned", "psycopg2 plain"])
def connect(request, database, monkeypatch):
    monkeypatch.setattr(Loop, "pays_off", lambda self, values: "tuned" in request.param)
    return lambda: (psycopg2 if "psycopg2" in request.param else psycopg).connect(database.url)


@pytest.fixture
def numbers(database):
    return database.table_as("SELECT generate_series(1, 2000) AS n")


@pytest.fixture
def user(database):
    """A role without privileges, and its URL."""
    with database.role() as role:
        yield role


def in_chunks(source, name, count=4):
    selection = select(source, name)
    chunks = source.split(selection, count) or [None]
    return [[row[0] for row in rows_of(source, replace(selection, chunk=chunk))] for chunk in chunks]


def query(source, text):
    return select(source, source.describe_query(text, "result"))


def test_a_partitioned_table_is_listed_once_and_splits_evenly(database):
    database.execute(
        "CREATE TABLE events (n int PRIMARY KEY) PARTITION BY RANGE (n)",
        "CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (0) TO (1000)",
        "CREATE TABLE events_new PARTITION OF events DEFAULT PARTITION BY HASH (n)",
        "CREATE TABLE events_new_all PARTITION OF events_new FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "CREATE TABLE events_none (n int) PARTITION BY RANGE (n)",
        "INSERT INTO events SELECT generate_series(0, 9999)",
        "ANALYZE events",
    )
    with database.open() as source:
        listed = [entry.name for entry in source.catalog() if entry.name.startswith("events") and not entry.derived]
        assert listed == ["events", "events_none"]
        assert (describe(source, "events").key, describe(source, "events").estimated_rows) == (("n",), 10_000)
        parts = in_chunks(source, "events")
        assert sorted(n for part in parts for n in part) == list(range(10_000))
        assert all(2000 < len(part) < 3000 for part in parts)
        assert sum(map(len, in_chunks(source, "events_old"))) == 1000
        assert in_chunks(source, "events_none") == [[]]


def test_a_parent_includes_its_heirs_and_says_so(database):
    database.execute(
        "CREATE TABLE parent (n int PRIMARY KEY)",
        "CREATE TABLE heir (extra int) INHERITS (parent)",
        "INSERT INTO parent VALUES (1); INSERT INTO heir VALUES (1, 2)",
    )
    with database.open() as source:
        parent = describe(source, "parent")
        assert (parent.key, in_chunks(source, "parent")) == ((), [[1, 1]])
        assert "inherit" in parent.notes[0]


def test_a_materialised_view_is_derived_and_splits(database, numbers):
    database.execute(f"CREATE MATERIALIZED VIEW stored AS TABLE {numbers}")
    with database.open() as source:
        assert Entry("stored", database.schema, derived=True) in source.catalog()
        parts = in_chunks(source, "stored")
    assert (len(parts), sum(map(len, parts))) == (4, 2000)


def test_another_schema_is_found_in_any_case(database):
    lower = unique("other")
    upper = lower.upper()
    database.execute(f'CREATE SCHEMA "{upper}"', f'CREATE TABLE "{upper}".t AS SELECT 7 AS n')
    try:
        with database.open() as source:
            (table,) = source.describe(source.catalog(lower))
            assert (table.schema, rows_of(source, select(source, table))) == (upper, [(7,)])
        database.execute(f"CREATE SCHEMA {lower}", f"CREATE TABLE {lower}.u ()")
        with database.open() as source:
            assert [source.catalog(name)[0].name for name in (lower, upper, lower.title())] == ["u", "t", "u"]
    finally:
        database.execute(f'DROP SCHEMA IF EXISTS "{upper}", {lower} CASCADE')


def test_dropped_columns_are_left_out_and_generated_ones_read(database):
    database.execute(
        "CREATE TABLE changed (a int, gone int, b int GENERATED ALWAYS AS (a * 2) STORED, PRIMARY KEY (a) INCLUDE (b))",
        "ALTER TABLE changed DROP gone; INSERT INTO changed VALUES (2)",
    )
    with database.open() as source:
        assert (describe(source, "changed").key, rows_of(source, select(source, "changed"))) == (("a",), [(2, 4)])


def test_describing_takes_as_many_statements_for_many_tables_as_for_one(database, monkeypatch):
    database.execute(*(f"CREATE TABLE many_{index} (n int PRIMARY KEY)" for index in range(20)))
    statements, run = [], Session._run
    monkeypatch.setattr(Session, "_run", lambda *arguments: statements.append(arguments) or run(*arguments))
    with database.open() as source:
        for count in (1, 20):
            statements.clear()
            assert len(source.describe([Entry(f"many_{index}") for index in range(count)])) == count
            assert len(statements) == 2


def test_the_first_table_is_read_by_the_loop_if_all_of_them_repay_it(database, numbers, monkeypatch):
    more = database.table_as("SELECT generate_series(1, 100000) AS n")
    database.execute(f"ANALYZE {more}")
    expected = []
    monkeypatch.setattr(LOOP, "pays_off", expected.append)
    with database.open() as source:
        first, _ = source.describe([Entry(numbers), Entry(more)])
        assert read(source, select(source, first)).num_rows == 2000
    assert expected[0] > VALUES_WORTH_LOADING


def test_small_tables_views_and_queries_load_no_compiled_code(database, numbers):
    script = f"""
import sys
from tests.sources.database import opened, read, select
with opened({database.url!r}) as source:
    for table in ({numbers!r}, source.describe_query("TABLE {numbers}", "result")):
        assert read(source, select(source, table)).num_rows == 2000
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_large_query_uses_the_compiled_loop(database, monkeypatch):
    asked = []
    monkeypatch.setattr(Loop, "pays_off", lambda self, values: asked.append(values) or values > 1_000_000)
    with database.open() as source:
        batches = source.read(query(source, ENDLESS))
        next(batches)
        batches.close()
    assert asked[-1] == 200_000_000


def test_another_source_joins_the_snapshot_while_it_is_held(database, numbers):
    with database.open() as holder:
        chunks = holder.split(select(holder, numbers), 3)
        database.execute(f"DELETE FROM {numbers}", f"INSERT INTO {numbers} VALUES (0)")
        with database.open(snapshot=holder.snapshot) as guest:
            found = [row for chunk in chunks for row in rows_of(guest, select(guest, numbers, chunk=chunk))]
        assert found == [(n,) for n in range(1, 2001)]
    with pytest.raises(SourceError, match="join the snapshot"):
        database.open(snapshot="00000003-0000001B-9")
    with pytest.raises(UsageError, match="not the name"):
        database.open(snapshot="1-1'; SELECT '")


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE {0}",
        "ALTER TABLE {0} ALTER n TYPE bigint",
        "DROP TABLE {0}; CREATE TABLE {0} AS SELECT 1 AS n",
        "ALTER TABLE {0} RENAME TO {0}_old; ALTER TABLE {0}_next RENAME TO {0}",
    ],
)
def test_a_table_that_the_snapshot_no_longer_covers_is_not_read_as_empty(database, numbers, change):
    database.execute(f"CREATE TABLE {numbers}_next (n int)")
    with database.open() as source:
        selections = [select(source, numbers), query(source, f"SELECT count(*) FROM {numbers}")]
        database.execute(change.format(numbers))
        for selection in selections:
            with pytest.raises(SourceError, match="truncated, rewritten or replaced") as failure:
                read(source, selection)
            assert failure.value.transient


def test_new_indexes_columns_and_partitions_do_not_disturb_a_read(database):
    database.execute(
        "CREATE TABLE growing (n int) PARTITION BY LIST (n)",
        "CREATE TABLE growing_1 PARTITION OF growing FOR VALUES IN (1); INSERT INTO growing VALUES (1)",
    )
    with database.open() as source:
        selection = select(source, "growing", where="n > 0")
        database.execute(
            "CREATE TABLE growing_2 PARTITION OF growing FOR VALUES IN (2); INSERT INTO growing VALUES (2)",
            "CREATE INDEX ON growing (n); ALTER TABLE growing ADD extra text",
        )
        assert rows_of(source, selection) == [(1,)]


def test_an_error_in_mid_result_fails_that_read_alone(database, connect, numbers):
    with database.open(connect) as source:
        database.execute(f"DELETE FROM {numbers}")
        with pytest.raises(SourceError, match="Cannot read result: division by zero") as failure:
            read(source, query(source, "SELECT 1 / (5000 - generate_series(1, 9000)) AS n"))
        assert not failure.value.transient
        assert read(source, select(source, numbers)).num_rows == 2000


def test_a_read_that_is_closed_early_stops_its_statement_and_keeps_the_snapshot(database, connect, numbers):
    with database.open(connect) as source:
        database.execute(f"DELETE FROM {numbers}")
        batches = source.read(query(source, ENDLESS))
        next(batches)
        batches.close()
        assert read(source, select(source, numbers)).num_rows == 2000


def test_a_backend_that_is_ended_fails_the_read_and_all_later_ones(database, connect, numbers):
    with database.open(connect) as source:
        later = select(source, numbers)
        ((backend,),) = source.rows("SELECT pg_backend_pid()")
        batches = source.read(query(source, ENDLESS))
        next(batches)
        database.execute(f"SELECT pg_terminate_backend({backend})")
        with pytest.raises(SourceError) as failure:
            list(batches)
        assert failure.value.transient
        database.execute(f"SELECT pg_terminate_backend({backend}, 10000)")
        with pytest.raises(SourceError, match="snapshot was lost"):
            read(source, later)


def test_cancel_ends_a_read_that_waits_for_the_server(database, connect):
    mark = unique("sleeper")
    running = f"SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND application_name = '{mark}'"
    with database.open(connect) as source, ThreadPoolExecutor(1) as thread, database.connect() as watcher:
        sleeper = query(source, f"SELECT set_config('application_name', '{mark}', true), pg_sleep(200)::text")
        reading = thread.submit(read, source, sleeper)
        while not watcher.execute(running).rowcount and not reading.done():
            watcher.rollback()
            time.sleep(0.01)
        source.cancel()
        with pytest.raises(SourceError, match="cancel"):
            reading.result()


@pytest.mark.parametrize("borrowed", [False, True])
def test_closing_the_source_under_a_read_is_no_short_success(database, connect, borrowed):
    with contextlib.closing(connect()) as connection:
        with database.open(connection if borrowed else connect) as source:
            batches = source.read(query(source, ENDLESS))
            next(batches)
        with pytest.raises(SourceError):
            next(batches)
        assert connection.info.transaction_status == 0


@pytest.mark.parametrize("tuned", [False, True])
def test_a_condition_can_neither_write_nor_hold_a_second_statement(database, numbers, monkeypatch, tuned):
    monkeypatch.setattr(Loop, "pays_off", lambda self, values: tuned)
    database.execute(f"CREATE SEQUENCE {numbers}_s")
    ending = ")) AS t (c0)) TO STDOUT" if tuned else ")"
    start = "COPY (SELECT * FROM (SELECT (1" if tuned else "SELECT (1"
    with database.open() as source:
        with pytest.raises(SourceError, match="read-only"):
            read(source, select(source, numbers, where=f"nextval('{numbers}_s') > 0"))
        with pytest.raises(SourceError, match="multiple commands"):
            read(source, select(source, numbers, where=f"true{ending}; COMMIT; DELETE FROM {numbers}; {start}"))


@pytest.mark.parametrize("before", ["true", r"'\' <> ''", r"E'\'' <> ''", "$$'$$ <> ''", "true /* ' */", "true -- '\n"])
@pytest.mark.parametrize("option", ["where", "query"])
def test_psycopg2_is_not_given_a_second_statement(database, numbers, tmp_path, option, before):
    sql = f"{before}); COMMIT; DELETE FROM {numbers}; SELECT (1"
    options = {"tables": numbers, "where": sql} if option == "where" else {"query": f"SELECT {sql}", "name": "q"}
    with closing(psycopg2.connect(database.url)) as connection, pytest.raises(UsageError, match="second statement"):
        tableferry.copy(connection, tmp_path / "out", **options)


def test_a_semicolon_may_be_in_a_string_a_name_or_a_comment(database, tmp_path):
    query = r"""SELECT ';' AS "a;", E'\';' AS b, $x$;$x$ AS c, '\' AS d /* ; */ -- ;""" + "\nWHERE 'it''s;' <> '';"
    with closing(psycopg2.connect(database.url)) as connection:
        assert tableferry.copy(connection, tmp_path / "out", query=query, name="q").rows == 1


@pytest.mark.parametrize(("text", "message"), [("SELECT 1 AS a, 2 AS a", "2 columns named 'a'"), ("SELECT", "no col")])
def test_a_query_needs_columns_with_names_of_their_own(database, text, message):
    with database.open() as source, pytest.raises(UsageError, match=message):
        source.describe_query(text, "result")


def test_a_roles_timeouts_do_not_end_a_copy_but_the_urls_do(database, user):
    name, url = user
    database.execute(
        *(f"ALTER ROLE {name} SET {t}_timeout = '1h'" for t in ("statement", "idle_in_transaction_session"))
    )
    show = "SELECT current_setting('statement_timeout'), current_setting('idle_in_transaction_session_timeout')"
    with database.open(url) as source:
        assert source.rows(show) == [("0", "0")]
    with database.open(url + "%20-cstatement_timeout%3D2h") as source:
        assert source.rows(show) == [("2h", "0")]


@pytest.mark.parametrize("cause", ["connection limit", "same connection"])
def test_reads_take_turns_if_no_second_connection_is_to_be_had(database, user, numbers, cause):
    name, url = user
    database.execute(f"GRANT SELECT ON {numbers} TO {name}; ALTER ROLE {name} CONNECTION LIMIT 1")
    only = psycopg.connect(url) if cause == "same connection" else None
    with database.open((lambda: only) if only else url, workers=3) as source, ThreadPoolExecutor(1) as thread:
        selection = select(source, numbers)
        database.execute(f"DELETE FROM {numbers}")
        first = source.read(selection)
        next(first)
        second = thread.submit(read, source, selection)
        while source.parallelism() > 1 and not second.done():
            time.sleep(0.01)
        assert list(first) == []
        assert (second.result().num_rows, source.parallelism()) == (2000, 1)


@pytest.mark.parametrize("state", ["idle", "autocommit", "read committed", "repeatable read"])
def test_a_callers_connection_is_left_as_it_was_even_after_an_error(database, connect, numbers, state):
    with contextlib.closing(connect()) as connection:
        connection.autocommit = state == "autocommit"
        if "read" in state:
            connection.cursor().execute(f"SET TRANSACTION ISOLATION LEVEL {state}; DELETE FROM {numbers} WHERE n > 1")
        before = database.state_of(connection)
        with database.open(connection) as source:
            with pytest.raises(SourceError):
                read(source, select(source, numbers, where="n / 0 = 1"))
            selection = select(source, numbers)
            assert read(source, selection).num_rows == (1 if "read" in state else 2000)
            assert any("its own moment" in note for note in selection.table.notes) == (state == "read committed")
        assert database.state_of(connection) == before


def test_a_callers_failed_or_closed_connection_is_a_clear_error(database, connect):
    connection = connect()
    with pytest.raises(Exception, match="division"):
        connection.cursor().execute("SELECT 1 / 0")
    with pytest.raises(SourceError, match="transaction is aborted"):
        database.open(connection)
    connection.close()
    with pytest.raises(SourceError, match="closed"):
        database.open(connection)


@pytest.mark.parametrize("tuned", [False, True])
def test_a_callers_row_factory_loaders_and_encoding_change_nothing(database, monkeypatch, tuned):
    monkeypatch.setattr(Loop, "pays_off", lambda self, values: tuned)
    name = database.table_as("SELECT 0.1::numeric(30,20) + 1e-20 AS größe, 'ÿ' AS letter")
    three = psycopg.connect(database.url, row_factory=dict_row, client_encoding="LATIN1")
    three.adapters.register_loader("numeric", FloatLoader)
    two = psycopg2.connect(database.url, cursor_factory=psycopg2.extras.RealDictCursor, client_encoding="LATIN1")
    for connection in (three, two):
        with contextlib.closing(connection), database.open(connection) as source:
            found = read(source, select(source, name)).to_pylist()
        assert found == [{"größe": Decimal("0.10000000000000000001"), "letter": "ÿ"}]


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["tuned", "plain", "psycopg2"])
def test_memory_stays_bounded_when_rows_turn_large(database, reader):
    rows = "SELECT repeat('x', CASE WHEN n > 20000 THEN 1000000 ELSE 1 END) FROM generate_series(1, 20500) AS n"
    script = f"""
import psycopg2
from tableferry.decode.runtime.loop import Loop
from tests.sources.database import opened, select
Loop.pays_off = lambda *_: {reader == "tuned"}
url = {database.url!r}
with opened({"psycopg2.connect(url)" if reader == "psycopg2" else "url"}) as source:
    assert sum(batch.num_rows for batch in source.read(select(source, source.describe_query({rows!r}, "q")))) == 20500
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 300_000


def test_notices_in_mid_result_do_no_harm(database, connect):
    noisy = unique("noisy")
    body = "BEGIN RAISE NOTICE 'at %', n; RETURN n; END"
    database.execute(f"CREATE FUNCTION {noisy}(n int) RETURNS int LANGUAGE plpgsql AS $${body}$$")
    with database.open(connect) as source:
        found = rows_of(source, query(source, f"SELECT {noisy}(generate_series(0, 299))"))
    assert found == [(n,) for n in range(300)]


def test_a_value_of_20_mb(database, connect):
    with database.open(connect) as source:
        found = rows_of(source, query(source, r"SELECT decode(repeat('00ff8001', 5000000), 'hex')"))
    assert found == [(b"\0\xff\x80\1" * 5_000_000,)]


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_money_serves_as_a_cursor(database, tmp_path, mode):
    name, target = database.table_as("SELECT 1 AS id, 1.25::money AS paid"), tmp_path / "out.duckdb"
    options = {"tables": [name], "mode": mode, "key": ["id"], "cursor": "paid"}
    tableferry.copy(database.url, target, **options)
    database.execute(f"INSERT INTO {name} VALUES (2, 1000.5), (3, 0.5), (4, NULL)")
    tableferry.copy(database.url, target, **options)
    with duckdb.connect(target) as connection:
        found = connection.execute(f"SELECT paid FROM {name} ORDER BY id").fetchall()
    assert found == [(Decimal("1.25"),), (Decimal("1000.5"),), (Decimal("0.5"),), (None,)]


def test_a_table_with_no_columns_is_refused_as_such(database, tmp_path):
    with pytest.raises(Refused, match=r"has no columns in the source\. Leave it out with --exclude\."):
        tableferry.copy(database.url, tmp_path / "out.duckdb", tables=[database.table_as("SELECT")])

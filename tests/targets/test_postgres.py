"""What is PostgreSQL's own as a target: its column types, its locks, and the caller's transactions."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, time, timedelta
from decimal import Decimal

import duckdb
import psycopg
import psycopg2
import pytest

import tableferry
from tableferry import CheckFailed, Refused, TargetError, UsageError
from tableferry.decode.runtime.loop import Loop
from tableferry.support import retry
from tableferry.targets.postgres.session import PostgresSession
from tests.targets.conformance.support import Shop, copy_values, differing_columns, stepping_in
from tests.targets.conformance.test_values import edge_table, kept_cases, random_table
from tests.targets.destination import unique
from tests.targets.fixtures.postgres import PostgreSQL

# A declared type, the source's logical type, a value that it keeps, as it prints that, and values that it would not.
COLUMNS = {
    "char": ("char(4)", "text", "ab", "ab", ["ab ", "abcde"]),
    "enum": ("{schema}.mood", "text", "glad", "glad", ["cross"]),
    "domain": ("{schema}.positive", "text", "5", "5", ["-5", "2.5"]),
    "bare numeric": ("numeric", "decimal(30,12)", Decimal("1e-12"), "0.000000000001", []),
    "bare numeric from text": ("numeric", "text", "1" * 50 + ".5", "1" * 50 + ".5", ["007", "many"]),
    "long numeric": ("numeric(45,2)", "text", "1" * 42 + ".5", "1" * 42 + ".50", ["0.125", "1" * 44]),
    "long numeric from decimal": ("numeric(45,2)", "decimal(9,3)", Decimal("1.5"), "1.50", [Decimal("0.125")]),
    "whole seconds": ("timestamp(0)", "timestamp", datetime(2024, 1, 2), "2024-01-02 00:00:00", [datetime.max]),
    "milliseconds": ("time(3)", "time", time(1, 2, 3, 4000), "01:02:03.004", [time(1, 2, 3, 4)]),
    "interval": ("interval(0)", "duration", timedelta(hours=30), "30:00:00", [timedelta(milliseconds=1)]),
    "money": ("money", "decimal(9,3)", Decimal("1.5"), "$1.50", [Decimal("0.125")]),
    "real": ("real", "float", 0.5, "0.5", [0.1]),
    "json": ("json", "json", '{"a":1, "a":2}', '{"a":1, "a":2}', []),
    "uuid": ("uuid", "text", str(uuid.UUID(int=10)), str(uuid.UUID(int=10)), ["ten"]),
    "inet": ("inet", "text", "10.0.0.1", "10.0.0.1/32", ["10.0.0.256"]),
    "array": ("integer[]", "text", "{1,2}", "{1,2}", ["[1, 2]"]),
}


@pytest.fixture(scope="module")
def database(request):
    created = PostgreSQL(request, None)
    created.execute(
        f"CREATE SCHEMA {created.schema}",
        f"CREATE TYPE {created.schema}.mood AS ENUM ('glad', 'sad')",
        f"CREATE DOMAIN {created.schema}.positive AS integer CHECK (VALUE > 0)",
    )
    yield created
    created.drop()


@pytest.fixture
def shop(database, tmp_path):
    shop = Shop(tmp_path / "shop.db", database)
    shop.stock("pen", "ink")
    shop.qualified = database.qualified(shop.table)
    return shop


def copy_to(connection, shop, **options):
    return tableferry.copy(shop.path, connection, tables={"t": shop.table}, schema=shop.destination.schema, **options)


@pytest.mark.parametrize("tuned", [False, True], ids=["plain", "tuned"])
def test_each_encoder_writes_what_the_server_reads(database, tmp_path, monkeypatch, tuned):
    monkeypatch.setattr(Loop, "pays_off", lambda self, values: tuned)

    for columns, rows in (edge_table(kept_cases(database)), *map(random_table, range(100, 104))):
        table = unique()
        copy_values(database, tmp_path, table, columns, rows)
        assert differing_columns(database, table, columns, rows) == {}


@pytest.mark.parametrize("case", COLUMNS)
def test_a_users_column_takes_only_what_it_keeps(database, tmp_path, case):
    declared, logical, good, printed, misfits = COLUMNS[case]
    table = unique()
    database.execute(f"CREATE TABLE {database.qualified(table)} (v {declared.format(schema=database.schema)})")

    copy_values(database, tmp_path, table, {"v": logical}, [(good,), (None,)], mode="replace", verify=True)
    for misfit in misfits:
        with pytest.raises(Refused, match="column 'v': the value ") as refusal:
            copy_values(database, tmp_path, table, {"v": logical}, [(good,)] * 5 + [(misfit,), (good,)], mode="append")
        assert ("PT0.001S" if case == "interval" else str(misfit)) in str(refusal.value)

    assert database.execute(f"SELECT v::text FROM {database.qualified(table)} ORDER BY 1") == [(printed,), (None,)]


@pytest.mark.parametrize("case", [case for case in COLUMNS if case not in ("json", "long numeric")])
def test_a_users_column_serves_as_a_key(database, tmp_path, case):
    declared, logical, good, _, _ = COLUMNS[case]
    table, columns = unique(), {"v": logical, "n": "integer"}
    database.execute(f"CREATE TABLE {database.qualified(table)} (v {declared.format(schema=database.schema)}, n int)")

    for n in (1, 2):
        copy_values(database, tmp_path, table, columns, [(good, n), (None, n)], mode="merge", key="v", deletes="delete")

    assert database.rows(table, {"n": "integer"}) == [(2,), (2,)]


def test_a_key_that_would_be_respelled_is_refused(database, tmp_path):
    """The next run would not find it among the source's keys, and would delete its row."""
    table = unique()
    database.execute(f"CREATE TABLE {database.qualified(table)} (v numeric(45,2))")

    with pytest.raises(Refused, match=r"'1\.5'"):
        copy_values(database, tmp_path, table, {"v": "text"}, [("2.50",), ("1.5",)], mode="merge", key="v")
    with pytest.raises(UsageError, match="--type v=text"):
        copy_values(database, tmp_path, unique(), {"v": "json"}, [('{"a":1}',)], mode="merge", key="v")


def test_a_bare_numeric_gets_no_zeros_of_ours(shop):
    shop.run("DROP TABLE t; CREATE TABLE t (amount NUMERIC); INSERT INTO t VALUES (1.5)")
    shop.destination.execute(f"CREATE TABLE {shop.qualified} (amount numeric)")

    shop.copy(mode="replace")

    assert shop.destination.execute(f"SELECT amount::text FROM {shop.qualified}") == [("1.5",)]


def test_identity_columns_take_the_sources_values_and_indexes_survive(shop):
    shop.destination.execute(
        f"""CREATE TABLE {shop.qualified} (id bigint GENERATED ALWAYS AS IDENTITY (START 100) PRIMARY KEY, item text,
            loud text NOT NULL GENERATED ALWAYS AS (upper(item)) STORED, own int GENERATED ALWAYS AS IDENTITY)"""
    )
    shop.copy(mode="replace")
    shop.stock("pen", "pad", "clip")
    shop.copy(mode="merge")

    assert shop.landed({"id": "integer", "loud": "text"}) == [(1, "PEN"), (2, "PAD"), (3, "CLIP")]
    with pytest.raises(TargetError, match="unique constraint"):
        shop.copy(mode="append")
    shop.run("ALTER TABLE t ADD COLUMN loud TEXT")
    with pytest.raises(Refused, match=r"'loud'.*--exclude-columns"):
        shop.copy(mode="merge")


def test_a_system_columns_name_is_refused(database, tmp_path):
    with pytest.raises(Refused, match=r"'xmin'.*--query"):
        copy_values(database, tmp_path, unique(), {"XMin": "float"}, [(1.0,)])


def test_a_replace_never_cascades_into_another_table(shop):
    database, child = shop.destination, unique()
    database.execute(
        f"CREATE TABLE {shop.qualified} (id bigint PRIMARY KEY, item text); INSERT INTO {shop.qualified} VALUES (1)",
        f"CREATE TABLE {database.qualified(child)} (id bigint REFERENCES {shop.qualified} ON DELETE CASCADE)",
        f"INSERT INTO {database.qualified(child)} VALUES (1)",
    )

    with pytest.raises(Refused, match=rf"{child}.*--mode mirror"):
        shop.copy(mode="replace")
    shop.copy(mode="merge")

    assert shop.items() == ["pen", "ink"]
    assert database.rows(child, {"id": "integer"}) == [(1,)]


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_a_trigger_that_drops_rows_stops_the_run(shop, mode):
    shop.destination.execute(
        f"CREATE TABLE {shop.qualified} (id bigint, item text)",
        f"CREATE FUNCTION {shop.qualified}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
        f"CREATE TRIGGER t BEFORE INSERT ON {shop.qualified} FOR EACH ROW WHEN (NEW.id = 2) "
        f"EXECUTE FUNCTION {shop.qualified}()",
    )

    with pytest.raises(CheckFailed):
        shop.copy(mode=mode)

    assert shop.items() == []


def test_a_partitioned_table_is_replaced_through_its_parent(shop):
    part = shop.destination.qualified(unique())
    shop.destination.execute(
        f"CREATE TABLE {shop.qualified} (id bigint, item text) PARTITION BY RANGE (id)",
        f"CREATE TABLE {part} PARTITION OF {shop.qualified} DEFAULT; INSERT INTO {part} VALUES (7, 'old')",
    )

    shop.copy(mode="replace")

    assert shop.items() == ["pen", "ink"]


def test_an_older_snapshot_keeps_its_rows_through_a_replace(shop):
    shop.copy()
    shop.stock("pad")

    with shop.destination.connect() as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        shop.copy()
        assert reader.execute(f"SELECT item FROM {shop.qualified} ORDER BY id").fetchall() == [("pen",), ("ink",)]


def test_an_older_snapshot_never_finds_a_new_table_empty(shop):
    with shop.destination.connect() as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        shop.copy()
        assert reader.execute(f"SELECT item FROM {shop.qualified} ORDER BY id").fetchall() == [("pen",), ("ink",)]


@pytest.mark.parametrize("driver", [psycopg, psycopg2], ids=["psycopg", "psycopg2"])
@pytest.mark.parametrize("is_committed", [False, True], ids=["in a transaction", "held past one"])
def test_a_first_load_goes_on_beside_an_open_cursor(shop, driver, is_committed):
    with contextlib.closing(driver.connect(shop.destination.server)) as connection, connection.cursor() as cursor:
        cursor.execute("DECLARE theirs CURSOR WITH HOLD FOR SELECT 7")
        if is_committed:
            connection.commit()

        copy_to(connection, shop)

        cursor.execute("FETCH theirs")
        assert cursor.fetchall() == [(7,)]
        connection.commit()
    assert shop.items() == ["pen", "ink"]


def test_the_wait_for_another_writer_ends(shop, monkeypatch):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    shop.copy()

    with shop.destination.connect() as writer:
        writer.execute(f"INSERT INTO {shop.qualified} VALUES (3, 'theirs')")
        with pytest.raises(TargetError, match="lock timeout"):
            copy_to(shop.destination.url + "%20-clock_timeout%3D50", shop)

    assert shop.items() == ["pen", "ink", "theirs"]


def test_a_connection_that_is_cut_during_the_copy_is_opened_again(shop, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0)
    shop.copy()
    shop.stock("pad")
    cuts = []

    def cut_once(stream):
        if not cuts:
            ours = f"SELECT pid FROM pg_locks WHERE relation = '{shop.qualified}'::regclass AND mode LIKE 'ShareRow%'"
            cuts.extend(shop.destination.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM ({ours}) l"))
        yield from stream

    with stepping_in(monkeypatch, shop.destination, batches=cut_once):
        shop.copy()

    assert cuts == [(True,)]
    assert shop.items() == ["pad"]


def test_the_widest_table_loads_and_a_wider_one_is_refused(database, tmp_path):
    table, columns = unique(), {f"c{index}": "int16" for index in range(1601)}

    with pytest.raises(Refused, match=r"1,600 columns.*--columns"):
        copy_values(database, tmp_path, table, columns, [tuple(range(1601))])
    copy_values(database, tmp_path, table, columns, [tuple(range(1601))], exclude_columns="c1600")

    assert database.execute(f"SELECT * FROM {database.qualified(table)}") == [tuple(range(1600))]


NOT_IN_JSONB = {
    "half a pair": r'"\ud800"',
    "nul": r'{"\u0000": 1}',
    "huge": "[1e131072]",
    "huge integer": "9" * 131_073,
    "tiny": "1e-16384",
    "a key in two spellings": r'[{"a": 1, "\u0061": 2}]',
    "a colon to make up for the lost one": r'{"a": 1, "a": "\u003a"}',
}


@pytest.mark.parametrize("document", NOT_IN_JSONB.values(), ids=NOT_IN_JSONB)
def test_what_jsonb_would_reject_or_change_is_refused_by_value(database, tmp_path, document):
    kept = ['"\\ud83d\\udea2"', '"\\\\u0000"', "1e131071", "1e-16383"]
    table, columns = unique(), {"doc": "json"}
    copy_values(database, tmp_path, table, columns, [(each,) for each in kept])

    with pytest.raises(Refused, match="column 'doc': the value"):
        copy_values(database, tmp_path, table, columns, [(document,)])


@pytest.mark.slow
def test_32_runs_at_once_create_one_missing_schema(request, shop):
    database, names = PostgreSQL(request, None), [unique() for _ in range(32)]
    request.addfinalizer(database.drop)

    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(lambda name: database.copy(shop.path, tables={"t": name}), names))

    assert database.table_names() == {*names, "_tableferry_loads"}


def test_a_small_table_takes_five_statements(shop, monkeypatch):
    shop.copy()
    sent, execute = [], PostgresSession._execute
    monkeypatch.setattr(PostgresSession, "_execute", lambda self, *given: sent.append(given) or execute(self, *given))

    shop.copy()

    # Besides the COPY. A run also reads the settings, catalog, records and identities, each in a transaction.
    # At its end it adds to the record of runs and prunes that, likewise.
    assert len(sent) == (3 + 4 + 3 + 3) + 4 + (3 + 3)


def test_a_user_who_may_only_insert_can_append(shop, request):
    database, role = shop.destination, unique("role")
    shop.copy()
    database.execute(
        f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA {database.schema} TO {role}",
        f"GRANT SELECT, INSERT ON {shop.qualified}, {database.qualified('_tableferry_loads')} TO {role}",
    )
    request.addfinalizer(lambda: database.execute(f"DROP OWNED BY {role}; DROP ROLE {role}"))

    copy_to(f"{database.url}%20-crole%3D{role}", shop, mode="append")
    with pytest.raises(TargetError, match=r"permission denied.*Grant"):
        copy_to(f"{database.url}%20-crole%3D{role}", shop, mode="replace")

    assert shop.items() == ["pen", "pen", "ink", "ink"]


def test_a_database_in_another_encoding_passes_the_check(shop, postgres_url):
    name = unique("latin")
    shop.stock("größe")
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
        try:
            with psycopg.connect(postgres_url, dbname=name) as connection:
                tableferry.copy(shop.path, connection)
                assert connection.execute("SELECT item FROM public.t").fetchall() == [("größe",)]
                with duckdb.connect() as source:
                    source.execute("CREATE TABLE u (a INTEGER); COMMENT ON TABLE u IS 'größe 🚢'")
                    tableferry.copy(source, connection)
                assert connection.execute("SELECT obj_description('u'::regclass)").fetchall() == [("größe ?",)]
        finally:
            admin.execute(f"DROP DATABASE {name}")


def ask(connection, statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


SETTINGS = "SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%' ORDER BY name"


@pytest.mark.parametrize("driver", [psycopg, psycopg2], ids=lambda driver: driver.__name__)
class TestCallersConnection:
    @pytest.fixture
    def connection(self, driver, postgres_url):
        with contextlib.closing(driver.connect(postgres_url)) as connection:
            ask(connection, "SET TimeZone = 'Asia/Tokyo'")
            connection.commit()
            yield connection

    def test_with_no_transaction_open_the_table_is_published(self, connection, shop):
        settings = ask(connection, SETTINGS)
        connection.rollback()

        copy_to(connection, shop)
        shop.stock("pad")
        copy_to(connection, shop, mode="merge", deletes="delete")

        assert shop.items() == ["pad"]
        assert (connection.autocommit, connection.info.transaction_status) == (False, 0)
        assert ask(connection, SETTINGS) == settings

    def test_an_open_transaction_is_the_callers_to_end(self, connection, shop):
        shop.copy()
        shop.stock("pad")
        settings = ask(connection, SETTINGS)

        copy_to(connection, shop, mode="merge", deletes="delete")

        assert ask(connection, f"SELECT item FROM {shop.qualified}") == [("pad",)]
        assert ask(connection, SETTINGS) == settings
        connection.rollback()
        assert shop.items() == ["pen", "ink"]

    @pytest.mark.parametrize("mode", ["replace", "append"])
    def test_a_failure_leaves_the_callers_transaction_as_it_was(self, connection, shop, mode):
        ask(connection, f"CREATE TABLE {shop.qualified} (id bigint CHECK (id <> 2), item text)")
        ask(connection, f"INSERT INTO {shop.qualified} VALUES (9, 'theirs')")

        with pytest.raises(TargetError, match="check constraint"):
            copy_to(connection, shop, mode=mode)
        shop.run("UPDATE t SET item = 'a' || char(0)")
        with pytest.raises(Refused, match="NUL"):
            copy_to(connection, shop, mode=mode)

        connection.commit()
        assert shop.items() == ["theirs"]


@pytest.mark.parametrize(("mode", "declared"), [("merge", "text"), ("merge", "varchar(9)"), ("mirror", "text")])
def test_keys_stay_distinct_under_a_collation_that_ignores_case(database, shop, mode, declared):
    collation = f"{database.schema}.{unique()}"
    database.execute(
        f"CREATE COLLATION {collation} (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
        f"CREATE TABLE {shop.qualified} (id bigint, item {declared} COLLATE {collation})",
    )
    options = {"mode": mode, "key": "item", "deletes": "delete"}
    shop.copy(**options)

    shop.run("INSERT INTO t VALUES (3, 'PEN'), (4, NULL)")
    shop.copy(**options)
    assert shop.landed() == [(1, "pen"), (2, "ink"), (3, "PEN"), (4, None)]

    shop.run("DELETE FROM t WHERE id = 1; UPDATE t SET id = 5 WHERE id = 4")
    shop.copy(**options)
    assert shop.landed() == [(2, "ink"), (3, "PEN"), (5, None)]

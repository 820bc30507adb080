"""SqlToS3Operator and S3ToRedshiftOperator, each run in this process."""

import gzip
import inspect
import io
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import SimpleNamespace

import boto3
import pyarrow.parquet as pq
import pytest
from airflow.providers.amazon.aws.transfers import s3_to_redshift, sql_to_s3
from airflow.providers.common.compat.sdk import AirflowException

from tableferry.airflow.operators import S3ToRedshiftOperator, SqlToS3Operator
from tableferry.airflow.s3.load_operator import _PRIMARY_KEY
from tableferry.errors import UsageError
from tests.airflow import connections, data_api, samples
from tests.airflow.samples import ORDERS, run
from tests.services.redshift import STORAGE
from tests.sources.database import unique
from tests.sources.mysql.support import numbers

FIRST_THREE = "SELECT * FROM orders WHERE id < 4"


@pytest.fixture(scope="module")
def orders_url(mysql_url):
    database = unique("test")
    yield samples.make_orders(database)
    run("mysql", f"DROP DATABASE {database}")


class Pair:
    """The two operators, with a bucket and a table of their own."""

    def __init__(self, connection, orders_url, redshift_url):
        self.name = unique("t")
        self.bucket = boto3.Session().resource("s3").create_bucket(Bucket=self.name.replace("_", "-"))
        self.shared = {"s3_bucket": self.bucket.name, "s3_key": "out/orders.csv"}
        self.shared["aws_conn_id"] = connection(connections.aws())
        self.mysql, self.redshift = (connection(connections.from_url(url)) for url in (orders_url, redshift_url))
        run("redshift", f"CREATE TABLE public.{self.name} ({samples.ORDER_COLUMNS})")

    def export(self, query="SELECT * FROM orders", context=None, **options):
        options = self.shared | {"sql_conn_id": self.mysql, "replace": True} | options
        return SqlToS3Operator(task_id="export", query=query, **options).execute(context or {})

    def load(self, context=None, **options):
        given = {"redshift_conn_id": self.redshift, "schema": "PUBLIC", "table": self.name, "copy_options": ["csv"]}
        operator = S3ToRedshiftOperator(task_id="load", **self.shared | given | options)
        inspect.unwrap(S3ToRedshiftOperator.execute)(operator, context or {})  # Airflow 2's wrapper fails in a thread
        return self.rows()

    def rows(self):
        columns = "id, customer, CAST(total AS VARCHAR), note, updated_at"
        found = run("redshift", f"SELECT {columns} FROM public.{self.name} ORDER BY id")
        return [(key, customer, total and Decimal(total), *rest) for key, customer, total, *rest in found]

    def objects(self):
        return {each.key: each.get()["Body"].read() for each in self.bucket.objects.all()}


@pytest.fixture
def pair(connection, orders_url, redshift_url):
    made = Pair(connection, orders_url, redshift_url)
    yield made
    run("redshift", *(f"DROP TABLE IF EXISTS public.{prefix}{made.name}" for prefix in ("", "_tableferry_appends_")))
    made.bucket.objects.delete()
    made.bucket.delete()


@pytest.mark.parametrize(
    ("ours", "stock"),
    [(SqlToS3Operator, sql_to_s3.SqlToS3Operator), (S3ToRedshiftOperator, s3_to_redshift.S3ToRedshiftOperator)],
)
def test_the_stock_parameters_are_ours(ours, stock):
    assert inspect.signature(ours.__init__).parameters.keys() == inspect.signature(stock.__init__).parameters.keys()


@pytest.mark.parametrize(
    ("written", "copy_options"),
    [
        ({}, ["csv", "IGNOREHEADER 1"]),
        ({}, ["FORMAT AS CSV IGNOREHEADER AS 2 NULL AS 'NULL'", "IAM_ROLE default"]),
        ({"df_kwargs": {"header": False, "index": False, "sep": "|", "compression": "gzip"}}, ["ignoreheader 1"]),
        ({"max_rows_per_file": 2}, ["csv"]),
        ({"page_size": 2}, ["csv"]),
        ({"groupby_kwargs": {"by": "customer"}}, ["csv"]),
        ({"file_format": "parquet", "max_rows_per_file": 3}, ["FORMAT AS PARQUET"]),
    ],
)
def test_an_export_loads_exactly(pair, written, copy_options):
    keys = pair.export(**written)["keys"]
    assert pair.load(copy_options=copy_options) == ORDERS
    assert sorted(pair.objects()) == sorted(keys)


@pytest.mark.parametrize("ending", [";", " LIMIT 2 -- not order by", ", 'limit 1' /* LIMIT 1 */"])
def test_a_csv_has_a_header_no_index_and_the_querys_order(pair, ending):
    pair.export(f"SELECT id, customer, note FROM orders WHERE id IN (2, 3) ORDER BY -id{ending}")
    assert pair.objects() == {"out/orders.csv": b'"id","customer","note"\n3,-1,""\n2,\\N,\\N\n'}


@pytest.mark.parametrize(
    "options",
    [
        {"max_rows_per_file": 2},
        {"page_size": 3},
        {"groupby_kwargs": {"by": "id"}},
        {"file_format": "parquet"},
        {"file_format": "json", "df_kwargs": {"compression": "gzip"}},
    ],
)
def test_objects_have_the_stock_names(pair, connection, tmp_path, options):
    users = connection(connections.sqlite(samples.make_users(tmp_path / "users.db")))
    options = {"query": "SELECT id - 1 AS id FROM users ORDER BY 1", "sql_conn_id": users, **options}
    sql_to_s3.SqlToS3Operator(task_id="stock", **pair.shared, **options).execute({})
    assert sorted(pair.objects()) == sorted(pair.export(**options)["keys"])


@pytest.mark.parametrize("prefix", ["out/orders.csv", "out/orders", "out/"])
def test_the_parts_of_an_earlier_export_stay_out(pair, prefix):
    pair.export(max_rows_per_file=1)
    pair.export(FIRST_THREE, max_rows_per_file=2)
    assert pair.load(s3_key=prefix) == ORDERS[:3]


def test_a_neighbour_stays_out_and_an_empty_export_loads_nothing(pair):
    pair.bucket.put_object(Key="out/orders.csv.bak", Body=b"9,,,,\n")
    pair.export(max_rows_per_file=2)
    assert pair.load() == ORDERS
    pair.export("SELECT * FROM orders WHERE id < 0", max_rows_per_file=2)
    assert pair.load(method="REPLACE") == []


def test_an_unfinished_export_is_refused(pair):
    pair.export(max_rows_per_file=2)
    pair.bucket.Object("out/orders_2.csv").delete()
    with pytest.raises(AirflowException, match="has 2 of its 3 objects"):
        pair.load()


def test_other_tools_files_get_the_users_options_even_beside_ours(pair):
    pair.bucket.put_object(Key="out/theirs", Body=b"one\ntwo\n9;;;none;\n")
    options, theirs = ["DELIMITER ';'", "IGNOREHEADER 2", "NULL AS 'none'"], (9, None, None, None, None)
    assert pair.load(s3_key="out/", copy_options=options) == [theirs]
    pair.export()
    assert pair.load(s3_key="out/", copy_options=options, method="REPLACE") == [*ORDERS, theirs]


def test_a_users_manifest_may_name_our_objects(pair):
    pair.export(max_rows_per_file=3)
    entries = [{"url": f"s3://{pair.bucket.name}/out/orders_1.csv"}]
    pair.bucket.put_object(Key="list", Body=json.dumps({"entries": entries}))
    assert pair.load(s3_key="list", copy_options=["csv", "manifest"]) == ORDERS[3:]


@pytest.mark.parametrize("by_data_api", [False, True])
def test_upsert_replace_and_a_failure_that_changes_nothing(pair, connection, by_data_api):
    with data_api.serving() as url:
        way = {}
        if by_data_api:
            way["redshift_conn_id"] = connection(connections.aws(endpoint_url=url))
            way["redshift_data_api_kwargs"] = {"database": "dev", "workgroup_name": "ferry"}
        pair.export("SELECT 'old' AS note, id * 3 AS id FROM orders WHERE id < 3")
        old = pair.load(column_list=["NOTE", '"id"'], **way)
        assert old == [(3, None, None, "old", None), (6, None, None, "old", None)]
        pair.export()
        with pytest.raises(AirflowException, match="no primary key"):
            pair.load(method="UPSERT", **way)
        assert pair.load(method="UPSERT", upsert_keys=["ID"], **way) == [*ORDERS, old[1]]
        pair.export("SELECT id, 'x' AS customer, total, note, updated_at FROM orders")
        with pytest.raises(AirflowException, match="failed" if by_data_api else "column 'customer'") as failure:
            pair.load(method="REPLACE", **way)
        assert "SECRET_ACCESS_KEY" not in str(failure.value)
        assert pair.rows() == [*ORDERS, old[1]]
        pair.export(FIRST_THREE)
        assert pair.load(method="REPLACE", **way) == ORDERS[:3]


@pytest.fixture(params=["by_sql", "by_data_api"])
def way(request, connection):
    with data_api.serving() as url:
        api = {"database": "dev", "workgroup_name": "ferry"}
        by_api = {"redshift_conn_id": connection(connections.aws(endpoint_url=url)), "redshift_data_api_kwargs": api}
        yield by_api if request.param == "by_data_api" else {}


def with_column(pair, declared):
    """Gives what reads the new column as text."""
    run("redshift", f"ALTER TABLE public.{pair.name} ADD COLUMN v {declared}")
    return lambda: run("redshift", f"SELECT CAST(v AS VARCHAR) FROM public.{pair.name} ORDER BY id")


@pytest.mark.parametrize(
    ("declared", "fitting", "landed", "changed"),
    [
        ("DECIMAL(10,2)", "1.2500", "1.25", "1.2599"),
        ("DECIMAL(10,2)", "1.25e0", "1.25", "1e-9"),
        ("DECIMAL(10,2)", "'01.25'", "1.25", "'1.255'"),
        ("REAL", "1.5e0", "1.5", "0.123456789012e0"),
        ("DOUBLE PRECISION", "19.99", "19.99", "9007199254740993"),
        ("DATE", "TIMESTAMP '2024-01-02 00:00:00'", "2024-01-02", "TIMESTAMP '2024-01-02 00:00:01'"),
        ("TIMESTAMP", "'2024-01-02 03:04:05.000001000'", "2024-01-02 03:04:05.000001", "'2024-01-02 03:04:05.0000001'"),
        ("TIMESTAMP", "'2024-01-02 03:04:05+00:00'", "2024-01-02 03:04:05", "'2024-01-02 03:04:05+00:30'"),
        ("VARCHAR(3)", "'ab '", "ab ", "'abc '"),
        ("CHAR(3)", "'abc'", "abc", "'a '"),
    ],
)
def test_a_value_that_copy_would_change_is_refused(pair, declared, fitting, landed, changed):
    read = with_column(pair, declared)
    pair.export(f"SELECT 1 AS id, {fitting} AS v")
    pair.load(column_list=["id", "v"])
    pair.export(f"SELECT 2 AS id, {fitting} AS v UNION ALL SELECT 3, {changed}", max_rows_per_file=1)
    with pytest.raises(AirflowException, match=r"Column 'v' .* would .* Nothing was loaded"):
        pair.load(column_list=["id", "v"], method="REPLACE")
    assert read() == [(landed,)]


@pytest.mark.parametrize(
    ("written", "copy_options"),
    [
        ({}, []),
        ({"df_kwargs": {"header": False, "sep": "|", "compression": "gzip"}}, []),
        ({"file_format": "parquet"}, []),
        ({"file_format": "json", "df_kwargs": {"orient": "records", "lines": True}}, ["JSON 'auto'"]),
        ({"file_format": "json", "df_kwargs": {"orient": "records", "lines": True}}, ["JSON 's3://BUCKET/paths'"]),
    ],
)
def test_cut_decimals_are_refused_in_every_format(pair, written, copy_options):
    pair.bucket.put_object(Key="paths", Body=json.dumps({"jsonpaths": ["$.id", "$.customer", "$['total']"]}))
    pair.export("SELECT id, customer, 0.0000000000015 AS total, note, updated_at FROM orders", **written)
    with pytest.raises(AirflowException, match=r"Column 'total' .* DECIMAL\(30,12\)"):
        pair.load(copy_options=[option.replace("BUCKET", pair.bucket.name) for option in copy_options])
    assert pair.rows() == []


def test_a_json_number_that_a_float_would_round_is_refused(pair):
    pair.export(file_format="json", df_kwargs={"orient": "records", "lines": True})
    with pytest.raises(AirflowException, match=r"Column 'total' .* would pass through a float"):
        pair.load(copy_options=["JSON 'auto'"])


def test_an_export_that_does_not_name_its_types_is_checked_too(pair, way, monkeypatch):
    monkeypatch.setattr("tableferry.airflow.s3.marks._LONGEST_TYPES", 0)
    pair.export()
    assert pair.load(schema=None, **way) == ORDERS
    pair.export("SELECT 6 AS id, 0 AS customer, 1e-13 AS total, REPEAT('x', 3000000) AS note, NULL AS updated_at")
    with pytest.raises(AirflowException, match="Column 'total'"):
        pair.load(schema=None, **way)


def test_rounding_that_copy_options_asks_for_is_done(pair):
    read = with_column(pair, "DECIMAL(10,2)")
    pair.export("SELECT 1 AS id, 1.259 AS v")
    pair.load(column_list=["id", "v"], copy_options=["ROUNDEC"])
    assert read() == [("1.26",)]


def attempt(run_id="one", clearings=0):
    return {"run_id": run_id, "ti": SimpleNamespace(max_tries=2 + 3 * clearings)}


def test_a_retry_appends_nothing_but_another_run_or_key_does(pair, way):
    pair.export("SELECT id, 'x' AS customer, total, note, updated_at FROM orders")
    with pytest.raises(AirflowException, match="failed"):
        pair.load(attempt(), **way)
    pair.export(FIRST_THREE)
    assert pair.load(attempt(), **way) == ORDERS[:3]
    pair.export()
    assert pair.load(attempt(), **way) == ORDERS[:3]
    assert len(pair.load(attempt("two"), **way)) == 8
    pair.export(FIRST_THREE, s3_key="more.csv")
    assert len(pair.load(attempt(), s3_key="more.csv", **way)) == 11


def test_two_tries_at_once_append_once(pair):
    pair.export(FIRST_THREE)
    pair.load(attempt("earlier"))
    records = f"_tableferry_appends_{pair.name}"
    waiting = f"SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%{records}%'"
    with (
        ThreadPoolExecutor() as pool,
        samples.connect("postgres", dbname=STORAGE) as blocker,
    ):
        with blocker.transaction():
            blocker.execute(f"LOCK public.{records} IN SHARE MODE")  # both may look, and neither may write
            tries = [pool.submit(pair.load, attempt()) for _ in range(2)]
            while len(run("postgres", waiting)) < 2 and not any(each.done() for each in tries):
                time.sleep(0.05)
        assert [len(each.result()) for each in tries] == [6, 6]


def test_a_cleared_task_appends_again_only_if_its_rows_were_deleted(pair, way):
    pair.export("SELECT * FROM orders WHERE id > 3")
    pair.load(attempt("earlier"), **way)
    pair.export(FIRST_THREE)
    pair.load(attempt(), **way)
    assert pair.load(attempt(clearings=1), **way) == ORDERS
    run("redshift", f"DELETE FROM public.{pair.name} WHERE id = 1")
    with pytest.raises(AirflowException, match="has 2 of the export's 3"):
        pair.load(attempt(clearings=2), **way)
    run("redshift", f"DELETE FROM public.{pair.name} WHERE id < 4")
    assert [pair.load(attempt(clearings=3), **way) for _ in range(2)] == [ORDERS, ORDERS]
    run("redshift", f"TRUNCATE public.{pair.name}")
    assert pair.load(attempt(clearings=3), **way) == ORDERS[:3]


def test_a_repeated_upsert_doubles_no_row_with_a_null_key(pair):
    pair.export()
    assert [pair.load(method="UPSERT", upsert_keys=["id", "customer"]) for _ in range(2)] == [ORDERS, ORDERS]


def killed(operator, when):
    def kill():
        while not when():
            time.sleep(0.05)
        operator.on_kill()

    threading.Thread(target=kill, daemon=True).start()
    with pytest.raises(AirflowException, match=r"stopped|cancelled"):
        operator.execute({})


@pytest.mark.slow
def test_a_killed_export_leaves_no_object_and_no_upload(pair):
    query = f"SELECT seq, REPEAT('x', 1000) AS wide FROM {numbers(10**8)}"
    operator = SqlToS3Operator(task_id="t", query=query, sql_conn_id=pair.mysql, **pair.shared)
    killed(operator, when=lambda: list(pair.bucket.multipart_uploads.all()))
    assert (pair.objects(), list(pair.bucket.multipart_uploads.all())) == ({}, [])


def test_a_killed_load_stops_waiting_and_changes_nothing(pair):
    pair.export()
    operator = S3ToRedshiftOperator(task_id="t", redshift_conn_id=pair.redshift, table=pair.name, **pair.shared)
    waiting = f"SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%{pair.name}%'"
    with samples.connect("redshift") as blocker:
        for statement in ("BEGIN", f"LOCK public.{pair.name}"):
            blocker.cursor().execute(statement)
        killed(operator, when=lambda: run("postgres", waiting))
    assert pair.rows() == []


def test_the_query_for_a_primary_key(postgres_url):
    """On PostgreSQL, whose catalog Redshift has: the stand-in's shows no keys."""
    table = unique("t")
    create = f"CREATE TEMP TABLE {table} (a INT, b INT, c INT UNIQUE, PRIMARY KEY (a, b))"
    query = _PRIMARY_KEY.format("CAST(CAST(pg_my_temp_schema() AS REGNAMESPACE) AS TEXT)", f"'{table}'")
    assert sorted(run("postgres", create, query)) == [("a",), ("b",)]


def test_an_existing_object_is_kept_unless_an_earlier_try_wrote_it(pair):
    for _ in range(2):
        pair.export(replace=False, context={"run_id": "one"})
    with pytest.raises(AirflowException, match="already exists"):
        pair.export(replace=False, context={"run_id": "another"})


def test_a_chosen_null_marker_is_never_mistaken_for_data(pair):
    with pytest.raises(AirflowException, match="Column 'note' holds the text 'gone'"):
        pair.export("SELECT 'gone' AS note", df_kwargs={"na_rep": "gone"})
    assert pair.objects() == {}
    pair.export(df_kwargs={"na_rep": ""})
    with pytest.raises(AirflowException, match="cannot tell NULL from empty text"):
        pair.load()
    assert [row[3] for row in pair.load(copy_options=["EMPTYASNULL"])][1:4] == [None, None, r"\N"]


def test_json_keeps_every_digit_in_each_shape(pair):
    rows = [
        {"id": key, "customer": customer, "total": total, "note": note, "updated_at": at.isoformat()}
        for key, customer, total, note, at in ORDERS
    ]

    def written(**options):
        (key,) = pair.export(file_format="json", df_kwargs={"compression": "gzip", **options})["keys"]
        return [json.loads(line, parse_float=Decimal) for line in gzip.decompress(pair.objects()[key]).splitlines()]

    assert written(orient="records", lines=True) == rows
    assert written(orient="records") == [rows]
    assert written() == [{name: {str(at): row[name] for at, row in enumerate(rows)} for name in rows[0]}]


@pytest.mark.parametrize(
    ("database", "condition", "parameters"),
    [
        ("mysql", "%s = %s", ["a'\\", "a'\\"]),
        ("postgres", "%(a)s = 'a''%%'", {"a": "a'%"}),
        ("sqlite", "? = 'a''?' AND 1-? = 2 -- ?", ["a'?", -1]),
        ("sqlite", ":a || ':a' = 'x:a' AND :b IS NULL", {"a": "x", "b": None}),
        ("oracle", ":a = 'a'':b' AND :b = 2", {"a": "a':b", "b": 2}),
    ],
)
def test_parameters_stay_values(pair, connection, tmp_path, database, condition, parameters):
    if database == "sqlite":
        conn_id = connection(connections.sqlite(samples.make_users(tmp_path / "users.db")))
    else:
        conn_id = connection(connections.from_url(samples.url(database)))
    query = f"SELECT 'yes' AS met {'FROM dual' * (database == 'oracle')} WHERE {condition}"
    pair.export(query, sql_conn_id=conn_id, parameters=parameters, file_format="parquet")
    assert pq.read_table(io.BytesIO(pair.objects()["out/orders.parquet"])).column(0).to_pylist() == ["yes"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"df_kwargs": {"float_format": "%.2f"}}, "float_format"),
        ({"pd_kwargs": {"index": True}}, "index=True"),
        ({"df_kwargs": {"na_rep": "0"}}, "na_rep='0'"),
        ({"read_kwargs": {"parse_dates": ["a"]}}, "parse_dates"),
        ({"groupby_kwargs": {"by": len}}, "by must be"),
        ({"file_format": "json", "df_kwargs": {"orient": "split"}}, "orient='split'"),
        ({"page_size": 1, "paginated_sql_statement_clause": "{}"}, "paginated_sql_statement_clause"),
    ],
)
def test_an_option_with_no_equivalent_is_refused_by_name(options, named):
    with pytest.raises(UsageError, match=named):
        SqlToS3Operator(task_id="t", query="q", s3_bucket="b", s3_key="k", sql_conn_id="c", **options)

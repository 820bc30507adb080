"""Too slow for every commit, and so not named test_*. `make test-packaging` runs it."""

import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.packaging import mwaa

pytestmark = pytest.mark.timeout(3600)

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
PYTHONS = [line.split()[-1] for line in PROJECT["classifiers"] if line.startswith("Programming Language :: Python")]
# The tests that an older release of a dependency can affect. The others put our own logic through the same calls.
ON_THE_OLDEST = {
    "click, rich": "doors/test_mistakes doors/test_output",
    "msgspec, pyyaml": "doors/test_job_files engine/test_stored_formats",
    "duckdb": "engine/test_cursors engine/test_verify sources/test_duckdb targets/test_duckdb",
    "llvmlite, numpy": "decode/test_mysql_rows decode/test_postgres_copy decode/test_row_hashes",
    "pyarrow": "test_convert test_intervals sources/files/test_csv sources/files/test_parquet",
    "sqlglot": "test_sql_tokens engine/test_filters sources/sqlite/test_queries",
    "pymysql": "sources/mysql/test_connections sources/mysql/test_values sources/mysql/binlog/test_mirror",
    "psycopg": "sources/test_postgres_connection sources/postgres_log/test_mirror_runs targets/test_postgres",
    "oracledb": "sources/test_oracle",
    "sqlalchemy": "sources/test_generic",
    "boto3, tenacity": "test_s3",
    "redshift-connector": "targets/test_redshift_sign_in",
    "snowflake-connector-python": "targets/test_snowflake targets/test_snowflake_sign_in",
    "every driver": "sources/test_conformance targets/conformance/test_values targets/conformance/test_mirror",
}
# Not the `dev` group, whose Numba would bring a newer llvmlite.
TEST_TOOLS = ["hypothesis", "jsonschema", "pg8000", "pytest", "pytest-timeout", "pytest-xdist", "pytz", "uv"]
OTHER_DRIVERS = ["mysql-connector-python", "psycopg2-binary"]
# Before version 5, Snowflake's connector cannot be made to skip a file on the stand-in's stage.
NEEDS_NEWER = "tests/targets/test_snowflake.py::test_a_part_that_is_skipped_fails_the_load"
# A declared gap must fail, and the oldest oracledb does not have this one.
NO_GAP = "tests/sources/test_conformance.py::test_edge_values_arrive_unchanged[Oracle-empty binary]"
# What an older pyarrow, NumPy, sqlglot or driver could get wrong. Each line is the arguments of one run of pytest.
UNDER_PINS = [
    [
        *("tests/test_convert.py", "tests/test_intervals.py", "tests/test_sql_tokens.py"),
        *("tests/decode/test_row_hashes.py", "tests/sources/test_oracle.py"),
        *("tests/sources/files/test_csv.py", "tests/sources/files/test_parquet.py"),
    ],
    ["tests/targets/conformance/test_values.py", "-k", "(DuckDB or Local or test_edge_values_arrive) and not Iceberg"],
    ["tests/targets/conformance/test_mirror.py", "-k", "(DuckDB or test_an_unchanged_table) and not Iceberg"],
    [
        *("tests/airflow/test_connections.py", "tests/airflow/test_transfer.py", "tests/airflow/test_s3.py"),
        *("-k", "snowflake or oracle or postgres_with or later_try or traced or loads_exactly or null_marker"),
    ],
]
# The Oracle hook that Airflow 2.11.2 pins never takes the schema field for the service.
NOT_ON = {"2.11.2": ("--deselect", "tests/airflow/test_connections.py::test_oracle_takes_the_schema_field")}
PROVIDERS = ["amazon", "mysql", "openlineage", "oracle", "postgres", "snowflake", "sqlite"]


def floor_of(requirement):
    return next(Version(each.version) for each in requirement.specifier if each.operator == ">=")


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_main_job_runs_on_the_newest_dependencies(new_environment, wheel, python, origin):
    environment = new_environment(python)
    environment.install(
        f"tableferry[all] @ {wheel.as_uri()}" if origin == "wheel" else f"git+{environment.checkout.as_uri()}"
    )
    assert environment.run("python", "--version").startswith(f"Python {python}.")
    environment.check_main_job()

    # Large enough for the tuned reader.
    with closing(sqlite3.connect(environment.folder / "large.db")) as source:
        source.executescript("""
            CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER, c REAL, d TEXT, e TEXT);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600000)
            INSERT INTO t SELECT i, i, -i, i / 4.0, 'd', 'e' || i FROM n;
        """)
    assert '"rows": 600000' in environment.run("tableferry", "copy", "large.db", "out", "--json")


def test_the_suites_pass_on_the_oldest_dependencies(new_environment, wheel):
    environment = new_environment(PYTHONS[0])

    extras = [lines for extra, lines in PROJECT["optional-dependencies"].items() if extra != "airflow"]
    needed = [Requirement(line) for lines in (PROJECT["dependencies"], *extras) for line in lines]
    floors = {each.name: floor_of(each) for each in needed if each.name != "tableferry"}
    pins = [f"{name}=={version}" for name, version in floors.items()]
    # redshift-connector asks for a newer boto3 than a user of S3 alone may have.
    (environment.folder / "boto.txt").write_text(f"boto3=={floors['boto3']}\nbotocore=={floors['boto3']}\n")
    project = f"tableferry[all] @ {wheel.as_uri()}"
    environment.install("--override", "boto.txt", project, *pins, *TEST_TOOLS, *OTHER_DRIVERS)

    tests = [f"tests/{name}.py" for names in ON_THE_OLDEST.values() for name in names.split()]
    environment.run_tests("-n", "2", "--deselect", NEEDS_NEWER, "--deselect", NO_GAP, "-k", "not Iceberg", *tests)

    environment.run("tableferry", "demo", "shop")
    environment.run("tableferry", "copy", "shop/shop.db", "iceberg:///lake", "--verify")
    environment.install("sqlalchemy>=2")  # for pyiceberg's own SQL catalog, through which the tests read
    # These targets' conformance tests are all marked slow.
    chosen = "Iceberg or (test_edge_values_arrive and (Redshift or Snowflake))"
    files = ("conformance/test_values.py", "conformance/test_mirror.py", "iceberg/test_catalogs.py")
    environment.run_tests("-n", "2", "-m", "", "-k", chosen, *(f"tests/targets/{name}" for name in files))


@pytest.mark.parametrize("airflow", mwaa.MADE_BEFORE)
def test_all_extras_install_and_work_under_the_pins_of_mwaa(new_environment, wheel, airflow):
    environment = new_environment(mwaa.PYTHON)
    pins = mwaa.pins(airflow)
    (environment.folder / "pins.txt").write_text("".join(f"{name}=={version}\n" for name, version in pins.items()))
    pinned = ("--constraint", "pins.txt", "--override", environment.checkout / "tests/airflow/overrides.txt")
    providers = [f"apache-airflow-providers-{name}" for name in PROVIDERS]
    environment.install(*pinned, "--exclude-newer", mwaa.MADE_BEFORE[airflow], "apache-airflow", *providers)
    environment.install(*pinned, f"tableferry[all,airflow] @ {wheel.as_uri()}")
    environment.install(*pinned, *TEST_TOOLS, "psutil")

    for tests in UNDER_PINS:
        environment.run_tests(*NOT_ON.get(airflow, ()), *tests)

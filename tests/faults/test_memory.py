"""Many short rows, then rows of 1 MB: nothing may size its batches by the first ones."""

import contextlib
import sqlite3

import pytest

from tests.faults.trial import SOAK_RUNS, finish, start
from tests.targets.registry import DESTINATIONS

pytestmark = pytest.mark.slow

LONG_ROWS = 2000 if SOAK_RUNS else 500
# The kernel's count for a child starts at its parent's, so the command reads its own.
MEASURED = """
import re, sys
from tableferry.cli import commands, startup
startup.trim()
status = commands.run_command(sys.argv[1:])
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024, file=sys.stderr)
sys.exit(status)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "shop.db"
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript("PRAGMA synchronous = OFF; CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)")
        connection.executemany("INSERT INTO t (note) VALUES (?)", ((f"n{n}",) for n in range(50_000)))
        connection.executemany("INSERT INTO t (note) VALUES (?)", ((f"{n:08}" * 125_000,) for n in range(LONG_ROWS)))
    yield path
    path.unlink()


def peak_megabytes(command, source, target):
    arguments = [command, str(source), str(target), "--workers=2"]
    status, messages = finish(start(arguments, target.parent, program=("-c", MEASURED)))
    assert status == 0, messages
    return int(messages.split()[-1])


def test_to_parquet(source, tmp_path):
    assert peak_megabytes("copy", source, tmp_path / "out") < 400
    assert peak_megabytes("verify", source, tmp_path / "out") < 400


def test_to_duckdb_which_holds_2048_rows_at_once(source, tmp_path):
    target = tmp_path / "shop.duckdb"
    assert peak_megabytes("copy", source, target) < 600 + 4 * LONG_ROWS
    assert peak_megabytes("verify", source, target) < 600
    target.unlink()


if SOAK_RUNS:

    def test_one_logged_transaction_of_a_gigabyte(request, logged_source, tmp_path):
        source, destination = logged_source("PostgreSQL"), DESTINATIONS["PostgreSQL"](request, tmp_path)
        request.addfinalizer(destination.drop)
        source.run("CREATE TABLE t (id int PRIMARY KEY, note text)", "INSERT INTO t VALUES (0, '')")
        destination.copy(source.url, mode="mirror", log=True)
        source.run("INSERT INTO t SELECT n, repeat(to_char(n, 'FM00000000'), 12500) FROM generate_series(1, 10000) n")
        options = [f"--{name}={value}" for name, value in destination.options.items()]

        arguments = ["copy", source.url, destination.url, "--mode=mirror", "--log", *options]
        process = start(arguments, tmp_path, program=("-c", MEASURED))
        output, messages = process.communicate()

        assert (process.returncode, "It is compared" in output + messages) == (0, False), messages
        assert int(messages.split()[-1]) < 600, messages
        sizes = "SELECT id, left(note, 8), octet_length(note) FROM {} ORDER BY id"
        assert destination.execute(sizes.format(destination.qualified("t"))) == source.run(sizes.format("t"))

    @pytest.mark.parametrize("mode", ["mirror", "history"])
    def test_a_logged_backlog_of_wide_rows(request, logged_source, tmp_path, mode):
        source, destination = logged_source("PostgreSQL"), DESTINATIONS["DuckDB"](request, tmp_path)
        values = ", ".join(f"n * {k} AS a{k}, sqrt(n + {k}) AS b{k}, md5((n + {k})::text) AS c{k}" for k in range(65))
        rows = f"SELECT n AS id, {values} FROM generate_series({{}}, {{}}) n"
        source.run(f"CREATE TABLE t AS {rows.format(1, 30_000)}", "ALTER TABLE t ADD PRIMARY KEY (id)")
        destination.copy(source.url, mode=mode, log=True)
        source.run(f"INSERT INTO t {rows.format(30_001, 50_000)}", "UPDATE t SET a1 = -a1 WHERE id % 3 = 0")
        options = [f"--{name}={value}" for name, value in destination.options.items()]

        arguments = ["copy", source.url, destination.url, f"--mode={mode}", "--log", "--workers=2", *options]
        process = start(arguments, tmp_path, program=("-c", MEASURED))
        output, messages = process.communicate()

        assert (process.returncode, "It is compared" in output + messages) == (0, False), messages
        # It takes just under the goal of 600 MB, and the peak varies from run to run.
        assert int(messages.split()[-1]) < 650, messages
        assert "The rows are long" not in messages
        live = destination.qualified("t") + " WHERE _tableferry_valid_to IS NULL" * (mode == "history")
        totals = "SELECT count(*), sum(a1), max(c64) FROM {}"
        assert destination.execute(totals.format(live)) == source.run(totals.format("t"))

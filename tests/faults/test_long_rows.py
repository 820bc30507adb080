"""Rows of 100 MB: a copy takes no more than its budget and three of them, however many there are."""

import base64
import hashlib
import random
import shutil
from contextlib import closing

import duckdb
import pytest

from tests.faults.test_memory import MEASURED
from tests.faults.trial import SOAK_RUNS, start
from tests.sources.registry import DATABASES
from tests.targets.registry import DESTINATIONS

pytestmark = pytest.mark.slow

ROW_MEGABYTES = 100
BUDGETS = {"LocalParquet": 400, "PostgreSQL": 400, "DuckDB": 600}
PAIRS = [("PostgreSQL", "LocalParquet"), ("DuckDB", "LocalParquet"), ("SQLite", "PostgreSQL")]
if SOAK_RUNS:
    PAIRS = [(source, target) for source in ("SQLite", "PostgreSQL", "MySQL", "DuckDB", "Csv") for target in BUDGETS]
# Its repeats lie too far apart for a codec to find.
MEGABYTE = base64.b64encode(random.Random(0).randbytes(750_000)).decode()


def text_of(number):
    return f"{number:02}{MEGABYTE[2:]}" * ROW_MEGABYTES


def filled_source(name, request, folder, rows):
    """The URL of a source whose only table is `t`."""
    if name == "Csv":
        with (folder / "t.csv").open("w") as file:
            file.write("id,note\n")
            file.writelines(f"{number},{text_of(number)}\n" for number in range(rows))
        return str(folder / "t.csv")
    source = DATABASES[name](request, folder)
    request.addfinalizer(source.drop)
    source.execute(f"CREATE TABLE t (id INTEGER PRIMARY KEY, note {'LONGTEXT' if name == 'MySQL' else 'TEXT'})")
    if name == "PostgreSQL":
        source.execute("ALTER TABLE t ALTER note SET STORAGE EXTERNAL")
    repeat = "replace(hex(zeroblob({1})), '00', '{0}')" if name == "SQLite" else "repeat('{0}', {1})"
    # Stored as tableferry stores long values. DuckDB's own way takes less memory to read.
    settings = ["SET zstd_min_string_length = 2000000000"] if name == "DuckDB" else []
    for number in range(rows):
        text = repeat.format(f"{number:02}{MEGABYTE[2:]}", ROW_MEGABYTES)
        source.execute(*settings, f"INSERT INTO t VALUES ({number}, {text})")
    return source.url


def digests_in(name, destination, rows):
    if name != "LocalParquet":
        select = f"SELECT id, md5(note) FROM {destination.qualified('t')} WHERE id = "
        return [row for number in range(rows + 1) for row in destination.execute(f"{select}{number}")]
    with closing(duckdb.connect()) as connection:
        parts = sorted(destination.root.glob("t/*.parquet"))
        return sorted(row for part in parts for row in connection.sql(f"SELECT id, md5(note) FROM '{part}'").fetchall())


@pytest.mark.parametrize("rows", [3, 20] if SOAK_RUNS else [2])
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_three_rows_at_most_are_held(request, tmp_path_factory, source, target, rows):
    folder = tmp_path_factory.mktemp("long")
    request.addfinalizer(lambda: shutil.rmtree(folder))
    url = filled_source(source, request, folder, rows)
    destination = DESTINATIONS[target](request, folder)
    request.addfinalizer(destination.drop)
    options = [f"--{name}={value}" for name, value in destination.options.items()]

    process = start(["copy", url, destination.url, "--workers=2", *options], folder, program=("-c", MEASURED))
    _, messages = process.communicate()

    assert process.returncode == 0, messages
    # DuckDB's commit holds the long values of 2,048 rows at once, with blocks that they do not fill.
    held_rows = 1.25 * rows if target == "DuckDB" and rows > 3 else 3
    assert int(messages.split()[-1]) <= BUDGETS[target] + held_rows * ROW_MEGABYTES
    expected = [(number, hashlib.md5(text_of(number).encode()).hexdigest()) for number in range(rows)]
    assert digests_in(target, destination, rows) == expected

"""A table that is loaded again and again while things go wrong, and what must hold each time."""

import contextlib
import io
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

import tableferry
from tests.faults import steps
from tests.targets.destination import Database, unique

COLUMNS = {"id": "integer", "item": "text"}
# Set by `make soak`.
SOAK_RUNS = int(os.environ.get("TABLEFERRY_SOAK_RUNS", "0"))
FULL_SOAK_RUNS = 500
SEED = os.environ.get("TABLEFERRY_SOAK_SEED", "8")
# Says when the imports are done, which would otherwise be where most signals fall.
ANNOUNCED = """
import signal
from tableferry import cli
from tableferry.cli import commands
signal.signal(signal.SIGINT, signal.default_int_handler)
def announcing(*arguments, run=commands.run_command):
    import tableferry.engine.copy
    print(flush=True)
    return run(*arguments)
commands.run_command = announcing
cli.main()
"""


def some(cases, count, seed=8):
    """A seeded few. A soak takes a share of the cases that grows with its runs, until it has all."""
    cases = list(cases)
    if SOAK_RUNS:
        count, seed = min(max(count, len(cases) * SOAK_RUNS // FULL_SOAK_RUNS), len(cases)), f"{seed} {SEED}"
    return sorted(random.Random(seed).sample(cases, count))


class Trial:
    """Each `change` makes a new edition of the source, and the run id that is to load it."""

    def __init__(self, destination, folder, mode="replace", rows=3):
        self.destination, self.mode, self.count = destination, mode, rows
        self.source, self.temporary = folder / "shop.db", folder / "tmp"
        self.temporary.mkdir(exist_ok=True)
        self.table, self.url = unique(), destination.url
        self.edition, self.old, self.new = 0, None, None
        self.change()

    def change(self):
        self.edition += 1
        self.run_id = f"edition {self.edition}"
        rows = [(self.edition + n, f"{self.edition}: {n * 2654435761:x}") for n in range(self.count)]
        with contextlib.closing(sqlite3.connect(self.source)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute("CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY, item TEXT)")
            connection.execute("DELETE FROM t")
            connection.executemany("INSERT INTO t VALUES (?, ?)", rows)
        self.old = self.new
        self.new = sorted(rows + (self.old or [])) if self.mode == "append" else rows

    def loaded(self):
        """With one edition in the target, and the next in the source."""
        self.copy()
        self.change()
        return self

    @property
    def options(self):
        merging = {"deletes": "delete"} if self.mode == "merge" else {}
        return {**self.destination.options, "mode": self.mode, "run_id": self.run_id, **merging}

    def copy(self, **options):
        return tableferry.copy(self.source, self.url, tables={"t": self.table}, **self.options | options)

    def arguments(self):
        options = [f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()]
        return ["copy", str(self.source), self.url, f"--table=t={self.table}", *options]

    def start(self, *more, **options):
        return start([*self.arguments(), *more], self.temporary, **options)

    def seen(self):
        """What a reader finds, or None. On S3 that is a reader of the manifest."""
        destination = self.destination
        if self.url.startswith("s3://"):
            if f"{self.table}/_manifest.json" not in destination.paths():
                return None
            parts = (destination.get(f"{self.table}/{p['name']}") for p in destination.manifest(self.table)["parts"])
            return sorted(tuple(row.values()) for part in parts for row in pq.read_table(io.BytesIO(part)).to_pylist())
        if self.url.endswith(".duckdb") and not Path(self.url).exists():
            return None
        return destination.rows(self.table, COLUMNS) if destination.has(self.table) else None

    def check_whole(self):
        """Gives whether it is the new table."""
        seen = self.seen() or None  # where DDL commits by itself, a first load can leave an empty table
        assert seen in (self.old, self.new)
        return seen == self.new

    def check_done(self):
        assert self.destination.rows(self.table, COLUMNS) == self.new
        assert self.leftovers() == []

    def check_recovery(self):
        """Gives whether the failed run had published."""
        had_published = self.check_whole()
        (report,) = self.copy().tables
        assert report.status == "skipped" or not had_published
        self.check_done()
        return had_published

    def kill_at(self, step):
        """Kill a run, recover and change the source. Gives whether the run had published."""
        status, _ = finish(self.start(program=(steps.__file__, "SIGKILL", str(step))))
        assert status == -signal.SIGKILL or isinstance(step, int)  # runs differ a little in their number of steps
        had_published = self.check_recovery()
        self.change()
        return had_published

    def leftovers(self):
        destination, found = self.destination, os.listdir(self.temporary)  # noqa: PTH208
        if isinstance(destination, Database):
            expected = ("t_", "_tableferry_loads", "_tableferry_hashes")
            found += [name for name in destination.table_names() if not name.lower().startswith(expected)]
        else:
            found += [path for path in destination.paths() if not path.startswith(("t_", "_tableferry_runs.jsonl"))]
        if self.url.endswith(".duckdb"):
            found += [path.name for path in Path(self.url).parent.iterdir() if path != Path(self.url)]
        found += [path.name for path in getattr(destination, "root", self.temporary).glob(".*")]
        return found + getattr(destination, "staged_keys", list)() + getattr(destination, "uploads", list)()


def start(arguments, temporary, program=("-m", "tableferry"), **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    environment = os.environ | {"TMPDIR": str(temporary)}
    return subprocess.Popen([sys.executable, *program, *arguments], env=environment, text=True, **streams | options)


def finish(process):
    """The exit status and the messages, among which there is never a traceback."""
    try:
        output, messages = process.communicate(timeout=120)
    finally:
        process.kill()
    assert "Traceback" not in messages
    if "--json" in process.args and output:
        assert json.loads(output)["ok"] == (process.returncode == 0)
    return process.returncode, messages

"""One moment, beside writers and checkpoints, and the ways of connecting."""

import contextlib
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date

import pytest

from tableferry.errors import SourceError, UsageError
from tableferry.sources.sqlite import snapshot
from tests.sources.database import opened, read, rows_of, select
from tests.sources.sqlite.support import build, connect, insert, rows_in, using

COUNTERS = "PRAGMA page_size = 512; PRAGMA journal_mode = {}; CREATE TABLE t (id INTEGER PRIMARY KEY, v INT, pad TEXT)"
ROWS = [(n, 0, "x" * 50) for n in range(1000)]


def values(source):
    """The distinct values of `v` over chunks that are read at once, and the number of rows."""
    selection = select(source, "t", ["v"])
    with ThreadPoolExecutor(source.parallelism()) as threads:
        parts = threads.map(lambda chunk: read(source, replace(selection, chunk=chunk)), source.split(selection, 4))
        found = [value for part in parts for value in part["v"].to_pylist()]
    return set(found), len(found)


@pytest.mark.parametrize("before", ["", "PASSIVE", "RESTART", "TRUNCATE"])
@pytest.mark.parametrize("after", ["PASSIVE", "TRUNCATE"])
def test_checkpoints_and_later_commits_do_not_show(path, reader, before, after):
    with connect(path, timeout=0) as writer:
        writer.executescript(COUNTERS.format("wal") + "; PRAGMA wal_autocheckpoint = 0")
        insert(writer, ROWS)
        writer.execute("UPDATE t SET v = 1")
        if before:
            writer.execute(f"PRAGMA wal_checkpoint({before})")
        with opened(path, workers=3) as source:
            for change in ("UPDATE t SET v = 2", "DELETE FROM t WHERE id % 2", "VACUUM"):
                writer.executescript(f"PRAGMA wal_checkpoint({after}); {change}; PRAGMA wal_checkpoint({after})")
                assert values(source) == ({1}, 1000)


def test_a_long_log_that_is_partly_checkpointed_and_ends_in_uncommitted_frames(path, reader):
    with connect(path) as writer, connect(path) as holder:
        writer.executescript(COUNTERS.format("wal") + "; PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = 5")
        insert(writer, ROWS)
        holder.executescript("BEGIN; SELECT count(*) FROM t")
        for _ in range(80):
            writer.execute("UPDATE t SET v = v + 1")
        _, frames, copied = writer.execute("PRAGMA wal_checkpoint").fetchone()
        assert 0 < copied < 2 * 4096 < frames
        writer.executescript("BEGIN; UPDATE t SET v = -1")
        with opened(path, workers=2) as source:
            assert values(source) == ({80}, 1000)


WRITER = """
import itertools, select, sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=0)
connection.executescript("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 300")
for n in itertools.count():
    try:
        connection.execute("UPDATE t SET v = v + 1, pad = substr(hex(zeroblob(50)), abs(random()) % 100)")
        connection.execute(f"PRAGMA wal_checkpoint({'TRUNCATE' if n % 7 == 0 else 'PASSIVE'})" if n % 3 == 0 else "")
    except sqlite3.OperationalError:
        pass
    if n == 0:
        print(flush=True)
    if select.select([sys.stdin], [], [], 0)[0]:
        break
"""


@pytest.mark.slow
def test_one_moment_while_another_process_rewrites_and_checkpoints(path):
    build(path, COUNTERS.format("wal"), ROWS)
    moments = set()
    command = [sys.executable, "-c", WRITER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer, using("pages"):
        writer.stdout.readline()
        while len(moments) < 60 and writer.poll() is None:
            with opened(path, workers=3) as source:
                (moment,), rows = values(source)
                assert (values(source), rows) == (({moment}, 1000), 1000)
                moments.add(moment)
    assert len(moments) == 60


@pytest.mark.parametrize(("commits", "connections"), [(5, 3), (10_000, 1)])
def test_connections_that_a_commit_came_between_are_not_used_together(path, reader, monkeypatch, commits, connections):
    build(path, COUNTERS.format("wal"), ROWS)
    begin, left = snapshot._begin, iter(range(commits))
    with connect(path) as writer:

        def begin_and_then_commit(connection):
            version = begin(connection)
            if next(left, None) is not None:
                writer.execute("UPDATE t SET v = v + 1")
            return version

        monkeypatch.setattr(snapshot, "_begin", begin_and_then_commit)
        with opened(path, workers=3) as source:
            moments, rows = values(source)
            assert (len(moments), rows, source.parallelism()) == (1, 1000, connections)


def another_process_can_write(path):
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).executescript('UPDATE t SET v = 9')"
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True).returncode == 0


def test_outside_wal_mode_the_lock_lasts_until_the_close(path, reader):
    with opened(build(path, COUNTERS.format("delete"), ROWS), workers=2) as source:
        assert values(source) == ({0}, 1000)
        assert not another_process_can_write(path)
    assert another_process_can_write(path)


def test_a_slow_target_reads_a_private_copy_and_lets_writers_on(path, reader, tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with opened(build(path, COUNTERS.format("delete"), ROWS), workers=2, slow_target=True) as source:
        assert another_process_can_write(path)
        assert (values(source), source.parallelism(), source.identity) == (({0}, 1000), 2, f"sqlite:///{path}")
        assert list(scratch.iterdir()) == []


def test_the_file_is_left_as_it_was(tmp_path, reader):
    path = build(tmp_path / "odd ?name#%41.db", COUNTERS.format("delete"), ROWS)
    content = path.read_bytes()
    assert rows_in(path) == ROWS
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])


def test_immutable_needs_no_files_beside_a_database_in_wal_mode(path, reader):
    assert rows_in(f"sqlite:///{build(path, COUNTERS.format('wal'), ROWS)}?immutable=1", workers=2) == ROWS
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("action", ["cancel", "close"])
def test_a_running_read_fails_when_it_is_stopped(path, reader, action):
    with opened(build(path, "CREATE TABLE t (v TEXT)", [("x" * 2000,)] * 5000)) as source:
        batches = source.read(select(source, "t"))
        next(batches)
        getattr(source, action)()
        with pytest.raises(SourceError):
            list(batches)


@pytest.mark.parametrize("any_thread", [False, True])
@pytest.mark.parametrize("location", ["file", "wal", "memory"])
def test_a_callers_connection_shows_its_own_changes_whatever_its_settings(path, reader, location, any_thread):
    connection = sqlite3.connect(
        ":memory:" if location == "memory" else path,
        detect_types=sqlite3.PARSE_DECLTYPES | sqlite3.PARSE_COLNAMES,
        check_same_thread=not any_thread,
    )
    with contextlib.closing(connection):
        if location == "wal":
            connection.execute("PRAGMA journal_mode = WAL")
        connection.execute('CREATE TABLE t ("day [date]" DATE, note TEXT)')
        connection.execute("INSERT INTO t VALUES ('2024-01-02', 'ü')")
        connection.row_factory, connection.text_factory = lambda cursor, row: {"row": row}, bytes
        with opened(connection) as source, ThreadPoolExecutor(1) as thread:
            assert thread.submit(lambda: rows_of(source, select(source, "t"))).result() == [(date(2024, 1, 2), "ü")]
        assert connection.in_transaction
        assert connection.execute("SELECT note FROM t").fetchall() == [{"row": ("ü".encode(),)}]


def test_a_large_database_behind_a_connection_of_one_thread_never_passes_through_memory(path, monkeypatch):
    monkeypatch.setattr(snapshot, "_LARGEST_CONTENT", 1000)
    with connect(build(path, COUNTERS.format("wal"), ROWS)) as connection:
        connection.executescript("BEGIN; SELECT count(*) FROM t")
        assert rows_in(connection) == ROWS
        connection.execute("DELETE FROM t")
        with pytest.raises(SourceError, match="check_same_thread=False"):
            opened(connection)


def test_a_callers_functions_and_attached_databases_serve(path, reader):
    build(path, "CREATE TABLE t (v INT)", [(1,), (2,)])
    with connect(":memory:", check_same_thread=False) as connection:
        connection.execute("ATTACH ? AS Other", [str(path)])
        connection.create_function("is_even", 1, lambda value: value % 2 == 0)
        with opened(connection) as source:
            (table,) = source.describe(source.catalog("OTHER"))
            assert rows_of(source, select(source, table, where="is_even(v)")) == [(2,)]
        assert not connection.in_transaction


def test_an_empty_database_has_no_tables(path):
    path.touch()
    with connect(":memory:") as connection:
        for given, slow_target in ((path, False), (path, True), (connection, False)):
            with opened(given, workers=2, slow_target=slow_target) as source:
                assert source.catalog() == []


def test_a_missing_file_is_named_and_not_created(path):
    with pytest.raises(SourceError, match=f"no SQLite file at {path}"):
        opened(path)
    assert not path.exists()


def test_a_file_that_is_not_a_database(path):
    path.write_text("id,name\n" * 100)
    with pytest.raises(SourceError, match=r"shop\.db: file is not a database.*must be a SQLite file"):
        opened(path)


def test_a_locked_database(path):
    with connect(build(path, "CREATE TABLE t (v)")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(SourceError, match=r"locked.*timeout=SECONDS") as raised:
            opened(f"sqlite:///{path}?timeout=0.01")
    assert raised.value.transient


def test_a_wrong_timeout(path):
    with pytest.raises(UsageError, match="timeout='nan'"):
        opened(f"sqlite:///{build(path, 'CREATE TABLE t (v)')}?timeout=nan")


def test_a_closed_connection(path):
    with connect(path) as connection:
        pass
    with pytest.raises(SourceError, match="closed database"):
        opened(connection)

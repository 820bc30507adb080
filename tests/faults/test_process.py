"""The command as a process: killed, stopped, out of disk, or with nowhere to print."""

import os
import resource
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tableferry import Cancel, TargetError
from tableferry.progress import STOPPED
from tableferry.support import work_folders
from tests.faults import steps
from tests.faults.trial import finish, some

pytestmark = pytest.mark.slow


def signalled(trial, name, step):
    return trial.start("--json", program=(steps.__file__, name, str(step)))


@pytest.mark.parametrize(
    ("target", "mode", "name"),
    [
        ("DuckDB", "merge", "SIGKILL"),
        ("DuckDB", "append", "SIGINT"),
        ("LocalParquet", "append", "SIGKILL"),
        ("LocalCsv", "replace", "SIGTERM"),
        ("PostgreSQL", "merge", "SIGKILL"),
        ("PostgreSQL", "replace", "SIGTERM"),
        ("Redshift", "append", "SIGKILL"),
    ],
)
def test_a_signal_at_any_step_leaves_a_whole_table(trial_of, target, mode, name):
    trial = trial_of(target, mode).loaded()

    for step in some(steps.of_a_run(trial), 1):
        trial.change()
        status, messages = finish(signalled(trial, name, step))
        if name == "SIGKILL":
            assert status == -signal.SIGKILL
        else:
            assert (status, "The run was stopped" in messages, trial.leftovers()) == (1, True, [])
        trial.check_recovery()


def test_a_signal_as_the_work_starts_cancels_it_and_waits(monkeypatch):
    cancel, begun, undone = Cancel(), threading.Event(), threading.Event()

    def work():
        begun.set()
        try:
            cancel.sleep(60)
        finally:
            undone.set()

    def start_and_be_interrupted(thread, start=threading.Thread.start):
        start(thread)
        begun.wait()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", start_and_be_interrupted)
        cancel.on_interrupt(work)

    assert cancel.requested and undone.is_set()


def test_a_signal_while_the_run_is_being_recorded_leaves_no_draft(trial_of):
    trial = trial_of("LocalCsv").loaded()
    last_step = max(steps.of_a_run(trial))
    trial.change()

    status, messages = finish(signalled(trial, "SIGTERM", last_step))

    assert (status, "Published 1 table" in messages, trial.leftovers()) == (1, True, [])
    trial.check_done()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("module", ["tableferry.errors", "msgspec", "click", "pyarrow"])
def test_a_signal_during_the_imports_is_one_line(trial_of, module, name):
    program = f"""
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, on: event == "import" and on[0] == {module!r} and os.kill(os.getpid(), signal.{name}))
runpy.run_module("tableferry")
"""
    status, messages = finish(trial_of("LocalParquet").start(program=("-c", program)))

    assert (status, messages.strip()) == (1, f"Error: {STOPPED}")


@pytest.mark.parametrize("module", ["_duckdb", "numpy.linalg._umath_linalg"])
def test_a_signal_while_a_compiled_module_loads_stops_the_run(trial_of, module):
    program = f"""
import _imp, os, runpy, signal, sys

def signal_at_the_first_call(frame, event, _):
    if event == "call":
        sys.setprofile(None)
        os.kill(os.getpid(), signal.SIGTERM)

def exec_dynamic(module, real=_imp.exec_dynamic):
    if module.__name__ == {module!r}:
        sys.setprofile(signal_at_the_first_call)
    return real(module)

_imp.exec_dynamic = exec_dynamic
runpy.run_module("tableferry")
"""
    status, messages = finish(trial_of("DuckDB").start(program=("-c", program)))

    assert (status, messages.strip()) == (1, f"Error: {STOPPED}")


def test_any_later_run_clears_what_a_killed_one_left_around_duckdb(trial_of):
    trial = trial_of("DuckDB", "merge", rows=30_000).loaded()
    spill = Path(trial.url + ".tmp")

    for step, remains in [("after COMMIT", ".wal"), ("before CREATE TEMPORARY", "tableferry-tmp-")]:
        finish(trial.start("--cursor=id", program=(steps.__file__, "SIGKILL", step)))  # a cursor needs scratch files
        assert remains in " ".join(path.name for path in [*spill.parent.iterdir(), *trial.temporary.iterdir()])
        # As DuckDB names them. Making it spill takes hundreds of megabytes.
        spill.mkdir()
        (spill / "duckdb_temp_0_0_owner").touch()
        trial.change()
        trial.copy()
        trial.check_done()
        trial.change()


@pytest.mark.parametrize("target", ["LocalParquet", "S3Parquet", "Redshift", "Snowflake"])
def test_another_run_spares_a_live_runs_staging(trial_of, monkeypatch, target):
    trial, seen = trial_of(target).loaded(), []
    method = {
        "Redshift": "redshift.session.RedshiftSession._copy",
        "Snowflake": "snowflake.session.SnowflakeSession._put",
    }
    place, _, name = f"tableferry.targets.{method.get(target, 'files.transaction.FileStage.publish')}".rpartition(".")
    owner = steps.resolve_name(place)
    real = getattr(owner, name)

    def after_another_run(*arguments):
        monkeypatch.setattr(owner, name, real)
        seen.append(trial.leftovers())
        trial.destination.copy(trial.source, tables={"t": "t_other"})
        seen.append(trial.leftovers())
        return real(*arguments)

    monkeypatch.setattr(owner, name, after_another_run)
    trial.copy()

    assert seen[0] == seen[1] != []
    trial.check_done()


@pytest.mark.parametrize("target", ["LocalParquet", "S3Parquet"])
def test_a_stray_file_among_the_staging_is_neither_loaded_nor_deleted(trial_of, target):
    trial = trial_of(target, "append").loaded()
    (part,) = trial.destination.parts(trial.table)
    trial.destination.put(".tableferry/stale.parquet", part)

    trial.copy()

    assert trial.check_whole()
    assert trial.destination.get(".tableferry/stale.parquet") == part


def with_room_for(size):
    """No file can grow past this, which fails a write as a full disk does."""
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.mark.parametrize(
    ("target", "mode", "is_first", "size"),
    [
        ("DuckDB", "replace", True, 5000),
        ("DuckDB", "replace", True, 50_000),
        ("DuckDB", "merge", False, 50_000),
        ("LocalParquet", "replace", False, 50_000),
        ("LocalCsv", "append", False, 50_000),
        ("PostgreSQL", "replace", False, 50_000),  # the source's private copy
    ],
)
def test_a_full_disk_is_explained_and_changes_nothing(trial_of, target, mode, is_first, size):
    trial = trial_of(target, mode, rows=8000)
    if not is_first:
        trial.loaded()

    status, messages = finish(trial.start(**with_room_for(size)))

    assert status == 1
    assert "free space" in messages or "room" in messages
    assert "Trying again" not in messages
    assert not trial.check_recovery()


def test_the_wait_for_a_locked_folder_ends(trial_of, monkeypatch):
    trial = trial_of("LocalParquet").loaded()
    monkeypatch.setattr(work_folders, "LOCK_WAIT_SECONDS", 0.05)

    with work_folders.locked(Path(trial.url)), pytest.raises(TargetError, match="locked"):
        trial.copy()

    assert not trial.check_recovery()


def test_output_that_nobody_reads_does_not_stop_a_copy(trial_of):
    trial = trial_of("LocalParquet")
    reader, writer = os.pipe()
    os.close(reader)

    assert finish(trial.start("--json", stdout=writer))[0] == 1
    trial.check_done()
    trial.change()
    assert trial.start(stderr=writer, stdout=subprocess.DEVNULL).wait(120) == 0
    trial.check_done()
    trial.change()
    assert trial.start(preexec_fn=lambda: os.closerange(1, 3)).wait(120) == 0
    trial.check_done()
    trial.url += "/t.csv"
    assert finish(trial.start("--json", stdout=writer))[0] == 2
    os.close(writer)


def test_an_unexpected_exception_is_one_line(trial_of):
    trial = trial_of("LocalParquet").loaded()
    broken = "from tableferry import cli; from tableferry.rows import totals\n"
    broken += "totals.Tally.add = lambda *_: 1 / 0; cli.main()"

    status, messages = finish(trial.start("--json", program=("-c", broken)))

    assert (status, messages.count("\n")) == (1, 1)
    assert "Unexpected ZeroDivisionError" in messages
    assert trial.leftovers() == []
    assert not trial.check_recovery()

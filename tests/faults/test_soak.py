"""Real faults at random moments. CI runs a few; `make soak` runs hundreds."""

import collections
import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from tableferry import TableferryError
from tests.faults.proxy import at_request
from tests.faults.trial import ANNOUNCED, SEED, SOAK_RUNS, finish

pytestmark = pytest.mark.slow

FAULTS = ("SIGKILL", "SIGKILL", "SIGTERM", "SIGINT", "cut")
LOADS = [
    (target, mode)
    for target in ("DuckDB", "LocalParquet", "PostgreSQL", "S3Parquet", "Redshift", "Snowflake")
    for mode in ("replace", "append", "merge")
    if mode != "merge" or "Parquet" not in target
]


def runs_of(load):
    return len(range(LOADS.index(load), SOAK_RUNS, len(LOADS))) if SOAK_RUNS else 2 * (load in LOADS[2:4])


def started(trial):
    process = trial.start(program=("-c", ANNOUNCED))
    process.stdout.readline()
    return process


def signal_after(trial, name, seconds):
    """Gives whether the run was still going, and for how long it had gone."""
    process, began = started(trial), time.monotonic()
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    lasted = time.monotonic() - began
    process.send_signal(signal.Signals[name])
    status, messages = finish(process)
    assert status in (0, -signal.SIGKILL) or (status, "The run was stopped" in messages) == (1, True), messages
    return status != 0, lasted


def cut_at(trial, proxy, number, on_reply):
    fault = proxy.arm(at_request(number), on_reply=on_reply)
    try:
        trial.copy()
    except TableferryError as error:
        pytest.fail(f"One cut connection, at request {number}, failed the run: {error}")
    proxy.reset()
    return fault.struck.is_set()


@pytest.mark.parametrize(("target", "mode"), [load for load in LOADS if runs_of(load)])
def test_after_any_fault_the_table_is_whole_and_the_next_run_needs_no_repair(
    trial_of, proxy_to, monkeypatch, record_property, target, mode
):
    draw, counts = random.Random(f"{SEED} {target} {mode}"), collections.Counter()
    trial = trial_of(target, mode, rows=5000 if target in ("DuckDB", "LocalParquet") else 300).loaded()
    proxy = None
    if "://" in trial.url:
        proxy = proxy_to(os.environ["AWS_ENDPOINT_URL"] if target == "S3Parquet" else trial.url)
        if target == "S3Parquet":
            monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        else:
            trial.url = proxy.url
    process, began = started(trial), time.monotonic()
    assert finish(process)[0] == 0
    seconds, requests = time.monotonic() - began, proxy and proxy.requests

    while counts["faults"] < runs_of((target, mode)):
        trial.change()
        fault, moment = draw.choice(FAULTS if proxy else FAULTS[:-1]), draw.random()
        print(f"{trial.run_id}: {fault} at {moment:.2f}")
        if fault == "cut":
            struck = cut_at(trial, proxy, int(moment * requests), on_reply=draw.random() < 0.5)
        else:
            # Drivers load first, so the later moments, when the target is being written, are drawn more often.
            struck, lasted = signal_after(trial, fault, seconds * moment**0.5)
            seconds = seconds * 1.03 if struck else lasted  # the machine's pace changes
        had_published = trial.check_recovery()
        counts.update({"faults": struck, fault: struck, "left the new table": struck and had_published})

    record_property("soak", dict(counts))

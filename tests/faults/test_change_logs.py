"""A run that reads a change log loses and doubles nothing, wherever it is killed or cut off from either end."""

import itertools
import math
from contextlib import suppress

import pytest

from tableferry import SourceError, TargetError
from tests.faults import steps
from tests.faults.proxy import at_request
from tests.faults.trial import SOAK_RUNS, some

pytestmark = pytest.mark.slow

SERVERS = ["PostgreSQL", "MariaDB"]
# CI takes each server to one target. A history shows what a mirror would not: a change that is applied twice.
PAIRS = list(zip(SERVERS, ["DuckDB", "PostgreSQL"], strict=True))
if SOAK_RUNS:
    PAIRS = list(itertools.product(SERVERS, ["DuckDB", "PostgreSQL", "Redshift", "Snowflake"]))
MODES = ["history", "mirror"] if SOAK_RUNS else ["history"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("server", "target"), PAIRS)
def test_a_kill_at_any_step_leaves_the_tables_and_the_position_together(trial_of, logged_source, server, target, mode):
    trial = trial_of(target, mode, logged=logged_source(server)).loaded()

    assert not trial.kill_at(steps.BEFORE_THE_COMMIT)
    assert trial.kill_at(steps.AFTER_THE_COMMIT)  # and so before the source hears of it
    if SOAK_RUNS and not trial.destination.is_slow:
        all_steps = steps.of_a_run(trial)
        trial.change()
        for step in some(all_steps, 1):
            print(step, all_steps[step])
            trial.kill_at(step)


@pytest.mark.parametrize("end", ["source", "target"])
@pytest.mark.parametrize("server", SERVERS)
def test_a_cut_connection_to_either_end_loses_nothing(trial_of, logged_source, proxy_to, server, end):
    trial = trial_of("PostgreSQL", "history", logged=logged_source(server))
    address, failure = {"source": ("source_url", SourceError), "target": ("url", TargetError)}[end]
    proxy = proxy_to(getattr(trial, address))
    setattr(trial, address, proxy.url)
    trial.loaded()
    proxy.requests = 0
    trial.copy()
    # The request, whether its reply is what is lost, and whether that end then stays out of reach.
    cuts = itertools.product(range(proxy.requests), (False, True), (False, True))

    for number, on_reply, stays_down in some(cuts, 3, seed=f"{server} {end}"):
        print(f"request {number}, {on_reply=}, {stays_down=}")
        trial.change()
        proxy.arm(at_request(number), on_reply=on_reply, times=math.inf if stays_down else 1)
        with suppress(*[failure] * stays_down):
            trial.copy()
        proxy.reset()
        assert trial.check_recovery() or stays_down


@pytest.mark.parametrize("server", SERVERS)
def test_a_first_run_that_is_cut_off_from_its_source_is_finished_by_the_next(trial_of, logged_source, proxy_to, server):
    source = logged_source(server)
    trial = trial_of("PostgreSQL", "mirror", logged=source)
    proxy = proxy_to(source.url)
    trial.source_url = proxy.url
    trial.copy()

    for number, on_reply in some(itertools.product(range(proxy.requests), (False, True)), 1, seed=server):
        print(f"request {number}, {on_reply=}")
        trial.start_afresh()
        proxy.arm(at_request(number), on_reply=on_reply, times=math.inf)
        with suppress(SourceError):
            trial.copy()
        proxy.reset()
        trial.change()
        trial.copy()
        trial.change()
        trial.check_recovery()

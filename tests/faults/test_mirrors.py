"""A mirror's or a history's tables and hashes change together or not at all, wherever a run is killed or cut off."""

import itertools
import math

import pytest

from tableferry import TargetError
from tests.faults import steps
from tests.faults.proxy import at_request
from tests.faults.trial import SOAK_RUNS, some

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("mode", ["mirror", "history"])
@pytest.mark.parametrize("target", ["DuckDB", "PostgreSQL", "Redshift", "Snowflake"])
def test_a_kill_at_any_step_leaves_all_tables_old_or_all_new(trial_of, target, mode):
    trial = trial_of(target, mode).loaded()

    # In CI, each mode takes one side of the commit.
    if SOAK_RUNS or mode == "mirror":
        assert not trial.kill_at(steps.BEFORE_THE_COMMIT)
    if SOAK_RUNS or mode == "history":
        assert trial.kill_at(steps.AFTER_THE_COMMIT)
    if SOAK_RUNS or not trial.destination.is_slow:
        all_steps = steps.of_a_run(trial)
        trial.check_done()
        trial.change()
        for step in some(all_steps, 1):
            print(step, all_steps[step])
            trial.kill_at(step)


@pytest.mark.parametrize("mode", ["mirror", "history"])
@pytest.mark.parametrize("target", ["PostgreSQL", "Redshift", "Snowflake"])
def test_a_cut_connection_leaves_all_tables_old_or_all_new(trial_of, proxy_to, target, mode):
    trial = trial_of(target, mode).loaded()
    proxy = proxy_to(trial.url)
    trial.url = f"{proxy.url}&retry_max_attempts=1" if target == "Snowflake" else proxy.url
    trial.copy()
    trial.check_done()
    # The request, whether its reply is what is lost, and whether the target then stays out of reach.
    cuts = itertools.product(range(proxy.requests), (False, True), (False, True))

    for number, on_reply, stays_down in some(cuts, 1 if trial.destination.is_slow else 4, seed=mode):
        print(f"request {number}, {on_reply=}, {stays_down=}")
        trial.change()
        proxy.arm(at_request(number), on_reply=on_reply, times=math.inf if stays_down else 1)
        try:
            trial.copy()
        except TargetError:
            assert stays_down
        proxy.reset()
        assert trial.check_recovery() or stays_down

"""A failure at each step of a run in turn."""

import pytest

from tableferry import TableferryError, TargetError
from tests.faults import steps
from tests.faults.trial import some

pytestmark = pytest.mark.slow

COMMITS = ("after COMMIT", "after put_if", "after _exchange")
LOADS = [
    ("DuckDB", "merge"),
    ("LocalParquet", "append"),
    ("PostgreSQL", "append"),
    ("Redshift", "append"),
    ("S3Parquet", "append"),
    ("Snowflake", "append"),
]


def each_step(trial, transient):
    """A run for each step, which fails in that run alone. Gives each run's error, if it had one."""
    all_steps = steps.of_a_run(trial)
    trial.change()
    commit = max(number for number, what in all_steps.items() if what in COMMITS)
    for wanted in {*some(all_steps, 2 if "://" in trial.url else 5), commit}:
        struck, error = [], None

        def fail(number, description, wanted=wanted, struck=struck):
            if number == wanted:
                struck.append(description)
                raise TargetError(f"Failed {description}.", transient=transient)

        with pytest.MonkeyPatch.context() as patch:
            steps.intercept(trial.url, fail, patch.setattr)
            try:
                trial.copy()
            except TableferryError as failure:
                error = failure
        assert struck
        yield error
        trial.change()


@pytest.mark.parametrize(("target", "mode"), LOADS)
def test_a_lasting_failure_leaves_a_whole_table_and_the_next_run_needs_no_repair(trial_of, target, mode):
    trial, outcomes = trial_of(target, mode).loaded(), set()

    for error in each_step(trial, transient=False):
        had_published = trial.check_recovery()
        assert had_published or "Failed" in str(error)
        outcomes.add(had_published)

    assert outcomes == {False, True}


@pytest.mark.parametrize(("target", "mode"), LOADS)
def test_a_passing_failure_is_tried_again_and_each_row_lands_once(trial_of, target, mode):
    trial = trial_of(target, mode).loaded()

    for error in each_step(trial, transient=True):
        assert error is None
        assert trial.check_recovery()

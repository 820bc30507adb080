"""The scale-out example on two Celery workers, one of which dies. Only `make test-celery` runs this."""

import pytest

import tableferry
from tests import services
from tests.airflow import samples
from tests.airflow.cluster import EXAMPLES, Cluster
from tests.airflow.samples import run
from tests.services.server import HOST

TABLES, EVENTS = 8, 300_000
WORKERS = ("first", "second")


@pytest.mark.timeout(900)
def test_every_row_arrives_once_though_a_worker_is_killed(tmp_path):
    airflow = Cluster(tmp_path, [dag for dag in EXAMPLES if dag.stem == "scale_out"], samples.make_shop(TABLES, EVENTS))
    airflow.configure(
        CORE__EXECUTOR="CeleryExecutor",
        CELERY__BROKER_URL=f"redis://{HOST}:{services.running('redis').port}/0",
        CELERY__RESULT_BACKEND=f"db+{airflow.database_url}",
        OPERATORS__DEFAULT_QUEUE=f"queue_{airflow.port}",
        SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT="40",
    )
    # A first load makes the table of records. While that is locked, tasks stop with their rows sent but uncommitted.
    tableferry.copy(samples.make_users(tmp_path / "users.db"), samples.url("postgres"), schema="shop")
    waiting = "SELECT COUNT(*) FROM pg_locks WHERE NOT granted AND relation = 'shop._tableferry_loads'::regclass"
    with airflow, samples.connect("postgres") as blocker:
        for name in WORKERS:
            airflow.launch(name, "celery", "worker", "-c", 2, "-H", name, "--pid", f"{name}.pid", "--skip-serve-logs")
        with blocker.transaction():
            blocker.execute("LOCK shop._tableferry_loads IN EXCLUSIVE MODE")
            airflow.trigger("scale_out")
            airflow.wait_until(lambda: run("postgres", waiting) == [(4,)], "a table and three pieces to be under way")
            ((pid,),) = airflow.query(
                "SELECT pid FROM task_instance WHERE task_id = 'small.copy' AND state = 'running'"
            )
            (victim,) = [name for name in WORKERS if pid in [process.pid for process in airflow.family(name)]]
            airflow.kill(victim)
        tasks = airflow.finished("scale_out")

    assert sorted(task.task_id for task in tasks if task.try_number > 1) == ["events.stage", "small.copy"]
    totals = "SELECT COUNT(*), COUNT(DISTINCT id), SUM(id) FROM shop.{}"
    assert run("postgres", totals.format("events")) == [(EVENTS, EVENTS, EVENTS * (EVENTS + 1) // 2)]
    assert run("postgres", "SELECT COUNT(*) FROM shop.events WHERE kind <> MD5(CAST(id AS TEXT))") == [(0,)]
    for number in range(TABLES):
        assert run("postgres", totals.format(f"dim_{number}")) == [(100, 100, 5050)]
    assert run("postgres", "SELECT * FROM shop.orders ORDER BY id") == samples.ORDERS
    assert not run("postgres", "SELECT 1 FROM pg_tables WHERE schemaname = 'shop' AND tablename LIKE '%piece%'")

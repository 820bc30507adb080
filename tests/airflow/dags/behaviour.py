"""DAGs for what only a running Airflow does: retries, time limits, skipped tasks and asset schedules."""

import os
from datetime import datetime, timedelta
from pathlib import Path

from airflow.providers.common.compat.sdk import DAG, Asset, task

from tableferry.airflow.operators import TransferOperator, transfer_split_table

START = datetime(2025, 1, 1)
FOLDER = Path(os.environ["AIRFLOW_HOME"]) / "out"


class FailsOnce(TransferOperator):
    def execute(self, context):
        result = super().execute(context)
        if context["ti"].try_number == 1:
            raise RuntimeError("The rows are published, but the task fails.")
        return result


with DAG("retried_append", schedule=None, start_date=START, params={"youngest": 30}):
    FailsOnce(
        task_id="append",
        source_conn_id="sqlite_conn",
        target=str(FOLDER),
        tables=["users"],
        where="CAST(age AS INTEGER) >= {{ params.youngest }}",
        mode="append",
        retries=1,
        retry_delay=timedelta(seconds=1),
    )

with DAG("timed_out", schedule=None, start_date=START):
    TransferOperator(
        task_id="sleep",
        source_conn_id="postgres_conn",
        target=str(FOLDER),
        query="SELECT CAST(pg_sleep(600) AS TEXT) AS slept",
        name="never",
        execution_timeout=timedelta(seconds=10),
    )

with DAG("not_cut", schedule=None, start_date=START):
    transfer_split_table(
        source_conn_id="sqlite_conn", target=f"{FOLDER}.duckdb", tables="users", mode="merge", cursor="id", pieces=1
    )

with DAG("after_users", schedule=[Asset("snowflake://standin/LANDING_DEV/RECIPE/USERS")], start_date=START):
    task(lambda: None, task_id="react")()

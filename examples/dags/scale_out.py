"""A database spread over Airflow's workers: a task for each small table, and several for the large one."""

from datetime import datetime, timedelta

from airflow.providers.common.compat.sdk import DAG

from tableferry.airflow.operators import VerifyOperator, transfer_split_table, transfer_tables

ENDS = {"source_conn_id": "mysql_conn", "target_conn_id": "postgres_conn", "schema": "shop"}

with DAG(
    "scale_out",
    schedule=None,
    start_date=datetime(2025, 1, 1),
    default_args={"retries": 2, "retry_delay": timedelta(seconds=5)},
):
    # The limits spare the source: each task opens connections of its own.
    small = transfer_tables("small", exclude=["events"], mode="replace", max_active_tis_per_dag=1, **ENDS)
    large = transfer_split_table(
        "events", tables=["events"], pieces=3, mode="merge", cursor="updated_at", max_active_tis_per_dag=3, **ENDS
    )
    [small, large] >> VerifyOperator(task_id="verify", **ENDS)

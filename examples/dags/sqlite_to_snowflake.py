"""SQLite to Snowflake: one task copies `users` and compares every cell before the table shows."""

from datetime import datetime, timedelta

from airflow.providers.common.compat.sdk import DAG

from tableferry.airflow.operators import TransferOperator

with DAG(
    "sqlite_to_snowflake",
    schedule="@daily",  # or "@once", "@hourly", or a cron line such as "30 6 * * 1-5"
    start_date=datetime(2025, 1, 1),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
):
    TransferOperator(
        task_id="copy_users",
        source_conn_id="sqlite_conn",
        target_conn_id="snowflake_conn",
        tables=["users"],
        types={"age": "integer"},  # SQLite has it as text
        mode="replace",
        verify=True,
    )

"""MySQL through S3 to Redshift, as written for the stock operators but for the imports, and as one task."""

from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from tableferry.airflow.operators import S3ToRedshiftOperator, SqlToS3Operator, TransferOperator

BUCKET = "tableferry"

with DAG("mysql_to_redshift", schedule=None, start_date=datetime(2025, 1, 1)):
    export = SqlToS3Operator(
        task_id="mysql_to_s3",
        sql_conn_id="mysql_conn",
        aws_conn_id="aws_conn",
        query="SELECT * FROM orders",
        s3_bucket=BUCKET,
        s3_key="exports/orders.csv",
        replace=True,
    )
    load = S3ToRedshiftOperator(
        task_id="s3_to_redshift",
        redshift_conn_id="redshift_conn",
        aws_conn_id="aws_conn",
        s3_bucket=BUCKET,
        s3_key="exports/orders.csv",
        schema="PUBLIC",
        table="orders",
        copy_options=["csv"],
    )
    export >> load

# This one also creates the table, checks it before it shows, and on later runs sends only what has changed.
with DAG("mysql_to_redshift_one_task", schedule=None, start_date=datetime(2025, 1, 1)):
    TransferOperator(
        task_id="copy_orders",
        source_conn_id="mysql_conn",
        target_conn_id="redshift_conn",
        aws_conn_id="aws_conn",
        stage=f"s3://{BUCKET}/stage",
        tables=["orders"],
        schema="shop",
        mode="merge",
        cursor="updated_at",
    )

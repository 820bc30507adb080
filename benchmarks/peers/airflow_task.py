"""One SqlToS3Operator task, stock or ours. Usage: airflow_task.py MYSQL_URL S3_URL TABLE MODULE [--format csv]

Leaves the task's own time, without Airflow's start-up, in the file `seconds`.
"""

import argparse
import importlib
import os
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for name in ("source", "target", "table", "module"):
    parser.add_argument(name)
parser.add_argument("--format", default="parquet")
given = parser.parse_args()

os.environ["AIRFLOW_CONN_SOURCE"] = given.source
os.environ["AIRFLOW_CONN_LAKE"] = "aws://"
os.environ["AIRFLOW_HOME"] = str(Path("airflow").absolute())

bucket, _, prefix = given.target.removeprefix("s3://").partition("/")
task = importlib.import_module(given.module).SqlToS3Operator(
    task_id="export",
    sql_conn_id="source",
    aws_conn_id="lake",
    query=f"SELECT * FROM {given.table}",
    s3_bucket=bucket,
    s3_key=f"{prefix}{given.table}/rows.{given.format}",
    file_format=given.format,
    replace=True,
)
start = time.perf_counter()
task.execute({})
Path("seconds").write_text(str(time.perf_counter() - start))

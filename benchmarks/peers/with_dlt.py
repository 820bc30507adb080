"""dlt, set up for speed: Arrow batches from ConnectorX, and Parquet with ADBC into PostgreSQL."""

import argparse
import os

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

import dlt
from dlt.sources.sql_database import sql_database

parser = argparse.ArgumentParser()
parser.add_argument("source")
parser.add_argument("target", help="a DuckDB file or a postgresql:// URL")
parser.add_argument("--reader", default="connectorx", help="or pyarrow, where that is faster or ConnectorX fails")
parser.add_argument("--cursor", help="merge the rows past this column's last value")
given = parser.parse_args()

tables = sql_database(
    given.source.replace("mysql://", "mysql+pymysql://", 1),
    backend=given.reader,
    backend_kwargs={"conn": given.source, "return_type": "arrow_stream"} if given.reader == "connectorx" else None,
    chunk_size=100_000,
)
if given.cursor:
    for table in tables.resources.values():
        table.apply_hints(incremental=dlt.sources.incremental(given.cursor))

if given.target.startswith("postgresql://"):
    destination, file_format = dlt.destinations.postgres(given.target), "parquet"
else:
    destination, file_format = dlt.destinations.duckdb(given.target), None

# The working folder lasts as long as the target does, so a cursor run need not fetch its state again.
pipeline = dlt.pipeline("bench", pipelines_dir="state", destination=destination, dataset_name="landed")
pipeline.run(tables, write_disposition="merge" if given.cursor else "replace", loader_file_format=file_format)

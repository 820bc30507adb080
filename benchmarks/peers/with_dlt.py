"""dlt, set up for speed: Arrow batches from ConnectorX, and Parquet with ADBC into PostgreSQL."""

import argparse
import os

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
# One table after another. In turns, which is the default, it holds a connection for each of 200 tables.
os.environ["EXTRACT__NEXT_ITEM_MODE"] = "fifo"

import dlt
from dlt.sources.sql_database import sql_database

parser = argparse.ArgumentParser()
parser.add_argument("source")
parser.add_argument("target", help="a DuckDB file or a postgresql:// URL")
parser.add_argument("--cursor", help="merge the rows past this column's last value")
given = parser.parse_args()
to_postgres = given.target.startswith("postgresql://")

tables = sql_database(
    given.source.replace("mysql://", "mysql+pymysql://", 1),
    backend="connectorx",
    backend_kwargs={"conn": given.source, "return_type": "arrow_stream"},
    chunk_size=100_000,
    # ConnectorX reads SQLite's decimals as floats, which ADBC cannot load into the declared type.
    reflection_level="minimal" if to_postgres and given.source.startswith("sqlite") else "full",
)
if given.cursor:
    for table in tables.resources.values():
        table.apply_hints(incremental=dlt.sources.incremental(given.cursor))

if to_postgres:
    destination, file_format = dlt.destinations.postgres(given.target), "parquet"
else:
    destination, file_format = dlt.destinations.duckdb(given.target), None

# The working folder lasts as long as the target does, so a cursor run need not fetch its state again.
pipeline = dlt.pipeline("bench", pipelines_dir="state", destination=destination, dataset_name="landed")
pipeline.run(tables, write_disposition="merge" if given.cursor else "replace", loader_file_format=file_format)

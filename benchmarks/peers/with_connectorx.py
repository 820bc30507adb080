"""The fastest script that one would write by hand: ConnectorX into pyarrow's writers. No snapshot, no checks."""

import argparse
import os

import connectorx
import pyarrow.fs

parser = argparse.ArgumentParser()
parser.add_argument("source")
parser.add_argument("target", help="a folder or an s3:// URL")
parser.add_argument("name")
parser.add_argument("--query")
parser.add_argument("--format", default="parquet")
parser.add_argument("--split-on", help="an integer column; one partition of it is read on each core")
given = parser.parse_args()

if given.format == "csv":
    from pyarrow.csv import CSVWriter as Writer
else:
    from pyarrow.parquet import ParquetWriter as Writer

folder = f"{given.target.removeprefix('s3://').rstrip('/')}/{given.name}"
if given.target.startswith("s3://"):
    store = pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL"), region=os.environ.get("AWS_DEFAULT_REGION")
    )
else:
    store = pyarrow.fs.LocalFileSystem()
    store.create_dir(folder)

split = {"partition_on": given.split_on, "partition_num": len(os.sched_getaffinity(0))} if given.split_on else {}
query = given.query or f"SELECT * FROM {given.name}"
batches = connectorx.read_sql(given.source, query, return_type="arrow_stream", batch_size=100_000, **split)
with store.open_output_stream(f"{folder}/rows.{given.format}") as file, Writer(file, batches.schema) as writer:
    for batch in batches:
        writer.write_batch(batch)

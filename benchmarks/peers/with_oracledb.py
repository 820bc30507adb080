"""Oracle's own Arrow fetch, straight into a Parquet file. Usage: with_oracledb.py URL FOLDER TABLE"""

import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import oracledb
import pyarrow
from pyarrow.parquet import ParquetWriter

url, table = urlsplit(sys.argv[1]), sys.argv[3]
folder = Path(sys.argv[2], table)
folder.mkdir(parents=True)
login = {"user": unquote(url.username), "password": unquote(url.password)}
with oracledb.connect(host=url.hostname, port=url.port or 1521, service_name=url.path[1:], **login) as connection:
    batches = map(pyarrow.table, connection.fetch_df_batches(f"SELECT * FROM {table}", size=10_000))
    first = next(batches)
    with ParquetWriter(folder / "rows.parquet", first.schema) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)

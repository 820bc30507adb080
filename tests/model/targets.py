"""The target's table `t`: how it is read with the plain drivers, and what its users do to it."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from tests.model.values import plain_row
from tests.sources.database import unique
from tests.targets.registry import DESTINATIONS

OWN_ID = 900  # of the row in a table that the user made


@dataclass(frozen=True)
class Contents:
    columns: dict[str, str] = field(default_factory=dict)  # each one's type; none if there is no table
    rows: list[dict] = field(default_factory=list)


def _contents(columns, rows):
    return Contents(columns, sorted((plain_row(columns, row) for row in rows), key=lambda row: (row["id"], repr(row))))


class Target:
    holds_files = False
    rolls_back_new_columns = True

    def __init__(self):
        self.edits = 0
        self.maker = None  # "user" or "tableferry"

    def close(self):
        pass

    def note_load(self, replaces):
        if replaces or not self.maker:
            self.maker = "tableferry"

    def edit(self, id):
        """Change a cell that is neither the key nor the cursor."""
        self._touch(self._edit, id)

    def delete(self, id):
        self._touch(self._delete, id)

    def truncate(self):
        self._touch(self._truncate)

    def drop(self):
        self._touch(self._drop)
        self.maker = None

    def recreate(self):
        """With the same columns, and one row of the user's own."""
        if self._touch(self._recreate):
            self.maker = "user"

    def _touch(self, action, *arguments):
        if self.maker:
            action(*arguments)
            self.edits += 1
        return bool(self.maker)


class Database(Target):
    schema: str

    def execute(self, *statements):
        with self.connect() as connection:
            for statement in statements:
                connection.execute(statement.format(t=f"{self.schema}.t", schema=self.schema))

    def read(self):
        with self.connect() as connection:
            listing = connection.execute(
                f"""SELECT column_name, lower(data_type) FROM information_schema.columns
                    WHERE table_schema = '{self.schema}' AND table_name = 't' ORDER BY ordinal_position"""
            )
            columns = dict(listing.fetchall())
            return _contents(
                columns, connection.execute(f"SELECT * FROM {self.schema}.t").fetchall() if columns else []
            )

    def _edit(self, id):
        amounts = [f"{name} = '-1'" for name in ("price", "cost") if name in self.read().columns]
        self.execute(f"UPDATE {{t}} SET {', '.join(amounts)} WHERE id = {id}")

    def _delete(self, id):
        self.execute(f"DELETE FROM {{t}} WHERE id = {id}")

    def _truncate(self):
        self.execute("TRUNCATE {t}")

    def _drop(self):
        self.execute("DROP TABLE {t}")

    def _recreate(self):
        self.execute(
            "CREATE TABLE {schema}.pattern AS SELECT * FROM {t} LIMIT 0",
            "DROP TABLE {t}",
            "CREATE TABLE {t} AS SELECT * FROM {schema}.pattern",
            "DROP TABLE {schema}.pattern",
            f"INSERT INTO {{t}} (id) VALUES ({OWN_ID})",
        )


class DuckDB(Database):
    schema = "main"

    def __init__(self, request, folder):
        super().__init__()
        self.url = str(folder / "target.duckdb")
        self.options = {}
        self._engine = duckdb.connect(config={"threads": 1})  # starting one costs more than all else that is done here

    def close(self):
        self._engine.close()

    @contextmanager
    def connect(self):
        self._engine.execute(f"ATTACH '{self.url}' AS target; USE target")
        try:
            yield self._engine
        finally:
            self._engine.execute("USE memory; DETACH target")


class PostgreSQL(Database):
    def __init__(self, request, folder):
        super().__init__()
        self.url = request.getfixturevalue("postgres_url")
        self.schema = unique("model")
        self.options = {"schema": self.schema}
        self._connection = psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def close(self):
        self.execute("DROP SCHEMA IF EXISTS {schema} CASCADE")
        self._connection.close()

    @contextmanager
    def connect(self):
        yield self._connection


class Warehouse(Database):
    rolls_back_new_columns = False
    catalog: str  # of columns

    def __init__(self, request, folder):
        super().__init__()
        self._destination = destination = DESTINATIONS[type(self).__name__](request, folder)
        self.url, self.options, self.schema = destination.url, destination.options, destination.schema

    def close(self):
        self._destination.drop()

    def execute(self, *statements):
        self._destination.execute(*(each.format(t=f"{self.schema}.t", schema=self.schema) for each in statements))

    def read(self):
        listing = self._destination.execute(
            f"""SELECT lower(column_name), lower(data_type) FROM {self.catalog}
                WHERE table_schema = '{self.schema}' AND lower(table_name) = 't' ORDER BY ordinal_position"""
        )
        return _contents(dict(listing), self._destination.execute(f"SELECT * FROM {self.schema}.t") if listing else [])

    def edit(self, id):
        """Left out: a mirror only counts a warehouse's rows, and so does not promise to repair an update."""


class Redshift(Warehouse):
    catalog = "svv_columns"


class Snowflake(Warehouse):
    catalog = "information_schema.columns"


class Parquet(Target):
    """The table is what a glob of its folder holds."""

    holds_files = True

    def __init__(self, request, folder):
        super().__init__()
        self.url = f"{folder / 'out'}/"
        self.options = {}
        self._folder = folder / "out" / "t"
        self.damage = None  # what the user has done to parts that tableferry wrote

    def note_load(self, replaces):
        super().note_load(replaces)
        self.damage = None

    def _parts(self):
        return {path: pq.read_table(path) for path in sorted(self._folder.glob("*.parquet"))}

    def read(self):
        if not (parts := self._parts()):
            return Contents()
        table = pa.concat_tables(parts.values())
        columns = {column.name: str(column.type) for column in table.schema}
        return _contents(columns, [row.values() for row in table.to_pylist()])

    def _rewrite(self, change):
        for path, part in self._parts().items():
            if (rows := change(part.to_pylist())) != part.to_pylist():
                columns = [pa.array([row[name] for row in rows], part[name].type) for name in part.column_names]
                pq.write_table(pa.table(columns, schema=part.schema), path)
                self.damage = "written over"

    def _edit(self, id):
        blank = dict.fromkeys(self.read().columns.keys() & {"price", "cost"})
        self._rewrite(lambda rows: [row | blank if row["id"] == id else row for row in rows])

    def _delete(self, id):
        self._rewrite(lambda rows: [row for row in rows if row["id"] != id])

    def _truncate(self):
        for path in self._parts():
            path.unlink()
        self.damage = "deleted"
        if self.maker == "user":
            self.maker = self.damage = None

    def _drop(self):
        shutil.rmtree(self._folder)
        self.damage = None

    def _recreate(self):
        self._drop()
        self._folder.mkdir()
        pq.write_table(pa.table({"id": [OWN_ID]}), self._folder / "mine.parquet")


TARGETS = {each.__name__: each for each in (DuckDB, PostgreSQL, Parquet)}
# They are slow, so they play only a few scripts, of mirrors and histories.
WAREHOUSES = {each.__name__: each for each in (Redshift, Snowflake)}

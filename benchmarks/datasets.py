"""Builds a shape once as Parquet, which is the truth that results are held to, and loads it into the sources."""

import hashlib
import sys
import tempfile
from dataclasses import dataclass

import duckdb

from benchmarks.databases import SOURCES
from benchmarks.environment import BENCH, peer_programs
from benchmarks.shapes import FULL_SCALE, SHAPES
from tests.services.server import locked, run


@dataclass(frozen=True)
class Dataset:
    shape: str
    scale: float

    @property
    def name(self):
        return f"bench_{self.shape}_{self.scale:g}".replace(".", "_")

    @property
    def tables(self):
        return SHAPES[self.shape]

    @property
    def folder(self):
        return BENCH / "data" / self.name

    def parquet(self, table):
        return self.folder / f"{table.name}.parquet"

    def database(self, source):
        """The dataset in that source, built unless it is there already."""
        database = SOURCES[source](self.name)
        with locked(self.name):
            self._once("parquet", self._generate, present=True)
            self._once(source, lambda: self._load(database), present=database.exists())
        return database

    def _once(self, step, build, present):
        """A marker names the definition that a finished step was built from, so an edited shape is built again."""
        marker = self.folder / f"{step}.done"
        definition = hashlib.sha256(repr(self.tables).encode()).hexdigest()
        if present and marker.exists() and marker.read_text() == definition:
            return
        print(f"Building {self.name}: {step}", file=sys.stderr)
        self.folder.mkdir(parents=True, exist_ok=True)
        marker.unlink(missing_ok=True)
        build()
        marker.write_text(definition)

    def _generate(self):
        with duckdb.connect() as duck, tempfile.TemporaryDirectory(dir=BENCH) as scratch:
            for table in self.tables:
                if table.rows is None:
                    options = ["--scale-factor", self.scale, "--tables=lineitem", "--output-dir", scratch]
                    run(peer_programs() / "tpchgen-cli", "parquet", *options)
                    origin = duck.read_parquet(f"{scratch}/lineitem.parquet")
                else:
                    rows = max(10, round(table.rows * self.scale / FULL_SCALE))
                    origin = duck.sql(f"FROM range(1, {rows + 1}) AS numbers(i)")
                origin.select(table.select).write_parquet(str(self.parquet(table)))

    def _load(self, database):
        database.drop()
        database.create()
        for table in self.tables:
            database.load(table, self.parquet(table))

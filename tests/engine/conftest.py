import sqlite3
from contextlib import closing

import duckdb
import pytest

import tableferry


class Shop:
    """A SQLite source and a DuckDB target, each reached through its own driver."""

    def __init__(self, folder):
        self.folder = folder
        self.source = folder / "shop.db"
        self.target = folder / "shop.duckdb"

    def change(self, script):
        with closing(sqlite3.connect(self.source)) as connection:
            connection.executescript(script)

    def source_rows(self, query):
        with closing(sqlite3.connect(self.source)) as connection:
            return connection.execute(query).fetchall()

    def rows(self, query):
        with duckdb.connect(self.target) as connection:
            return connection.execute(query).fetchall()

    def copy(self, **options):
        return tableferry.copy(self.source, self.target, **options)

    def plan(self, **options):
        return tableferry.plan(self.source, self.target, **options)

    def verify(self, **options):
        return tableferry.verify(self.source, self.target, **options)


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    shop.change("""
        CREATE TABLE orders (id INTEGER PRIMARY KEY, region TEXT, total NUMERIC(10,2), updated_at DATETIME);
        INSERT INTO orders VALUES (1, 'eu', 1.5, '2024-01-01 09:00:00'), (2, 'eu', 2.5, '2024-01-01 09:01:00'),
            (3, 'us', NULL, '2024-01-01 09:02:00'), (4, 'us', 4, '2024-01-01 09:03:00');
    """)
    return shop

"""Whatever happens to the source between runs, and whichever runs crash, the next one makes the target equal."""

import contextlib
import random
import sqlite3

import pytest

import tableferry
from tests.targets.conformance.support import for_each, needs, stepping_in

ROUNDS = 6


class Writer:
    """Changes the table as applications do. Its clock ticks slowly, so that ties are common."""

    def __init__(self, shop, seed):
        self.shop = shop
        self.random = random.Random(seed)
        self.columns = {"a": "integer", "b": "text", "stamp": "integer", "item": "text"}
        self.clock = 100
        self.stamps_used = {}
        shop.run("CREATE TABLE t (a INTEGER NOT NULL, b TEXT, stamp INTEGER, item TEXT, UNIQUE (a, b))")

    def change(self):
        action = self.random.choices([self.write, self.delete, self.add_column, self.drop_column], [24, 6, 1, 1])[0]
        action()

    def key(self):
        return self.random.randrange(4), self.random.choice(["NULL", "''", "'x'", "'x '"])

    def write(self):
        self.clock += self.random.random() < 0.3
        a, b = self.key()
        stamp = self.random.choice([self.clock, self.clock, self.clock - self.random.randrange(50), "NULL"])
        # A row that changes but keeps a cursor value it had before is beyond any cursor.
        if stamp not in (used := self.stamps_used.setdefault((a, b), set())):
            used.add(stamp)
            values = ", ".join(f"'{self.random.random()}'" for _ in list(self.columns)[3:])
            self.shop.run(
                f"DELETE FROM t WHERE a = {a} AND b IS {b}; INSERT INTO t VALUES ({a}, {b}, {stamp}, {values})"
            )

    def delete(self):
        self.shop.run("DELETE FROM t WHERE a = {} AND b IS {}".format(*self.key()))

    def add_column(self):
        name = f"c{self.random.getrandbits(32)}"
        self.shop.run(f"ALTER TABLE t ADD COLUMN {name} TEXT NOT NULL DEFAULT 'filled'")
        self.columns[name] = "text"

    def drop_column(self):
        if len(self.columns) > 4:
            self.shop.run(f"ALTER TABLE t DROP COLUMN {self.columns.popitem()[0]}")

    def rows(self):
        with contextlib.closing(sqlite3.connect(self.shop.path)) as connection:
            return connection.execute("SELECT * FROM t ORDER BY a, b").fetchall()


def crash():
    raise tableferry.TargetError("The target went away.")


@needs("sql")
@for_each(lambda destination: range(1 if destination.is_slow else 5))
def test_the_target_follows_the_source(shop, monkeypatch, case):
    writer = Writer(shop, case)
    options = {"mode": "merge", "key": "a,b", "cursor": "stamp", "deletes": "delete", "allow_empty_source": True}
    for round_number in range(ROUNDS):
        for _ in range(8):
            writer.change()
        if round_number % 3 == 1:
            writer.shop.run("UPDATE t SET stamp = 1000 + stamp WHERE rowid = (SELECT max(rowid) FROM t WHERE stamp)")
            moment = writer.random.choice(["before_load", "before_commit"])
            with stepping_in(monkeypatch, shop.destination, **{moment: crash}), pytest.raises(tableferry.TargetError):
                shop.copy(**options)
        else:
            shop.copy(**options)
            assert shop.landed(writer.columns) == writer.rows()

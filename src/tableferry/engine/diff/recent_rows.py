"""The rows near a cursor's position, or all of them, hashed on both sides so that they can be compared whole."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.connect.scratch import comparable, comparable_schema
from tableferry.engine.diff.cursor_position import Position
from tableferry.engine.diff.fingerprint import hashable
from tableferry.engine.diff.hashes import cell_hash, row_hash
from tableferry.engine.diff.sides import IS_MARKED, Sides
from tableferry.model.schema import arrow_schema
from tableferry.support.streams import merged

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches


class RecentRows:
    """`load` makes the scratch tables `recent_source` and `recent_target`, which hold no value but the cursor's.

    identity   a hash of what makes a row the same row: its key, and in an append its cursor value too
    cursor     as `comparable` makes it
    is_past    whether the cursor value is past the stored position
    whole      in a merge, a hash of all the row's cells
    h0, h1…    in an append, a hash of each of `cells`, or NULL for a NULL
    """

    def __init__(self, sides: Sides, position: Position) -> None:
        route = sides.route
        assert route.cursor is not None
        self._sides = sides
        self._position = position
        self._last_seen = route.cursor_state.last_seen
        self._stored_position = position.parse(self._last_seen.position) if self._last_seen else None
        self._cursor = route.cursor.target
        self._merges = route.mode.upserts
        self._pair = sides.key_and_cursor
        self._identity = sides.key if self._merges else self._pair
        # An append's older rows are not rewritten when a mask changes.
        self.cells = [
            mapping.target
            for mapping in route.mappings
            if mapping.source
            and mapping.target not in (*self._pair, *route.write_plan.added)
            and (self._merges or not mapping.mask)
        ]
        self.least: pa.Array | None = None  # None: they hold every row

    def load(self, least: pa.Array | None, *, whole_target: bool = False) -> None:
        sides, columns = self._sides, [*self._pair, *self.cells]
        self.least = least
        self._load("recent_source", self._watched(merged(sides.source_rows(columns, sides.selection_since(least)))))
        if least is None and not whole_target and not sides.scratch.count("recent_source WHERE cursor IS NULL"):
            # A target's long history need not be read when the source keeps only its latest rows.
            (least,) = next(sides.scratch.read("SELECT min(cursor) FROM recent_source", [self._cursor])).columns
            if least.null_count:
                sides.scratch.rows("CREATE OR REPLACE TABLE recent_target AS FROM recent_source")
                return
            least = self._position.lookback_from(self._position.text_of(least))
        self._load("recent_target", _unmarked(sides.target_rows(columns, least)))

    def identities(self, batch: pa.RecordBatch, cells: Sequence[int] = ()) -> pa.Array:
        """Each row's `identity`, or its hash together with some of the cells, as `with_cells` gives that."""
        rows = self._hashable(batch, cells)
        hashes = [self._cell_hash(rows.schema, index) for index in cells]
        return self._sides.scratch.evaluate(with_cells(self.identity_hash(), hashes), rows)

    def identity_hash(self) -> str:
        """SQL for the `identity`, from the key and cursor as c0, c1…"""
        return row_hash(comparable_schema(self._identity))

    def _watched(self, batches: Batches) -> Batches:
        with closing(batches):
            for batch in batches:
                self._position.advance(batch.column(self._cursor.name))
                yield batch

    def _load(self, table: str, batches: Batches) -> None:
        cells = range(len(self.cells))

        def recent() -> Batches:
            with closing(batches):
                for batch in batches:
                    if self.least is not None:
                        batch = batch.filter(pc.greater_equal(batch.column(self._cursor.name), self.least[0]))
                    yield self._hashable(batch, cells)

        columns = {column.name: column for column in (*self._pair, *self.cells)}
        schema = self._hashable(pa.RecordBatch.from_pylist([], arrow_schema(columns.values())), cells).schema
        if self._merges:
            hashes = [f"{row_hash(field for field in schema if field.name != 'is_past')} AS whole"]
        else:
            hashes = [f"{self._cell_hash(schema, index)} AS h{index}" for index in cells]
        selected = [f"{self.identity_hash()} AS identity", f"c{len(self._pair) - 1} AS cursor", "is_past", *hashes]
        statement = f"CREATE OR REPLACE TABLE {table} AS SELECT {', '.join(selected)} FROM incoming"
        self._sides.scratch.run_raw(statement, {"incoming": (schema, [recent()])})

    def _hashable(self, batch: pa.RecordBatch, cells: Sequence[int]) -> pa.RecordBatch:
        cursor = batch.column(self._cursor.name)
        if self._stored_position is not None:
            is_past = pc.greater(cursor, self._stored_position[0])
        else:  # either the last run found the source empty, or nothing is known of it
            is_past = pc.and_(cursor.is_valid(), self._last_seen is not None)
        pair = comparable(batch, self._pair)
        columns = {name: pair[name] for name in pair.schema.names}
        columns |= {f"v{i}": hashable(batch[self.cells[i].name], self.cells[i].type) for i in cells}
        return pa.record_batch(columns | {"is_past": pc.fill_null(is_past, False)})

    @staticmethod
    def _cell_hash(schema: pa.Schema, index: int) -> str:
        return f"CASE WHEN v{index} IS NOT NULL THEN {cell_hash(f'v{index}', schema.field(f'v{index}').type)} END"


def with_cells(identity: str, cell_hashes: Sequence[str]) -> str:
    return f"hash({identity}, {', '.join(cell_hashes)})" if cell_hashes else identity


def _unmarked(batches: Batches) -> Batches:
    with closing(batches):
        for batch in batches:
            yield batch.filter(pc.invert(batch[IS_MARKED]))

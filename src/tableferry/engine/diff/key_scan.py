"""The scan of every key and cursor value on both sides, which finds late commits and deleted rows."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.connect.scratch import listed, same
from tableferry.engine.diff.cursor_position import Position
from tableferry.engine.diff.sides import IS_MARKED, Sides
from tableferry.engine.diff.target_filter import TargetFilter
from tableferry.errors import Refused
from tableferry.model.schema import BOOLEAN, Column

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches


class KeyScan:
    """`run` makes the scratch table `differing`: the key and cursor as c0, c1…, `in_source` and `in_target`.

    Those two count the side's rows, or are NULL. A merge matches rows by their key, an append by key and cursor.
    """

    def __init__(self, sides: Sides, position: Position | None) -> None:
        self._sides = sides
        self._position = position
        self.source_is_empty = True
        # As after a restore: the source may then give those cursor values out again.
        self.target_is_past_position = False

    def run(self) -> None:
        sides, columns = self._sides, self._sides.key_and_cursor
        merges, keys, width = sides.route.mode.upserts, len(sides.key), len(columns)
        matched_on = keys if merges else width
        ours = "SELECT *, 1 AS n FROM source_keys"
        theirs = f"SELECT {listed(width)}, c{width} AS is_marked, 1 AS n FROM target_keys"
        if not sides.route.key_is_unique:
            newest = f", max(c{keys}) AS c{keys}" if matched_on < width else ""
            identity, count = listed(matched_on), "1" if merges else "count(*)"
            ours = f"SELECT {identity}{newest}, {count} AS n FROM source_keys GROUP BY {identity}"
            theirs = f"""SELECT {identity}{newest}, count(*) AS n, bool_and(c{width}) AS is_marked
                         FROM target_keys GROUP BY {identity}"""
        # A merge sends a key that the target has twice, so that neither row is left stale unnoticed.
        counts_differ = "s.n <> t.n" if merges else "s.n > t.n"
        either = ", ".join(f"CASE WHEN s.n IS NULL THEN t.c{i} ELSE s.c{i} END AS c{i}" for i in range(width))
        # A marked row has to be sent again if it comes back.
        sides.scratch.run(
            f"""CREATE OR REPLACE TABLE differing AS
                SELECT {either}, s.n AS in_source, CASE WHEN NOT is_marked THEN t.n END AS in_target, is_marked
                FROM ({ours}) s {"FULL" if merges else "LEFT"} JOIN ({theirs}) t ON {same(matched_on, "s", "t")}
                WHERE s.n IS NULL OR t.n IS NULL OR {counts_differ} OR is_marked OR NOT ({same(width, "s", "t")})""",
            source_keys=(columns, [self._watched(stream) for stream in sides.source_rows(columns)]),
            target_keys=([*columns, Column(IS_MARKED, BOOLEAN)], [self._watched_target(sides.target_rows(columns))]),
        )

    def find_deleted(self) -> int | None:
        """Make the table `gone`, of the keys that a merge deletes, marks or counts. None if they cannot be counted."""
        route, scratch = self._sides.route, self._sides.scratch
        deletes = route.write_plan.mode.deletes
        scratch.rows(
            f"""CREATE TABLE gone AS SELECT DISTINCT {listed(len(self._sides.key))} FROM differing
                WHERE in_source IS NULL {"" if deletes == "delete" else "AND NOT is_marked"}"""
        )
        if route.chosen.request.where and not route.owns_table and scratch.count("gone"):
            try:
                self._keep_gone_inside_filter()
            except Refused:
                if deletes != "keep":
                    raise
                return None
        gone = scratch.count("gone")
        may_empty = route.chosen.request.allow_empty_source or route.owns_table
        if gone and self.source_is_empty and deletes == "delete" and not may_empty:
            under_filter = " under this --where" if route.chosen.request.where else ""
            raise Refused(
                f"Table {route.chosen.label!r} is empty in the source{under_filter}, so --deletes delete would remove "
                f"all {gone:,} rows. If that is right, add --allow-empty-source."
            )
        return gone

    def deleted_keys(self) -> Batches:
        return self._sides.scratch.read("FROM gone", self._sides.key)

    def _watched_target(self, stream: Batches) -> Batches:
        route = self._sides.route
        last_seen = route.cursor_state.last_seen
        stored = self._position.parse(last_seen.position) if self._position and last_seen else None
        with closing(stream):
            for batch in stream:
                if route.cursor and last_seen and route.mode.only_inserts:
                    values = batch.column(route.cursor.target.name)
                    is_past = values.is_valid() if stored is None else pc.greater(values, stored[0])
                    self.target_is_past_position |= bool(is_past.true_count)
                yield batch

    def _watched(self, stream: Batches) -> Batches:
        cursor = self._sides.route.cursor
        with closing(stream):
            for batch in stream:
                if batch.num_rows:
                    self.source_is_empty = False
                if cursor and self._position:
                    self._position.advance(batch.column(cursor.target.name))
                yield batch

    def _keep_gone_inside_filter(self) -> None:
        """The target's other rows are not this job's. The proofs read the source, so a mere count goes without."""
        sides = self._sides
        where = TargetFilter(sides)
        only_counts = not sides.route.write_plan.mode.applies_deletes
        if not only_counts:
            where.test_on_selected_rows()
        self._narrow_gone(where, where.may_hold)
        if not sides.scratch.count("gone") or (only_counts and where.is_decided):
            return
        if not only_counts:
            where.test_on_other_rows()
        self._narrow_gone(where, where.holds)

    def _narrow_gone(self, where: TargetFilter, test: Callable[[pa.RecordBatch], pa.Array]) -> None:
        """`test` gives NULL for a row that it cannot judge."""
        sides, keys = self._sides, len(self._sides.key)
        verdict = Column("\0verdict", BOOLEAN)

        def judged() -> Batches:
            with closing(sides.target_rows([*sides.key, *where.columns])) as batches:
                for batch in batches:
                    verdicts = test(batch)
                    yield batch.append_column(verdict.name, verdicts).filter(pc.fill_null(verdicts, True))

        sides.scratch.run(
            f"""CREATE OR REPLACE TABLE inside AS
                SELECT DISTINCT j.* FROM judged j SEMI JOIN gone g ON {same(keys, "g", "j")}""",
            judged=([*sides.key, verdict], [judged()]),
        )
        if sides.scratch.count(f"inside WHERE c{keys} IS NULL"):
            raise where.undecided()
        sides.scratch.rows(f"CREATE OR REPLACE TABLE gone AS SELECT {listed(keys)} FROM inside")

"""Which rows a merge or a cursor run has to send, and which the source no longer has.

Rows past the stored position are new. Of those before it, or with no cursor value, some may have committed after the
last run looked, so the (key, cursor) pairs of both sides are compared. Rows at the position itself may have changed
within the same tick, and are compared whole. Those at an earlier moment's position may have too, and count as late.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.convert import convert
from tableferry.engine.filtered import TargetFilter
from tableferry.engine.position import Position
from tableferry.engine.route import ORDERED, Route
from tableferry.engine.scratch import Scratch, comparable, listed, same
from tableferry.engine.shape import Shaper
from tableferry.errors import CheckFailed, Misfit, Refused
from tableferry.schema import TEXT, TIMESTAMPS, Column, Kind
from tableferry.sources.base import Selection, Since
from tableferry.targets.base import DELETED_AT, Target

if TYPE_CHECKING:
    from tableferry.batches import Batches


# A late (key, cursor) lets every row through that has it, so that a repeated key is noticed.
_ANY_NUMBER = 2**62


class Increment:
    """Creating one makes the comparisons. Then read `selection`, and pass each batch through `changed`."""

    def __init__(self, route: Route, shaper: Shaper, target: Target, scratch: Scratch) -> None:
        self._route = route
        self._shaper = shaper
        self._target = target
        self._scratch = scratch
        self._stored = {column.name: column for column in route.landing.stored.columns or ()}
        self._merges = route.mode == "merge"
        self._key = [way.target for way in route.key]
        self._cursor = route.cursor.target if route.cursor else None
        self._pair = [*self._key, *([self._cursor] if self._cursor else [])]
        self._position = Position(self._cursor.type, route.position).value if self._cursor else None
        self._late_count = 0
        self._tied: Sequence[Column] = ()
        self._source_rows = 0
        self.gone: int | None = None
        self.notes: list[str] = []

        pick = route.chosen.pick
        for column in self._pair:
            if column.name not in self._stored:
                raise Refused(f"The target's {route.landing.name!r} has no column {column.name!r}. Use --full-refresh.")
        # With no position a merge can send everything, but an append must still leave out what the table has.
        self._filters = self._position is not None or (not self._merges and bool(self._key))
        seeks_late = self._filters and (not pick.trust_cursor or self._position is None)
        counts_gone = self._merges and (not pick.trust_cursor or route.landing.deletes != "keep")
        if seeks_late or counts_gone:
            self._compare_pairs()
        if seeks_late:
            self._save_late()
        if counts_gone:
            self._save_gone()
        # An append's comparison has covered the rows at the position. A merge sends them all if a key may repeat.
        self._ties_are_late = seeks_late and not self._merges
        if self._position is not None and not self._ties_are_late and (route.key_is_unique or not self._merges):
            self._save_tied()
        self.selection = replace(route.selection, since=self._since())

    def changed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._filters:
            last = self._route.landing.stored.last
            if self._cursor and not self._merges and last and last.recipe == self._route.recipe:
                # No key, and only NULL cursor values so far: those rows have been appended.
                return batch.filter(batch.column(self._cursor.name).is_valid())
            return batch
        if self._position is None:
            return self._late(batch)
        assert self._cursor is not None
        values, position = batch.column(self._cursor.name), self._position[0]
        is_newer = pc.fill_null(pc.greater(values, position), False)
        if is_newer.true_count == batch.num_rows:
            return batch
        is_tied = pc.and_(pc.fill_null(pc.equal(values, position), False), not self._ties_are_late)
        parts = [batch.filter(is_newer)]
        if is_tied.true_count:
            tied = batch.filter(is_tied)
            parts.append(
                tied.filter(pc.invert(self._scratch.take_from_bag("tied", tied, self._tied))) if self._tied else tied
            )
        if self._late_count:
            parts.append(self._late(batch.filter(pc.invert(pc.or_(is_newer, is_tied)))))
        return pa.concat_batches(parts)

    def confirm(self) -> None:
        """After the read: every late row has to have come."""
        if self._late_count and (missing := self._scratch.count(f"late WHERE remaining = {_ANY_NUMBER}")):
            raise CheckFailed(
                f"Table {self._route.chosen.label!r}: {missing:,} changed rows were not there when they were read, so "
                "the source did not give one snapshot. Nothing was published; run again.",
                transient=True,
            )

    def gone_keys(self) -> Batches:
        return self._scratch.read(f"SELECT {listed(len(self._key))} FROM gone", self._key)

    def _live_rows(self, columns: Sequence[Column], since: tuple[Column, str] | None = None) -> Batches:
        """The target's rows, but for those marked as deleted, which have to be sent again if they come back."""
        marker = self._stored.get(self._target.column_name(DELETED_AT))
        if not (self._route.landing.deletes == "mark" or any(way.is_marker for way in self._route.ways)):
            marker = None  # the source is a copy itself, and its marks are values like any other
        wanted = {column.name: column for column in (*columns, *([marker] if marker else []))}
        with closing(self._target.read(self._route.landing.name, list(wanted.values()), since)) as batches:
            for batch in batches:
                yield batch.filter(batch.column(marker.name).is_null()) if marker else batch

    def _source_pairs(self, selection: Selection) -> list[Batches]:
        def counted(stream: Batches) -> Batches:
            with closing(stream):
                for batch in stream:
                    self._source_rows += batch.num_rows  # only ever compared with zero
                    yield batch

        ways = [way for way in self._route.ways if way.target in self._pair]
        return [counted(stream) for stream in self._shaper.streams(selection, ways)]

    def _compare_pairs(self) -> None:
        """Make `differing`: the pairs that one side lacks, with how many rows each side has."""
        keys, width = len(self._key), len(self._pair)
        joined_on = keys if self._merges else width
        ours, theirs = "SELECT *, 1 AS n FROM source_pairs", "SELECT *, 1 AS n FROM target_pairs"
        if not self._route.key_is_unique:
            newest = f", max(c{keys}) AS c{keys}" if joined_on < width else ""
            count = "1" if self._merges else "count(*)"
            ours, theirs = (
                f"SELECT {listed(joined_on)}{newest}, {count} AS n FROM {side} GROUP BY {listed(joined_on)}"
                for side in ("source_pairs", "target_pairs")
            )
        columns = ", ".join(f"CASE WHEN s.n IS NULL THEN t.c{i} ELSE s.c{i} END AS c{i}" for i in range(width))
        inputs = {
            "source_pairs": (self._pair, self._source_pairs(self._route.selection)),
            "target_pairs": (self._pair, [self._live_rows(self._pair)]),
        }
        in_doubt = ""
        if self._route.earlier_positions:
            in_doubt = f"OR s.c{keys} IN (FROM earlier)"
            inputs["earlier"] = (self._pair[keys:], [self._earlier_positions()])
        self._scratch.run(
            f"""CREATE TABLE differing AS SELECT {columns}, s.n AS in_source, t.n AS in_target
                FROM ({ours}) s {"FULL" if self._merges else "LEFT"} JOIN ({theirs}) t ON {same(joined_on, "s", "t")}
                WHERE s.n IS NULL OR t.n IS NULL OR s.n > t.n OR NOT ({same(width, "s", "t")}) {in_doubt}""",
            **inputs,
        )

    def _earlier_positions(self) -> Batches:
        assert self._cursor is not None
        texts = pa.array(self._route.earlier_positions, pa.string())
        yield pa.record_batch([convert(texts, TEXT, self._cursor.type)], [self._cursor.name])

    def _save_late(self) -> None:
        cursor, condition, bound = f"c{len(self._key)}", "in_source IS NOT NULL", []
        if self._position is not None:
            assert self._cursor is not None
            bound = comparable(pa.record_batch([self._position], [self._cursor.name]), [self._cursor])[0].to_pylist()
            # NaN sorts last in DuckDB, but is not past any position.
            is_nan = f" OR isnan({cursor})" if isinstance(bound[0], float) else ""
            condition += f" AND ({cursor} {'<' if self._merges else '<='} ? OR {cursor} IS NULL{is_nan})"
        if not self._merges and self._scratch.rows(
            f"FROM differing WHERE {condition} AND in_target > 0 LIMIT 1", bound
        ):
            raise Refused(
                f"Table {self._route.chosen.label!r} has a new row with the same key and cursor value as one that was "
                "copied, and nothing says which it is. Choose a --key that is unique."
            )
        self._scratch.rows(
            f"""CREATE TABLE late AS SELECT DISTINCT {listed(len(self._pair))}, {_ANY_NUMBER} AS remaining
                FROM differing WHERE {condition}""",
            bound,
        )
        self._late_count = self._scratch.count("late")

    def _save_gone(self) -> None:
        route, scratch, keys = self._route, self._scratch, len(self._key)
        source_is_empty = not self._source_rows
        scratch.rows(f"CREATE TABLE gone AS SELECT DISTINCT {listed(keys)} FROM differing WHERE in_source IS NULL")
        if route.chosen.pick.where and not route.owns_table and scratch.count("gone"):
            try:
                self._keep_gone_in_filter(TargetFilter(route, scratch))
            except Refused:
                if route.landing.deletes != "keep":
                    raise
                self.notes.append("Deleted rows were not counted: the filter cannot be applied to the target's rows.")
                return
            if scratch.count("gone"):  # a row that has only left the filter is not deleted
                scratch.run(
                    f"CREATE OR REPLACE TABLE gone AS FROM gone g ANTI JOIN whole w ON {same(keys, 'g', 'w')}",
                    whole=(self._pair, self._source_pairs(replace(route.selection, where=None))),
                )
        self.gone = scratch.count("gone")
        if self.gone and route.landing.deletes == "keep":
            self.notes.append(f"The target keeps {self.gone:,} rows that the source no longer has. See --deletes.")
        if (
            self.gone
            and source_is_empty
            and route.landing.deletes == "delete"
            and not route.chosen.pick.allow_empty_source
        ):
            raise Refused(
                f"Table {route.chosen.label!r} is empty in the source, so --deletes delete would remove all "
                f"{self.gone:,} rows. If that is right, add --allow-empty-source."
            )

    def _keep_gone_in_filter(self, where: TargetFilter) -> None:
        def inside() -> Batches:
            with closing(self._live_rows([*self._key, *where.columns])) as batches:
                for batch in batches:
                    yield batch.filter(where.holds(batch))

        unmatched = self._scratch.count("gone")
        self._scratch.run(
            f"CREATE OR REPLACE TABLE gone AS FROM gone g SEMI JOIN inside i ON {same(len(self._key), 'g', 'i')}",
            inside=(self._key, [inside()]),
        )
        if self._route.landing.deletes != "keep" and self._scratch.count("gone") < unmatched:
            where.require_same_meaning(self._shaper)

    def _save_tied(self) -> None:
        assert self._cursor is not None and self._position is not None and self._route.position is not None
        cursor, position = self._cursor, self._position[0]
        columns = [way.target for way in self._route.ways if way.source and way.target.name in self._stored]
        if not self._merges:
            # JSON and unusual types may read back in another spelling, which would append their rows twice.
            plain = [column for column in columns if column.type.kind is not Kind.JSON and not column.guarded]
            columns = self._key if self._route.key_is_unique else plain or [cursor]
        since = (cursor, self._route.position) if cursor.type.kind in ORDERED else None

        def at_position() -> Iterator[pa.RecordBatch]:
            with closing(self._live_rows([*columns, cursor], since)) as batches:
                for batch in batches:
                    yield batch.filter(pc.equal(batch.column(cursor.name), position))

        self._scratch.run(
            "CREATE TABLE tied AS SELECT *, count(*) AS remaining FROM stored GROUP BY ALL",
            stored=(columns, [at_position()]),
        )
        self._tied = columns

    def _late(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not (self._late_count and batch.num_rows):
            return batch.slice(0, 0)
        return batch.filter(self._scratch.take_from_bag("late", batch, self._pair))

    def _since(self) -> Since | None:
        """As little as the source can be asked for. Text is never ordered there: collations differ."""
        way = self._route.cursor
        if self._position is None or way is None or way.source is None:
            return None
        if not {way.source.type.kind, way.target.type.kind} <= ORDERED:
            return None
        floor, nulls = self._position, False
        if self._late_count:
            cursor = f"c{len(self._key)}"
            nulls = bool(self._scratch.count(f"late WHERE {cursor} IS NULL"))
            (oldest,) = self._scratch.read(f"SELECT min({cursor}) FROM late", [way.target])
            floor = floor if oldest[0].null_count else oldest[0]
        try:
            floor = convert(floor, way.target.type, way.source.type)
            if way.source.type.kind in TIMESTAMPS:  # Python's times end at microseconds
                floor = pc.floor_temporal(floor, unit="microsecond").cast(pa.timestamp("us", floor.type.tz))
            return Since(way.source.name, floor[0].as_py(), nulls) if _is_finite(floor) else None
        except (Misfit, OverflowError, ValueError):
            return None


def _is_finite(value: pa.Array) -> bool:
    return not pa.types.is_floating(value.type) or math.isfinite(value[0].as_py())

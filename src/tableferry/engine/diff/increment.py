"""Which rows a merge or a cursor run has to send, and which the source no longer has.

The position alone would lose rows. So the key scan finds every row whose cursor value the target lacks, however late it
committed, and the rows near the position are compared whole, since they can change and keep their cursor value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from tableferry.engine.diff.cursor_position import Position, extreme
from tableferry.engine.diff.hashes import HashBag
from tableferry.engine.diff.key_scan import KeyScan
from tableferry.engine.diff.recent_rows import RecentRows, with_cells
from tableferry.engine.diff.reused_ids import find_reused, require_same_units
from tableferry.engine.diff.sides import Sides
from tableferry.errors import CheckFailed, Refused
from tableferry.results import counted
from tableferry.sources.base import Selection

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

# With more than this share of a table to send, several connections read it all sooner than one reads by the cursor.
_SHARE_WORTH_A_FULL_READ = 0.25


@dataclass
class Increment:
    """Read `selection`, pass each batch through `changed`, and then `confirm`."""

    label: str
    selection: Selection | None  # None: there is nothing to send
    wanted: HashBag | None = None  # None: every row is
    is_wanted: Callable[[pa.RecordBatch], pa.Array] | None = None
    gone: int | None = None
    source_is_empty: bool = False  # as far as is known
    deleted_keys: Callable[[], Batches] | None = None
    notes: list[str] = field(default_factory=list)

    def changed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch if self.is_wanted is None else batch.filter(self.is_wanted(batch))

    def confirm(self) -> None:
        if self.wanted is not None and (missing := self.wanted.never_found):
            raise CheckFailed(
                f"Table {self.label!r}: {missing:,} changed rows had vanished when they were read, so the source "
                "did not give one snapshot. Nothing was published; run again.",
                transient=True,
            )


def find_increment(sides: Sides, position: Position | None) -> Increment:
    """Compares both sides, and on the way advances `position` over the source's rows."""
    route, request, write_plan = sides.route, sides.route.chosen.request, sides.route.write_plan
    for column in sides.key_and_cursor:
        if column in write_plan.added:
            raise Refused(f"The target's {write_plan.name!r} has no column {column.name!r}. Use --full-refresh.")
    bookmark, merges = route.cursor_state.bookmark, route.mode.upserts
    scan = None
    # A backfill with no cursor sends all its rows, and has nothing to say of the others.
    has_nothing_to_find = request.backfill and position is None
    # A position is not trusted at a new address: that may be a replica that lags, or another database altogether.
    trusts_position = request.trust_cursor and bookmark is not None and not route.cursor_state.has_moved
    if sides.key and not has_nothing_to_find and (not trusts_position or write_plan.mode.applies_deletes):
        scan = KeyScan(sides, position)
        scan.run()
    # A merge has to fill a new column in every row. With no key and no position, nothing can be matched.
    sends_all = merges and any(mapping.source and mapping.target in write_plan.added for mapping in route.mappings)
    if position is None or sends_all or not (sides.key or bookmark):
        increment = Increment(route.chosen.label, route.selection)
    else:
        increment = _CursorRun(sides, position, scan).increment()
    if scan is not None and merges:
        increment.gone, increment.deleted_keys = scan.find_deleted(), scan.deleted_keys
        increment.source_is_empty = scan.source_is_empty
        if increment.gone is None:
            increment.notes.append("Deleted rows were not counted: the filter cannot be applied to the target's rows.")
    return increment


class _CursorRun:
    """Fills the scratch table `wanted`: the `hash` by which a row to send is known, its `cursor`, and a count `n`."""

    def __init__(self, sides: Sides, position: Position, scan: KeyScan | None) -> None:
        self._sides = sides
        self._route = sides.route
        self._scratch = sides.scratch
        self._position = position
        self._scan = scan
        self._state = sides.route.cursor_state
        self._recent = RecentRows(sides, position)
        self._notes: list[str] = []

    def increment(self) -> Increment:
        route, recent = self._route, self._recent
        # An append knows a row by its key and cursor value, so that it seldom needs more than the scan.
        may_reuse_ids = route.cursor_is_counter or self._state.is_redefined or self._went_back()
        needs_rows = route.mode.upserts or self._scan is None or self._scan.target_is_past_position or may_reuse_ids
        selects, cells = [], []
        if needs_rows or self._state.has_moved:
            self._load_recent_rows()
            if route.mode.upserts:
                if recent.least is not None and self._all_recent_rows_differ():
                    recent.load(None)
                selects.append(self._changed_rows())
            else:
                self._require_same_database()
                self._find_reused()
                cells = [] if self._sides.key else self._steady_cells()
                selects.append(self._missing_rows() if self._sides.key else self._surplus_rows(cells))
        if self._scan is not None:
            selects.append(self._late_rows())
        self._scratch.rows(f"CREATE TABLE wanted AS {' UNION ALL '.join(selects)}")
        count = self._scratch.count("wanted")
        if not count:
            return Increment(route.chosen.label, None, notes=self._notes)
        bag = HashBag(self._scratch, "SELECT hash, max(n) AS n FROM wanted GROUP BY hash")
        # Every row with a wanted key goes through, so that a repeated key is noticed.
        look_up = bag.contains if self._sides.key else bag.take
        selection = self._selection(count)
        return Increment(
            route.chosen.label, selection, bag, lambda rows: look_up(recent.identities(rows, cells)), notes=self._notes
        )

    def _load_recent_rows(self) -> None:
        self._recent.load(self._lookback())
        if self._scan is not None or self._recent.least is None:
            return
        # A trusted position does not hold once the source has gone backwards, or the target has been emptied.
        if self._went_back() or self._lost_its_newest_rows() or not self._scratch.count("recent_target"):
            if self._sides.key:
                self._scan = KeyScan(self._sides, self._position)
                self._scan.run()
            self._recent.load(self._lookback() if self._sides.key else None)

    def _lookback(self) -> pa.Array | None:
        bookmark = self._state.bookmark
        if bookmark is None or self._state.has_moved or self._state.is_reusing_ids:
            return None
        may_differ_anywhere = self._state.is_redefined or self._route.write_plan.widened or not bookmark.options
        if may_differ_anywhere and self._route.mode.upserts:
            return None
        # The scan shows where the source is now, which after a restore is before where it was.
        settled = [bookmark.settled, *([self._position.settled_text] if self._scan else [])]
        starts = [self._position.lookback_from(text) for text in settled]
        return None if any(start is None for start in starts) else extreme(pa.concat_arrays(starts), "min")

    def _went_back(self) -> bool:
        last_seen = self._state.last_seen
        return last_seen is not None and self._position.is_before(last_seen.position, last_seen.settled)

    def _all_recent_rows_differ(self) -> bool:
        """Under unchanged cursor values. Then the change may reach further back, as when ids were given out again."""
        pairs = "recent_source s JOIN recent_target t USING (identity, cursor)"
        if not self._route.key_is_unique or self._scratch.count(f"{pairs} WHERE s.whole = t.whole"):
            return False
        return bool(self._scratch.count(pairs))

    def _lost_its_newest_rows(self) -> bool:
        """A restored source may be past the position again, but the rows that were at the position are not."""
        rows = "(FROM recent_target WHERE NOT is_past QUALIFY cursor = max(cursor) OVER ())"
        return self._route.mode.upserts and bool(
            self._scratch.count(f"{rows} ANTI JOIN recent_source USING (identity)")
        )

    def _changed_rows(self) -> str:
        rows = "FROM recent_source"
        if not self._route.key_is_unique:
            rows += " QUALIFY cursor IS NOT DISTINCT FROM max(cursor) OVER (PARTITION BY identity)"
        return f"SELECT identity AS hash, cursor, 1 AS n FROM ({rows}) ANTI JOIN recent_target USING (whole)"

    def _late_rows(self) -> str:
        if self._route.mode.only_inserts and self._scratch.count("differing WHERE in_target > 0"):
            raise self._ambiguous_row()
        return f"""SELECT {self._recent.identity_hash()} AS hash, c{len(self._sides.key)} AS cursor, 1 AS n
                   FROM differing WHERE in_source IS NOT NULL"""

    def _require_same_database(self) -> None:
        """An append would take the rows of a second database of the same name for updates, and leave them out."""
        if not self._state.has_moved:
            return
        whole = with_cells("identity", [f"h{index}" for index in self._steady_cells()])
        pairs = "recent_source SEMI JOIN recent_target USING (identity)"
        equal = f"(SELECT {whole} FROM recent_source INTERSECT SELECT {whole} FROM recent_target)"
        if self._scratch.count(pairs) and not self._scratch.count(equal):
            source = self._route.source
            raise Refused(
                f"Table {self._route.chosen.label!r}: the source {source.label!r} is at a new address, "
                f"{source.address}, where no row equals one that was copied. If that is another database, give it "
                "its own name= and its own table. Otherwise start over with --full-refresh."
            )

    def _find_reused(self) -> None:
        if self._state.is_redefined:
            require_same_units(self._sides, self._recent)
        reused = find_reused(self._sides, self._recent, self._went_back())
        if self._route.cursor_is_counter:
            last_seen = self._state.last_seen
            # SQLite gives out the id of a deleted newest row all the time, and no other can be on its way then.
            is_found = reused > (1 if self._route.table.reuses_keys else 0)
            self._position.note_reuse(is_found, last_seen.reused_at if last_seen else None)
        if reused:
            self._notes.append(
                f"The source has gone backwards, and has given {counted(reused, 'new row')} the key and cursor value "
                "of an old one. The target has both."
            )

    def _missing_rows(self) -> str:
        counts = f"({_counted('recent_source', 'identity')}) s JOIN ({_counted('recent_target', 'identity')}) t"
        if not self._route.key_is_unique and self._scratch.count(f"{counts} USING (hash) WHERE s.n > t.n"):
            raise self._ambiguous_row()
        return """SELECT identity AS hash, cursor, 1 AS n FROM recent_source ANTI JOIN recent_target USING (identity)
                  UNION ALL SELECT identity, cursor, 1 FROM reused"""

    def _surplus_rows(self, cells: list[int]) -> str:
        """With no key, a row is known by all its cells. If a cursor value has no more rows than it had, none is new."""
        whole = with_cells("identity", [f"h{index}" for index in cells])
        grown = f"""SELECT hash FROM ({_counted("recent_source", "identity")}) s
                    LEFT JOIN ({_counted("recent_target", "identity")}) t USING (hash) WHERE s.n > coalesce(t.n, 0)"""
        rows = f"(FROM recent_source WHERE is_past OR identity IN ({grown} UNION ALL SELECT identity FROM reused))"
        return f"""SELECT hash, s.cursor, s.n - coalesce(t.n, 0) AS n FROM ({_counted(rows, whole)}) s
                   LEFT JOIN ({_counted("recent_target", whole)}) t USING (hash) WHERE s.n > coalesce(t.n, 0)"""

    def _steady_cells(self) -> list[int]:
        """Without those that the target's older rows lack, as the column was added later."""
        cells = range(len(self._recent.cells))
        nulls = ", ".join(["count(*)", *(f"count(*) - count(h{index})" for index in cells)])
        ((_, *theirs),) = self._scratch.rows(
            f"SELECT {nulls} FROM recent_target SEMI JOIN recent_source USING (identity)"
        )
        ((_, *ours),) = self._scratch.rows(
            f"SELECT {nulls} FROM recent_source SEMI JOIN recent_target USING (identity)"
        )
        return [index for index in cells if theirs[index] <= ours[index]]

    def _selection(self, count: int) -> Selection:
        route = self._route
        assert route.cursor is not None
        if route.table.estimated_rows and count > route.table.estimated_rows * _SHARE_WORTH_A_FULL_READ:
            return route.selection
        (oldest,) = self._scratch.read("SELECT min(cursor) FROM wanted", [route.cursor.target])
        return self._sides.selection_since(oldest[0], nulls=bool(self._scratch.count("wanted WHERE cursor IS NULL")))

    def _ambiguous_row(self) -> Refused:
        return Refused(
            f"Table {self._route.chosen.label!r} has a new row with the same key and cursor value as one that was "
            "copied, so the two cannot be told apart. Choose a --key that is unique."
        )


def _counted(rows: str, expression: str) -> str:
    return f"SELECT {expression} AS hash, any_value(cursor) AS cursor, count(*) AS n FROM {rows} GROUP BY 1"

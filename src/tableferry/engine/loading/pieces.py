"""A very large load in pieces that outlive a failure, and that other processes can stage.

Each piece is a chunk of the source, loaded and checked into a table of its own beside the real one. Once all are there,
one transaction publishes them. If they were read at different moments, they are first joined in one more table, which
an ordinary merge brings up to the present snapshot.
"""

from __future__ import annotations

import logging
import math
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec import structs

from tableferry.engine.context import Context
from tableferry.engine.diff.cursor_position import Position
from tableferry.engine.loading.table import TableLoad, approval, new_position, record_of
from tableferry.engine.planning.bookmarks import CursorState, stored_bookmarks
from tableferry.engine.planning.table_route import TableRoute
from tableferry.errors import CheckFailed, TargetError
from tableferry.model.modes import Merge, Replace
from tableferry.model.records import PIECE_PREFIX, Layout, Load, digest, piece_prefix
from tableferry.results import TableReport
from tableferry.targets.base import Target, TargetTable, WritePlan

log = logging.getLogger(__name__)

# Staging in pieces writes each row twice, which only a load of this many values is long enough to be worth.
VALUES_WORTH_RESUMING = 100_000_000
VALUES_A_PIECE = 25_000_000
MOST_PIECES = 64
# The pieces of a load that nobody has gone on with for this long are dropped by the next load in pieces.
ABANDONED_AFTER = timedelta(days=7)


def can_catch_up(route: TableRoute) -> bool:
    """Whether pieces from different moments can be made into one moment's table."""
    return route.mode.upserts and route.cursor is not None


def is_long_first_load(route: TableRoute) -> bool:
    return route.starts_empty and route.table.estimated_values >= VALUES_WORTH_RESUMING


def can_resume(route: TableRoute, is_alone: bool, target: Target) -> bool:
    return is_alone and can_catch_up(route) and target.capabilities.has_side_tables


def why_not_resumable(route: TableRoute, is_alone: bool, target: Target) -> str:
    if not target.capabilities.has_side_tables:
        return "Only a database can hold the pieces of a load, so if this one fails it starts again."
    if not is_alone:
        return "It is published together with other tables, so if this load fails it starts again."
    if can_catch_up(route):
        return "The source cannot split it, so if this load fails it starts again."
    return (
        "If this load fails it starts again: rows from a new snapshot would not be consistent with those already read. "
        "A mirror or a merge with a cursor resumes where it stopped."
    )


def plan_layout(route: TableRoute, context: Context, count: int | None = None) -> Layout | None:
    """None if the source cannot split the table."""
    if route.table.query is not None:  # whether it can be split may change from one snapshot to the next
        return None
    count = min(count or math.ceil(route.table.estimated_values / VALUES_A_PIECE), MOST_PIECES)
    chunks = context.ends.source.split(route.selection, count)
    return Layout(chunks) if chunks else None


def cuts_at_hidden_keys(route: TableRoute, context: Context) -> bool:
    """Whether a layout would give away values of a masked or left-out column."""
    return route.write_plan.hiding.hides_key and context.ends.source.splits_by_key


def drop_spent_pieces(target: Target, stored: TargetTable) -> None:
    """Those of the table's last load, in case it died just after its publish."""
    if stored.last is not None and stored.last.layout is not None:
        names = [name for scope in ("", stored.last.run_id) for name in _side_tables(target, stored.name, scope)]
        found = zip(names, target.inspect(names), strict=True)
        loaded_at = stored.last.loaded_at
        target.drop([name for name, side in found if side.columns and side.last and side.last.loaded_at <= loaded_at])


def _side_tables(target: Target, name: str, scope: str) -> list[str]:
    """One for each piece, and last the one in which they are joined."""
    prefix = piece_prefix(target.names.unqualified(name), scope)
    tables = (target.table_name(f"{prefix}{part}") for part in (*range(MOST_PIECES), "joined"))
    return [target.names.beside(name, target.names.unqualified(table)) for table in tables]


class Pieces:
    def __init__(self, route: TableRoute, context: Context, scope: str = "") -> None:
        """Runs with the same `scope` share their pieces."""
        # Pieces are not hashed, so a mirror's next run sends every row.
        self._route = replace(route, write_plan=replace(route.write_plan, has_hashes=False))
        self._context = context
        self._target = context.ends.target
        self._snapshot_id = context.ends.source.snapshot or uuid.uuid4().hex
        *self._names, self._joined = _side_tables(self._target, route.write_plan.name, scope)
        self._rows_read = [0] * MOST_PIECES

    def stage(self, layout: Layout, index: int) -> int:
        """Returns the piece's rows. One that is there already stays."""
        (stored,) = self._target.inspect([self._names[index]])
        self._context.progress.started(self._route.write_plan.name, None)
        return self._staged(stored, layout, index).rows

    def publish(self, layout: Layout | None, done_reading: Callable[[], None]) -> TableReport | None:
        """Stage the pieces that are missing, and publish them all. With no `layout`, go on with an earlier run's.

        None if the table cannot be split.
        """
        route, started = self._route, time.monotonic()
        found = self._target.inspect(self._names)
        earlier = (each.last.layout for each in found if each.last and self._is_usable(each, each.last.layout))
        layout = layout or next(earlier, None) or plan_layout(route, self._context)
        if layout is None:
            return None
        count = len(layout.chunks)
        reused = sum(self._is_usable(stored, layout) for stored in found[:count])
        notes = []
        if reused:
            notes.append(f"{reused} of its {count} pieces had been staged before.")
        elif any(stored.columns is not None for stored in found):
            notes.append(
                "An earlier run's pieces were of another source, filter or set of columns, so it started again."
            )
        self._context.progress.started(route.write_plan.name, route.table.estimated_rows)
        with ThreadPoolExecutor(min(self._context.ends.source.parallelism(), self._target.concurrency)) as threads:
            loads = list(threads.map(self._staged, found, [layout] * count, range(count)))
        tables, rows = self._names[:count], sum(load.rows for load in loads)
        position = self._position(loads)
        if {load.snapshot_id for load in loads} != {self._snapshot_id}:
            rows, position = self._catch_up(tables, loads, position)
            tables = [self._joined]
            notes.append("Its pieces were read at different moments, and then brought up to date by the cursor.")
        if not self._context.job.verify:
            done_reading()
        rows = self._join(route, tables, rows, position, layout)
        self._drop([*self._names[:count], *(each.name for each in found if each.columns is not None), self._joined])
        return TableReport(
            route.chosen.label,
            route.write_plan.name,
            "copied",
            route.mode.name,
            rows,
            inserted=rows,
            position=position.text if position else None,
            seconds=time.monotonic() - started,
            columns=route.column_plans,
            notes=[*route.notes, *notes, *self._context.ends.source.remarks(route.table)],
        )

    def _options_digest(self, layout: Layout) -> str:
        route = self._route
        shapes = [(mapping.target.name, mapping.target.declared, str(mapping.wanted)) for mapping in route.mappings]
        last = route.write_plan.stored.last  # pieces from before the last publish are spent
        return digest(route.options_digest, shapes, layout, last.number if last else 0)

    def _is_usable(self, stored: TargetTable, layout: Layout | None) -> bool:
        last = stored.last
        if stored.columns is None or stored.unclaimed or last is None or layout is None:
            return False
        return last.options_digest == self._options_digest(layout) and (
            can_catch_up(self._route) or last.snapshot_id == self._snapshot_id
        )

    def _side_route(self, stored: TargetTable, **write_plan: object) -> TableRoute:
        """To a new table of ours, with the real one's columns."""
        if stored.columns is not None:
            self._target.drop([stored.name])
        fresh = WritePlan(TargetTable(stored.name, last=stored.last), Replace(), self._route.write_plan.columns)
        return replace(self._route, write_plan=replace(fresh, **write_plan))  # type: ignore[arg-type]

    def _load_side_table(self, load: TableLoad, name: str, piece_of: tuple[Layout, str] | None = None) -> None:
        with self._target.transaction([name]) as transaction:
            load.stage(transaction, piece_of=piece_of)
            transaction.commit()

    def _staged(self, stored: TargetTable, layout: Layout, index: int) -> Load:
        if stored.last is None or not self._is_usable(stored, layout):
            route = replace(
                self._side_route(stored), chunk=layout.chunks[index], options_digest=self._options_digest(layout)
            )
            load = TableLoad(route, self._context, on_rows=partial(self._advance, index))
            recorded_layout = Layout([]) if cuts_at_hidden_keys(self._route, self._context) else layout
            self._load_side_table(load, stored.name, (recorded_layout, self._snapshot_id))
            assert load.record is not None
            return load.record
        self._advance(index, stored.last.rows)
        return stored.last

    def _advance(self, index: int, rows: int) -> None:
        self._rows_read[index] = rows
        self._context.progress.advanced(self._route.write_plan.name, sum(self._rows_read))

    def _position(self, loads: Sequence[Load]) -> Position | None:
        """Of these pieces together."""
        position = new_position(self._route, self._context)
        if position is not None:
            for bookmark in (each for load in loads for each in stored_bookmarks(load)[:1]):
                position.include(bookmark.position, bookmark.settled)
        return position

    def _earliest_state(self, loads: Sequence[Load], position: Position) -> CursorState:
        """As if one run had copied all the pieces, at the moment of the oldest."""
        moments = dict.fromkeys(load.snapshot_id for load in sorted(loads, key=lambda load: load.loaded_at))
        oldest = [load for load in loads if load.snapshot_id == next(iter(moments))]
        (first, *_), settled = stored_bookmarks(oldest[0]), self._position(oldest)
        assert settled is not None
        bookmark = structs.replace(first, position=position.text, settled=settled.settled_text)
        return replace(self._route.cursor_state, bookmark=bookmark)

    def _catch_up(
        self, tables: Sequence[str], loads: Sequence[Load], position: Position | None
    ) -> tuple[int, Position | None]:
        """Returns the joined table's rows and position."""
        assert position is not None
        real = self._route.write_plan
        # A row that moved between two moments may be in two pieces.
        (stored,) = self._target.inspect([self._joined])
        joining = self._side_route(stored, key=real.key, key_is_unique=False, cursor=real.cursor)
        rows = self._join(joining, tables, sum(load.rows for load in loads), position, None)
        (stored,) = self._target.inspect([self._joined])
        merge = replace(real, stored=stored, mode=Merge(deletes="delete"), added=(), widened=(), retyped=())
        merge = replace(merge, is_mirrored=False, is_whole=False)
        state = self._earliest_state(loads, position)
        load = TableLoad(replace(self._route, write_plan=merge, cursor_state=state, owns_table=True), self._context)
        self._load_side_table(load, self._joined)
        return rows + load.changes.inserted - load.changes.deleted, load.position

    def _join(
        self, route: TableRoute, tables: Sequence[str], rows: int, position: Position | None, layout: Layout | None
    ) -> int:
        """Publish the `rows` rows of `tables` as the route's table, which with a `layout` is the real one.

        Returns how many it took.
        """
        with self._target.transaction([route.write_plan.name]) as transaction:
            with transaction.stage(replace(route.write_plan, staged_in=tuple(tables))) as stage:
                held = stage.load([]).rows
                if held != rows:
                    raise CheckFailed(
                        f"Table {route.chosen.label!r}: its pieces should hold {rows:,} rows, but hold {held:,}. "
                        f"Drop the tables {', '.join(tables)}, and run again."
                    )
                self._context.cancel.check()
                record = structs.replace(record_of(route, self._context, rows, position), layout=layout and Layout([]))
                verifies = layout is not None and self._context.job.verify
                stage.prepare(record, approval(route, self._context) if verifies else None)
            transaction.commit()
        assert stage.changes is not None
        return stage.changes.inserted

    def _drop(self, names: Sequence[str]) -> None:
        schema = self._target.names.schema_of(self._route.write_plan.name)
        try:
            abandoned = self._target.loaded_before(schema, PIECE_PREFIX, datetime.now(UTC) - ABANDONED_AFTER)
            self._target.drop(list(dict.fromkeys([*names, *abandoned])))
        except TargetError as error:
            log.warning("%r is published, but its pieces could not be dropped: %s", self._route.write_plan.name, error)

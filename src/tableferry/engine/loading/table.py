"""One table's rows on their way to the target: read, staged, checked, and prepared for the commit."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import structs

from tableferry.engine.context import Context
from tableferry.engine.diff.cursor_position import Position
from tableferry.engine.planning.mirroring import shape_of, sized_types
from tableferry.engine.planning.table_route import TableRoute
from tableferry.engine.reading import TableReader
from tableferry.errors import CheckFailed
from tableferry.model.records import Layout, Load, MirrorState
from tableferry.model.schema import Column
from tableferry.results import TableReport
from tableferry.rows.totals import Tally, Totals, first_difference
from tableferry.sources.base import Selection
from tableferry.targets.base import Changes, Stage, Transaction

if TYPE_CHECKING:
    import pyarrow as pa

    from tableferry.engine.diff.increment import Increment
    from tableferry.rows.batches import Batches
    from tableferry.targets.base import Reader


class RepeatedKeys(Exception):
    """The source's key turns out not to be unique, and the table has to be planned again without it."""


class TableLoad:
    _most_streams = sys.maxsize

    def __init__(self, route: TableRoute, context: Context, on_rows: Callable[[int], None] | None = None) -> None:
        """`on_rows` is told how many rows have been read so far."""
        self.route = route
        self._context = context
        self._on_rows = on_rows
        self._started = time.monotonic()
        self._reader = TableReader(route, context.ends.source, context.ends.target, context.cancel, self._most_streams)
        self._tally = Tally(route.write_plan.columns)
        self._lock = threading.Lock()
        self._rows_read = 0
        self._streams_to_read = 0
        self._streams_to_send = 0
        self._increment: Increment | None = None  # while the table is staged
        self._stage: Stage | None = None
        # What the report needs of an increment, whose files and memory go as soon as the table is staged.
        self._deleted_count: int | None = None
        self._notes: list[str] = []
        self.source_is_empty = False  # as far as is known
        self.position = new_position(route, context)
        self.record: Load | None = None  # once it is prepared

    def stage(
        self,
        transaction: Transaction,
        *,
        approve: Callable[[Reader], None] | None = None,
        done_reading: Callable[[], None] | None = None,
        piece_of: tuple[Layout, str] | None = None,
    ) -> None:
        """Prepare the table for the transaction's commit, unless there is nothing to publish.

        `done_reading` is called after the last row is read. A piece's record also holds its layout and snapshot.
        """
        with ExitStack() as stack:
            streams = self._rows_to_send(stack, done_reading or (lambda: None))
            if streams is None and not (approve or self._has_work()):
                return
            streams = streams or [_no_rows()]
            self._streams_to_send = len(streams)
            stage = stack.enter_context(transaction.stage(self.route.write_plan))
            self._load_rows(stage, [stack.enter_context(closing(self._tallied(each))) for each in streams])
            self._confirm()
            if not (approve or self._has_work()):
                return
            self._load_side_rows(stage)
            self._context.cancel.check()
            record = self._new_record()
            if piece_of is not None:
                record = structs.replace(record, layout=piece_of[0], snapshot_id=piece_of[1])
            stage.prepare(record, approve)
            self._stage = stage
            self.record = record

    @property
    def is_published(self) -> bool:
        return self._stage is not None and self._stage.changes is not None

    @property
    def load_number(self) -> int:
        """Of the table's last load, once this is committed."""
        last = self.record or self.route.write_plan.stored.last
        return last.number if last else 0

    @property
    def changes(self) -> Changes:
        return (self._stage and self._stage.changes) or Changes()

    def report(self) -> TableReport:
        route = self.route
        return TableReport(
            route.chosen.label,
            route.write_plan.name,
            "copied" if self._changes_table() else "unchanged",
            route.mode.name,
            self._rows_loaded,
            **vars(self.changes),
            gone=self._deleted_count,
            position=self.position.text if self.position else None,
            seconds=time.monotonic() - self._started,
            columns=route.column_plans,
            notes=[*route.notes, *self._context.ends.source.remarks(route.table), *self._notes],
        )

    # What a subclass may do in another way

    @property
    def _rows_loaded(self) -> int:
        """As the report and the record count them."""
        return self._tally.totals.rows

    def _rows_to_send(self, stack: ExitStack, done_reading: Callable[[], None]) -> list[Batches] | None:
        """None if there are none. It may give the load another route."""
        if not self.route.is_incremental:
            return self._read(self.route.selection, done_reading)
        increment = self._find_increment(stack)
        if increment.selection is None:
            return None
        return [_changed(stream, increment) for stream in self._read(increment.selection, done_reading)]

    def _confirm(self) -> None:
        """Called once the rows are staged."""
        if self._increment is None:
            self.source_is_empty = not self._rows_read
        else:
            self._increment.confirm()

    def _load_side_rows(self, stage: Stage) -> None:
        if self._increment is not None and self.route.write_plan.stages_deleted_keys:
            assert self._increment.deleted_keys is not None
            self._load_deleted_keys(stage, self._increment.deleted_keys())

    def _mirror_state(self) -> MirrorState | None:
        """If there is more to say than `record_of` does."""
        return None

    def _new_record(self) -> Load:
        return record_of(self.route, self._context, self._rows_loaded, self.position, self._mirror_state())

    def _sends_changes(self) -> bool:
        deletes = self.route.write_plan.mode.applies_deletes and self._deleted_count
        return bool(not self.route.is_incremental or self._rows_loaded or deletes)

    # The rest

    def _find_increment(self, stack: ExitStack) -> Increment:
        # Imported here: a first load into files has no need of DuckDB.
        from tableferry.connect.scratch import open_scratch
        from tableferry.engine.diff.increment import find_increment
        from tableferry.engine.diff.sides import Sides

        route, context = self.route, self._context
        scratch = stack.enter_context(open_scratch(context.job.workers, len(route.mappings), context.cancel))
        sides = Sides(route, self._reader, context.ends.source, context.ends.target, scratch)
        self._increment = increment = find_increment(sides, self.position)
        stack.callback(setattr, self, "_increment", None)
        context.ends.source.remarks(route.table)  # those were of the comparisons
        self._notes += increment.notes
        self._note_gone(increment.gone)
        self.source_is_empty = increment.source_is_empty
        return increment

    def _note_gone(self, count: int | None) -> None:
        self._deleted_count = count
        if count and not self.route.write_plan.mode.applies_deletes:
            rows = "1 row" if count == 1 else f"{count:,} rows"
            self._notes.append(f"The target keeps {rows} that the source no longer has. See --deletes.")

    def _changes_table(self) -> bool:
        write_plan = self.route.write_plan
        clears = any(not each.objection for each in write_plan.hiding.leftovers)
        if write_plan.added or write_plan.widened or write_plan.retyped or clears:
            return True
        if write_plan.spares_unchanged and self.is_published:
            return self.changes != Changes()
        return self._sends_changes()

    def _has_work(self) -> bool:
        """Whether to publish, which may be so even if no row is sent."""
        has_news = self.route.write_plan.hiding.is_pending or self.route.source.is_unrecorded
        return self._changes_table() or has_news or self._moves_bookmark()

    def _moves_bookmark(self) -> bool:
        stored, position = self.route.cursor_state.bookmark, self.position
        if position is None:
            return False
        if stored is None or stored.options != self.route.cursor_state.options or stored.position != position.text:
            return True
        if self.route.cursor_state.has_moved or stored.reused_at != position.reused_at:
            return True
        # As time passes, the rows before the position settle. That is worth a record once all have.
        return stored.settled != position.settled_text == position.text

    def _read(self, selection: Selection, done_reading: Callable[[], None]) -> list[Batches]:
        streams = self._reader.streams(selection)
        self._streams_to_read = len(streams)
        return [self._counted(stream, done_reading) for stream in streams]

    def _counted(self, stream: Batches, done_reading: Callable[[], None]) -> Batches:
        cursor, increment = self.route.cursor, self._increment
        with self._context.turn_to_read(), closing(stream):
            for batch in stream:
                with self._lock:
                    self._rows_read += batch.num_rows
                    if self._on_rows is not None:
                        self._on_rows(self._rows_read)
                if cursor and self.position and not (increment and increment.is_wanted):
                    self.position.advance(batch.column(cursor.target.name))
                yield batch
        with self._lock:
            self._streams_to_read -= 1
            is_last = not self._streams_to_read
        if is_last:
            done_reading()

    def _tallied(self, stream: Batches) -> Batches:
        with closing(stream):
            for batch in stream:
                if batch.num_rows:
                    self._tally.add(batch)
                    yield batch
        with self._lock:
            self._streams_to_send -= 1

    def _load_rows(self, stage: Stage, streams: Sequence[Batches]) -> None:
        held = stage.load(streams)
        if self._streams_to_send:
            raise CheckFailed(f"Table {self.route.chosen.label!r}: the target stopped before the last row. Run again.")
        self._check(self.route.write_plan.columns, self._tally.totals, held)

    def _check(self, columns: Sequence[Column], sent: Totals, held: Totals) -> None:
        if (difference := first_difference(columns, sent, held)) is not None:
            raise CheckFailed(
                f"Table {self.route.chosen.label!r} failed its check: {difference}. The target is left as it was. "
                "Run again, and if it fails again please report it."
            )

    def _load_deleted_keys(self, stage: Stage, deleted: Iterable[pa.RecordBatch]) -> None:
        columns = self.route.write_plan.deleted_columns
        tally = Tally(columns)

        def keys() -> Batches:
            for batch in deleted:
                if batch.num_rows:
                    tally.add(batch)
                    yield batch

        held = stage.load_deleted_keys([keys()])
        self._check(columns, tally.totals, held)


def _changed(stream: Batches, increment: Increment) -> Batches:
    with closing(stream):
        yield from map(increment.changed, stream)


def _no_rows() -> Batches:
    yield from ()


def approval(route: TableRoute, context: Context) -> Callable[[Reader], None]:
    from tableferry.engine.verify import require_equal

    return lambda read: require_equal(route, context, read)


def new_position(route: TableRoute, context: Context) -> Position | None:
    if route.cursor is None:
        return None
    return Position(route.cursor.target.type, context.job.started_at, is_counter=route.cursor_is_counter)


def record_of(
    route: TableRoute, context: Context, rows: int, position: Position | None, mirror: MirrorState | None = None
) -> Load:
    if route.write_plan.is_mirrored:
        mirror = structs.replace(mirror or MirrorState(shape_of(route)), sized=sized_types(route))
    last = route.write_plan.stored.last
    reached = (position.text, position.settled_text, position.reused_at) if position else (None, None, None)
    bookmarks = route.cursor_state.with_position(route.options_digest, route.chosen.cursor, *reached)
    return Load(
        number=last.number + 1 if last else 1,
        run_id=context.job.run_id,
        mode=route.mode.name,
        source=route.source.label,
        known_as=None if route.source.known_as == route.source.label else route.source.known_as,
        names=list(route.source.names),
        source_table=route.chosen.label,
        rows=rows,
        loaded_at=max(datetime.now(UTC), context.ends.moment),
        source_digest=route.source_digest,
        options_digest=route.options_digest,
        cursor=bookmarks[0].cursor if bookmarks else None,
        position=bookmarks[0].position if bookmarks else None,
        bookmarks=bookmarks,
        types={mapping.target.name: str(mapping.wanted) for mapping in route.mappings if mapping.source},
        masks=route.masks,
        key=list(route.chosen.key) if route.mode.upserts else [],
        declared_key=route.write_plan.key_plan.declared,
        hidden=route.write_plan.hiding.hidden,
        earlier=list(route.write_plan.hiding.earlier),
        shared=route.write_plan.hiding.shared,
        mirror=mirror,
    )

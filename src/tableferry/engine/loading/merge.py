"""A merge with no cursor. Where it can, it hashes the rows of both sides, and sends only those that differ."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from tableferry.decode.hashing.hasher import KeyHasher, RowHasher
from tableferry.engine.loading.table import TableLoad
from tableferry.engine.mirror.read_back import Difference, StoredRows, surpluses
from tableferry.engine.mirror.scan import HashedRows, Scan
from tableferry.engine.mirror.spool import spare_bytes
from tableferry.errors import Misfit
from tableferry.targets.base import Stage

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

# A table with this many times the source's rows is not worth reading to its end.
_MOST_STORED_ROWS_A_ROW = 2
_ROWS_ALWAYS_READ = 10_000


class MergeLoad(TableLoad):
    # The table is read back on one connection, which more of these would only wait for. Each holds about 60 MB.
    _most_streams = 4
    _difference: Difference | None = None

    @property
    def _rows_loaded(self) -> int:
        return self._rows_read

    def _rows_to_send(self, stack: ExitStack, done_reading: Callable[[], None]) -> list[Batches] | None:
        if not self._can_compare():
            return super()._rows_to_send(stack, done_reading)
        route, write_plan = self.route, self.route.write_plan
        values = route.table.estimated_values
        hasher, key_hasher = RowHasher(write_plan.compared_columns, values), KeyHasher(write_plan.key_columns, values)
        scan = stack.enter_context(closing(Scan(hasher, None if route.key_is_unique else key_hasher)))
        stored = stack.enter_context(closing(StoredRows(write_plan, hasher)))
        has_both = self._read_both(scan, stored)
        if not scan.is_spooled:
            self._rows_read = 0  # they are read again
            return super()._rows_to_send(stack, done_reading)
        # The key scan has the guard against an empty source, and the target the one against a repeated key.
        is_usual = has_both and scan.hashes.rows and not scan.has_repeated_keys()
        if is_usual and (differing := surpluses(scan.hashes, stored.hashes)):
            self._difference = Difference(*differing, stored, write_plan, key_hasher)
        else:
            self._notes += self._context.ends.source.remarks(route.table)  # which the key scan would discard
            self._find_increment(stack)
        done_reading()
        return [] if self._difference and self._difference.is_empty else list(map(self._changed, scan.replay()))

    def _can_compare(self) -> bool:
        route, write_plan = self.route, self.route.write_plan
        # Under a filter the table may have any number of other rows. Clearing a column goes by which keys are staged.
        if route.chosen.request.where or write_plan.hiding.leftovers or not write_plan.spares_unchanged:
            return False
        if write_plan.added or write_plan.widened or write_plan.retyped or route.table.estimated_bytes > spare_bytes():
            return False
        stored = {column.name: column for column in write_plan.stored.columns or ()}
        return all(
            self._context.ends.target.reads_back(each, stored[each.name]) for each in write_plan.compared_columns
        )

    def _read_both(self, scan: Scan, stored: StoredRows) -> bool:
        """Side by side. Returns whether the table, too, was read to its end."""
        write_plan = self.route.write_plan
        source_is_read, is_abandoned = threading.Event(), threading.Event()

        def read_table() -> bool:
            batches = self._context.ends.target.read(write_plan.name, write_plan.compared_columns)
            # Someone may have stored a value that no batch can hold, such as an infinite date.
            with suppress(Misfit), closing(batches):
                for batch in batches:
                    self._context.cancel.check()
                    stored.add(batch)
                    most = _ROWS_ALWAYS_READ + _MOST_STORED_ROWS_A_ROW * scan.hashes.rows
                    if is_abandoned.is_set() or (source_is_read.is_set() and stored.hashes.rows > most):
                        return False
                return True
            return False

        with ThreadPoolExecutor(1) as thread:
            reading = thread.submit(read_table)
            try:
                scan.run(self._read(self.route.selection, lambda: None), self.route.table.estimated_bytes)
                source_is_read.set()
                return scan.is_spooled and reading.result()
            finally:
                is_abandoned.set()

    def _changed(self, stream: HashedRows) -> Batches:
        with closing(stream):
            for rows, hashes in stream:
                self._context.cancel.check()
                yield rows if self._difference is None else self._difference.changed(rows, hashes)

    def _confirm(self) -> None:
        super()._confirm()
        if self._difference is not None:
            self._note_gone(sum(keys.num_rows for keys in self._difference.gone()))

    def _load_side_rows(self, stage: Stage) -> None:
        super()._load_side_rows(stage)
        if self._difference is not None and self.route.write_plan.stages_deleted_keys:
            self._load_deleted_keys(stage, self._difference.gone())

"""A mirror's or a history's load from the change log."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from tableferry.engine.capture.capture import Capture
from tableferry.engine.capture.events import CannotFollow
from tableferry.engine.capture.landed_rows import LandedRows
from tableferry.engine.capture.net_changes import NetChanges, last_rows, versions
from tableferry.engine.context import Context
from tableferry.engine.loading.table import TableLoad
from tableferry.engine.planning.mirroring import shape_of
from tableferry.engine.planning.table_route import TableRoute
from tableferry.model.modes import LoggedHistory
from tableferry.model.records import Load, MirrorState
from tableferry.rows.batches import evened
from tableferry.targets.base import Changes, Stage

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches


class LoggedLoad(TableLoad):
    """Staging it may raise `CannotFollow`."""

    def __init__(self, route: TableRoute, context: Context, capture: Capture) -> None:
        write_plan = route.write_plan
        if write_plan.is_whole or write_plan.added or write_plan.widened:
            raise CannotFollow("the target's table has to change")
        write_plan = replace(write_plan, is_logged=True, has_hashes=False, spares_unchanged=False)
        super().__init__(replace(route, write_plan=write_plan), context)
        self._capture = capture
        self._net: NetChanges | None = None

    @property
    def changes(self) -> Changes:
        return self._net.counts if self._net and self._net.counts and self.is_published else super().changes

    def _rows_to_send(self, stack: ExitStack, done_reading: Callable[[], None]) -> list[Batches] | None:
        route = self.route
        events = self._capture.events(route.write_plan.name)
        if events is None or not events.count:
            if self._has_work() or self._context.job.verify:
                self._stage_nothing()
            return None
        if not route.key_is_unique:
            raise CannotFollow("two of its keys may land as one")
        landed, mode = LandedRows(events, route, self._context.ends.target), route.write_plan.mode
        if mode.keeps_versions:
            net = versions(events, landed, route, self._capture.commit_times(events))
            mode = LoggedHistory(mode.deletes)
        else:
            net = last_rows(events, landed, route)
        if net.deleted is None:
            mode = replace(mode, deletes="keep")
        self._net = net
        self.route = replace(route, write_plan=replace(route.write_plan, mode=mode, existing_keys=net.existing_keys))
        # Batches grow as the values that the log left out are filled in.
        return None if net.is_empty else [evened(net.rows)]

    def _stage_nothing(self) -> None:
        write_plan = self.route.write_plan
        if write_plan.mode.overwrites:
            raise CannotFollow("its files have to be read or written again")
        self.route = replace(self.route, write_plan=replace(write_plan, mode=replace(write_plan.mode, deletes="keep")))

    def _confirm(self) -> None:
        return

    def _load_side_rows(self, stage: Stage) -> None:
        if self._net is not None and self._net.deleted is not None:
            self._load_deleted_keys(stage, self._net.deleted)

    def _mirror_state(self) -> MirrorState:
        return MirrorState(shape_of(self.route), is_logged=True)

    def _new_record(self) -> Load:
        record = super()._new_record()
        # The next version has to begin later, also if the source's clock is ahead of ours.
        return structs.replace(
            record, loaded_at=max(record.loaded_at, self._capture.newest_version or record.loaded_at)
        )

    def _sends_changes(self) -> bool:
        if self._net is None or self._net.is_empty:
            return False
        # The log may have had only rows that the filter leaves out, or that are gone again.
        return not self.is_published or self.changes != Changes()

"""A run's use of the source's change log: which tables follow it, their changes, and the checkpoint that results."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from tableferry.engine.capture import readers
from tableferry.engine.capture.events import Events
from tableferry.engine.context import Context
from tableferry.engine.discovery.column_types import as_read
from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.errors import TableferryError, UsageError
from tableferry.model.checkpoints import Checkpoint
from tableferry.model.schema import Table, parse_type
from tableferry.sources.change_log import ChangeLog, Changes, Coverage, LoggedTable, Window
from tableferry.support.memory import release_freed
from tableferry.targets.base import TargetTable

log = logging.getLogger(__name__)

_BYTES_IN_MEMORY = 32 << 20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@contextmanager
def open_capture(context: Context) -> Iterator[Capture]:
    ends, checkpoints = context.ends, context.ends.target.checkpoints
    if checkpoints is None:
        raise UsageError(f"{ends.target.address} cannot keep a position in a change log. Leave out --log.")
    name = readers.reader_name(ends.source, ends.target.endpoint, context.job)
    of_target = checkpoints.read()
    stored = readers.find_checkpoint(of_target, ends, name)
    with ExitStack() as stack:
        change_log = stack.enter_context(closing(ends.source.change_log(stored.reader if stored else name)))
        stack.enter_context(context.cancel.interrupting(change_log.cancel))
        capture = stack.enter_context(closing(Capture(context, change_log, stored, name)))
        capture.notes += readers.notes_on_idle(of_target, ends, capture.reader)
        yield capture


class Capture:
    """Tables go by their names in the target. A run calls `set_up`, `read`, `checkpoint` and then `confirm`."""

    def __init__(self, context: Context, change_log: ChangeLog, stored: Checkpoint | None, name: str) -> None:
        self.log = change_log
        self.notes: list[str] = []
        self.is_committed = False
        self._context = context
        self._ends = ends = context.ends
        self._is_new = stored is None
        self._stored = stored or Checkpoint(
            reader=name,
            schema=min(ends.target.names.schema_of(stored.name) for _, stored in ends.tables),
            number=0,
            source=ends.source.given_name or ends.source.identity,
            address=ends.source.identity,
            tables={readers.table_id(ends.target, stored.name): "" for _, stored in ends.tables},
            read_at=ends.moment,
        )
        self._tables = {stored.name: (chosen, stored) for chosen, stored in ends.tables}
        self._logged = {name: _logged(chosen) for name, (chosen, _) in self._tables.items()}
        self.coverage: dict[str, Coverage] = {}
        self._followed: dict[str, LoggedTable] = {}  # with their settled types
        self._why_compared: dict[str, str] = {}
        self._events: dict[str, Events] = {}
        self._window: Window | None = None
        self._commit_times: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None
        self._newest_version = self._stored.newest_version
        self._current: dict[str, int] = {}  # the load numbers of the tables that other commits have brought up to date
        self._put_off: set[str] = set()
        self._held_bytes: int | None = None

    @property
    def reader(self) -> str:
        return self._stored.reader

    @property
    def is_new(self) -> bool:
        return self._is_new

    def require_usable(self) -> None:
        self.log.require_usable(list(self._logged.values()))

    def describe_set_up(self) -> list[str]:
        return self.log.describe_set_up(list(self._logged.values()))

    def set_up(self, lock: Callable[[str], None] | None = None) -> bool:
        """True if the run has to start again with a newer snapshot.

        A caller that holds the reader's lock for longer than the run gives `lock`, which is told the reader's name.
        """
        tables = list(self._logged.values())
        self.require_usable()
        if lock is None:
            self.log.lock()
        else:
            lock(self.reader)
        if self._is_new:
            assert self._ends.target.checkpoints is not None
            self._ends.target.checkpoints.start(self._stored)
        return self.log.set_up(tables)

    def choose_methods(self) -> None:
        """As far as can be told without reading the log. It changes nothing."""
        self.coverage = dict(zip(self._logged, self.log.coverage(list(self._logged.values())), strict=True))
        candidates = []
        for name, (chosen, stored) in self._tables.items():
            if stored.columns is None or stored.unclaimed:
                continue
            if why := self._why_not_followed(chosen, stored):
                self._why_compared[name] = why
            else:
                candidates.append(stored)
        intact = self._ends.target.intact(candidates, at_a_glance=True)
        for stored in candidates:
            if stored.name in intact:
                self._followed[stored.name] = self._settled(*self._tables[stored.name])
            else:
                self._why_compared[stored.name] = "the target's table is not as the last run left it"

    def read(self) -> None:
        self.choose_methods()
        names, held_bytes = list(self._followed), 0

        def take(index: int, changes: Changes) -> None:
            nonlocal held_bytes
            self._context.cancel.check()
            name = names[index]
            if name not in self._events:
                self._events[name] = Events(self._followed[name], self._tables[name][0].mode.keeps_versions)
            held_bytes += changes.rows.nbytes
            self._events[name].add(changes, may_hold=held_bytes <= _BYTES_IN_MEMORY)

        self._window = self.log.read(list(self._followed.values()), self._stored.position if names else None, take)
        if held_bytes > _BYTES_IN_MEMORY:
            release_freed()  # what decoding the log took, of which a DuckDB target can make no use
        self._held_bytes = self.log.backlog(self._window.position).held_bytes
        self.notes += self._window.notes
        for note in self.notes:
            log.warning("%s", note)
        for index, name in enumerate(names):
            dropped = self._events[name].why_dropped if name in self._events else None
            lost = self._window.lost.get(index)
            if lost and lost == self.coverage[name].why_no_rows and self._tables[name][0].is_rewritten:
                lost = "rows in files cannot be changed"  # the source was given no key, and blames that
            if why := self._window.gap or lost or dropped:
                self.give_up(name, why)
        self._order_commit_times()

    def is_continuous(self) -> bool:
        """Whether this is the database whose rows the last run copied, with no break in its log since."""
        assert self._window is not None
        stored = self._stored
        # A run that was refused for reading the wrong database has stored that one's position too.
        has_copied = any(token not in (readers.FAILED, readers.PUT_OFF) for token in stored.tables.values())
        if stored.position is None or not has_copied or self._window.gap:
            return False
        if self._followed:
            return True
        # With no table to follow, the read may not have looked at the position.
        is_same_address = stored.address == self._ends.source.identity
        return is_same_address and self.log.backlog(stored.position).behind_bytes is not None

    def followed(self, name: str) -> Table | None:
        """The table with its final types, if the log tells all that has happened to it."""
        return self._followed[name].table if name in self._followed else None

    def events(self, name: str) -> Events | None:
        return self._events.get(name)

    def has_key(self, name: str) -> bool:
        """Whether it has one by which logged rows can be applied."""
        return bool(self._logged[name].key)

    def why_compared(self, name: str) -> str | None:
        return self._why_compared.get(name)

    def is_compared_for_a_gap(self, name: str) -> bool:
        """Along with every other table, and for no fault of its own."""
        gap = self._window and self._window.gap
        return gap is not None and self._why_compared.get(name) == gap

    def give_up(self, name: str, why: str) -> None:
        """Have the table compared with the snapshot."""
        self._why_compared[name] = why
        del self._followed[name]
        if events := self._events.pop(name, None):
            events.close()

    def put_off(self, name: str) -> None:
        """Leave the table as it is in this run, to be compared in a later one."""
        if name in self._followed:
            self.give_up(name, readers.PUT_OFF)
        self._put_off.add(name)

    def commit_times(self, events: Events) -> NDArray[np.int64]:
        assert self._commit_times is not None
        transactions, times = self._commit_times
        return times[np.searchsorted(transactions, events.transactions)]

    @property
    def newest_version(self) -> datetime | None:
        return self._newest_version

    def note_current(self, load_numbers: Mapping[str, int]) -> None:
        """These tables are committed, and equal the snapshot."""
        self._current.update(load_numbers)

    def checkpoint(self, load_numbers: Mapping[str, int]) -> Checkpoint:
        """For a commit after which these tables equal the snapshot too. Any other is compared by the next run."""
        assert self._window is not None
        ends, tables, newest = self._ends, {}, self._newest_version
        for name, (chosen, stored) in self._tables.items():
            last_number = stored.last.number if stored.last else 0
            is_untouched = name in self._followed and name not in self._events
            number = load_numbers.get(name) or self._current.get(name) or (last_number if is_untouched else 0)
            token = readers.token_of(chosen, self.coverage[name], number) if number else readers.FAILED
            if name in self._put_off:
                token = readers.PUT_OFF
            tables[readers.table_id(ends.target, name)] = token
            if chosen.mode.keeps_versions and name not in self._followed:
                newest = max(newest or ends.moment, ends.moment)
        tables |= {
            readers.table_id(ends.target, each.name): "" for each in ends.troubles if each.name not in self._tables
        }
        return structs.replace(
            self._stored,
            number=self._stored.number + 1,
            source=ends.source.given_name or ends.source.identity,
            address=ends.source.identity,
            position=self._window.position,
            tables=tables,
            read_at=ends.moment,
            newest_version=newest,
            held_bytes=self._held_bytes,
        )

    def confirm(self) -> None:
        """Once the checkpoint is committed."""
        assert self._window is not None
        self.is_committed = True
        try:
            self.log.confirm(self._window.position)
        except TableferryError as error:
            log.warning("The source was not told how far its log has been copied. The next run will. %s", error)

    def close(self) -> None:
        for events in self._events.values():
            events.close()

    def _why_not_followed(self, chosen: ChosenTable, stored: TargetTable) -> str | None:
        coverage, last = self.coverage[stored.name], stored.last
        token = self._stored.tables.get(readers.table_id(self._ends.target, stored.name))
        if coverage.why_silent:
            return coverage.why_silent
        if chosen.request.full_refresh:
            return "of --full-refresh"
        if token is None or self._stored.position is None or last is None or last.mirror is None:
            return "it has no place in the log yet"
        if stored.is_remade or stored.name in self._context.lessons.out_of_step:
            return "the target's table is not as the last run left it"
        now = readers.token_of(chosen, coverage, last.number)
        return None if token == now else readers.why_token_differs(token, now)

    def _settled(self, chosen: ChosenTable, stored: TargetTable) -> LoggedTable:
        assert stored.last is not None
        assert stored.last.mirror is not None
        sized = {name: parse_type(spelling) for name, spelling in stored.last.mirror.sized.items()}
        table, as_text = as_read(self._ends.source, chosen, stored)
        return replace(self._logged[stored.name], table=self.log.settle_types(table, as_text, sized))

    def _order_commit_times(self) -> None:
        """A version has to end after it began, but a log's times may tie or go backwards."""
        versioned = [events for events in self._events.values() if events.keeps_versions and events.count]
        if not versioned:
            return
        transactions, places = np.unique(np.concatenate([each.transactions for each in versioned]), return_index=True)
        times = np.concatenate([each.committed_at for each in versioned])[places]
        if self._newest_version is not None:
            times[0] = max(times[0], (self._newest_version - _EPOCH) // _MICROSECOND + 1)
        steps = np.arange(len(times))
        times = np.maximum.accumulate(times - steps) + steps
        self._commit_times = transactions, times
        self._newest_version = _EPOCH + int(times[-1]) * _MICROSECOND


def _logged(chosen: ChosenTable) -> LoggedTable:
    """Rows can be applied only by a key that the source keeps unique and filled."""
    is_sound = chosen.enforced_keys and not any(chosen.table.column(name).nullable for name in chosen.key)
    return LoggedTable(chosen.table, chosen.key if is_sound else (), chosen.request.where)

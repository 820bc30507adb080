"""Staging and checking each table of some groups, and then publishing in one transaction the groups that passed."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tableferry.engine.context import Context
from tableferry.engine.diff.distinct_keys import require_distinct_keys
from tableferry.engine.diff.portable_filter import require_portable_filter
from tableferry.engine.loading.groups import Group
from tableferry.engine.loading.mirror_guards import drifted_tables, require_some_rows
from tableferry.engine.loading.pieces import (
    Pieces,
    can_resume,
    drop_spent_pieces,
    is_long_first_load,
    why_not_resumable,
)
from tableferry.engine.loading.table import RepeatedKeys, TableLoad, approval
from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.engine.planning.table_route import TableRoute
from tableferry.engine.reading import explain, is_large
from tableferry.engine.routing import on_route
from tableferry.errors import Cancelled, Conflict, Misfit, OutOfStep, TableferryError, UsageError
from tableferry.model.records import Layout
from tableferry.model.schema import Table
from tableferry.results import Piece, TableReport
from tableferry.sources.base import Retype
from tableferry.targets.base import TargetTable, Transaction

if TYPE_CHECKING:
    from tableferry.engine.capture.capture import Capture
    from tableferry.targets.base import Reader

log = logging.getLogger(__name__)


class GroupLoad:
    def __init__(
        self,
        groups: Sequence[Group],
        context: Context,
        piece: Piece | None,
        done_reading: Callable[[str], None],
        capture: Capture | None = None,
        is_last: bool = False,
    ) -> None:
        """`done_reading` is called, perhaps more than once, with each table that has no more use for the source.

        The run's last commit takes the `capture`'s checkpoint along.
        """
        self._capture = capture
        self._is_last = is_last
        self._groups = groups
        self._names = [name for group in groups for name in group.names]
        self._context = context
        self._piece = piece
        self._done_reading = done_reading
        # By the table's name in the target:
        self._staged: dict[str, TableLoad] = {}
        self._reports: dict[str, TableReport] = {}
        self._errors: dict[str, TableferryError] = {}  # its own
        self._shared_errors: dict[str, TableferryError] = {}  # its group's, or the whole commit's
        self._retypes = defaultdict[str, list[Table]](list)  # the types that verifying has found

    def run(self) -> dict[str, TableReport | TableferryError]:
        """What became of each table, by its name in the target."""
        try:
            if self._passing():
                self._load()
        except TableferryError as error:
            passing = self._passing()
            self._fail_together(Group([table for group in passing for table in group.tables], []), error)
        finally:
            for name in self._names:
                self._done_reading(name)
        results: dict[str, TableReport | TableferryError] = {}
        for group in self._groups:
            has_passed = self._passes(group)
            for name in group.names:
                load = self._staged.get(name)
                # Files are published one table after another, so some may be published although the commit failed.
                if load is not None and (has_passed or load.is_published):
                    results[name] = load.report()
                else:
                    result = self._reports.get(name) or self._errors.get(name) or self._shared_errors.get(name)
                    results[name] = result or self._held_back(group)
        return results

    def _passes(self, group: Group) -> bool:
        return not (group.troubles or any(name in self._errors or name in self._shared_errors for name in group.names))

    def _passing(self) -> list[Group]:
        return list(filter(self._passes, self._groups))

    def _load(self) -> None:
        context, target = self._context, self._context.ends.target
        context.cancel.check()
        tables = [table for group in self._passing() for table in group.tables]
        for _, stored in tables:
            drop_spent_pieces(target, stored)
        drifted = drifted_tables([table for table in tables if not self._followed(table[1].name)], context)
        while True:
            self._staged.clear()
            with target.transaction(self._names) as transaction:
                self._stage_all(transaction, drifted)
                if not self._passing():
                    return
                context.cancel.check()
                self._require_no_new_fault()
                if not (self._capture and self._capture.is_continuous()):
                    require_some_rows(list(self._staged.values()), context)
                try:
                    self._commit(transaction)
                    return
                except Retype:
                    continue  # verifying reads rows that the load did not, and they need other types

    def _stage_all(self, transaction: Transaction, drifted: Collection[str]) -> None:
        def stage(group: Group, chosen: ChosenTable, stored: TargetTable) -> None:
            if self._passes(group):  # or else it will not be published
                self._stage(transaction, chosen, replace(stored, has_drifted=stored.name in drifted))

        tables = [(group, chosen, stored) for group in self._groups for chosen, stored in group.tables]
        if transaction.concurrency > 1 and len(tables) > 1:
            small = [table for table in tables if not is_large(table[1].table)]
            with ThreadPoolExecutor(transaction.concurrency) as threads:
                list(threads.map(lambda table: stage(*table), small))
            tables = [table for table in tables if is_large(table[1].table)]
        for table in tables:
            stage(*table)

    def _stage(self, transaction: Transaction, chosen: ChosenTable, stored: TargetTable) -> None:
        context, work = self._context, partial(self._stage_route, transaction)
        try:
            context.cancel.check()
            if self._followed(stored.name) and not self._stage_from_log(transaction, chosen, stored):
                stored = replace(stored, has_drifted=bool(drifted_tables([(chosen, stored)], context)))
            try:
                if not self._followed(stored.name):
                    on_route(context, chosen, stored, work, self._retypes[stored.name])
            except RepeatedKeys:
                on_route(context, chosen.without_key(), stored, work, self._retypes[stored.name])
        except TableferryError as error:
            self._errors[stored.name] = naming(chosen.label, error)
        if not context.job.verify:
            self._done_reading(stored.name)

    def _followed(self, name: str) -> Table | None:
        return self._capture.followed(name) if self._capture else None

    def _stage_from_log(self, transaction: Transaction, chosen: ChosenTable, stored: TargetTable) -> bool:
        """False if the table has to be compared with the snapshot after all."""
        from tableferry.engine.capture.events import CannotFollow  # other loads have no need of NumPy
        from tableferry.engine.loading.logged import LoggedLoad

        capture, context = self._capture, self._context
        assert capture is not None

        def stage(route: TableRoute) -> None:
            load = LoggedLoad(route, context, capture)
            if capture.events(stored.name) is not None:
                require_distinct_keys(route, context)
            self._stage_load(transaction, load)

        try:
            if self._retypes[stored.name]:
                raise CannotFollow("its values need other types")
            on_route(context, chosen, stored, stage, settled=capture.followed(stored.name))
        except CannotFollow as why:
            capture.give_up(stored.name, str(why))
            return False
        return True

    def _load_numbers(self) -> dict[str, int]:
        """Of the tables that equal the snapshot once the passing groups are committed."""
        numbers = {}
        for group in self._passing():
            for _, stored in group.tables:
                if stored.name in self._staged:
                    numbers[stored.name] = self._staged[stored.name].load_number
                else:  # it was published in pieces
                    numbers[stored.name] = stored.last.number + 1 if stored.last else 1
        return numbers

    def _require_no_new_fault(self) -> None:
        """A passing fault is no reason to publish some tables without the others, unless a table has it twice."""
        faulted = self._context.lessons.faulted
        new = {name: error for name, error in self._errors.items() if error.transient and name not in faulted}
        faulted.update(new)
        for error in new.values():
            raise error

    def _commit(self, transaction: Transaction) -> None:
        """If it fails for the fault of some groups, the others are committed without them."""
        while True:
            passing = self._passing()
            if len(passing) < len(self._groups):
                transaction.withdraw(set(self._names) - {name for group in passing for name in group.names})
            if self._capture and self._is_last:
                transaction.advance(self._capture.checkpoint(self._load_numbers()))
            try:
                transaction.commit()
                break
            except TableferryError as error:
                if isinstance(error, OutOfStep) and error.table:
                    self._context.lessons.out_of_step.add(error.table)
                concerns_all = error.transient or isinstance(error, Conflict) or self._context.cancel.requested
                if concerns_all or len(passing) <= 1 or not transaction.can_commit_again():
                    raise
                if not self._find_culprits(transaction, passing):
                    raise
        if self._capture and self._is_last:
            self._capture.confirm()
        elif self._capture:
            self._capture.note_current(self._load_numbers())

    def _find_culprits(self, transaction: Transaction, groups: Sequence[Group]) -> bool:
        found = False
        for group in groups:
            try:
                transaction.rehearse(group.names)
            except TableferryError as error:
                if error.transient and not isinstance(error, OutOfStep):
                    raise
                if isinstance(error, OutOfStep) and error.table:
                    self._context.lessons.out_of_step.add(error.table)
                self._fail_together(group, error)
                found = True
        return found

    def _stage_route(self, transaction: Transaction, route: TableRoute) -> None:
        context, name = self._context, route.write_plan.name
        require_distinct_keys(route, context)
        require_portable_filter(route, context)
        report = self._publish_in_pieces(route)
        if report is not None:
            self._reports[name] = report
            return
        if self._capture and (why := self._capture.why_compared(name)):
            route = replace(route, notes=(f"It is compared with the source, because {why}.", *route.notes))
        self._stage_load(transaction, _new_load(route, context, on_rows=partial(context.progress.advanced, name)))

    def _stage_load(self, transaction: Transaction, load: TableLoad) -> None:
        context, route = self._context, load.route
        name, reads_all = route.write_plan.name, route.position is None and not route.write_plan.is_logged
        context.progress.started(name, route.table.estimated_rows if reads_all else None)
        if context.job.verify:
            load.stage(transaction, approve=partial(self._verify, route))
        else:
            load.stage(transaction, done_reading=partial(self._done_reading, name))
        self._staged[name] = load
        context.progress.staged(name)

    def _publish_in_pieces(self, route: TableRoute) -> TableReport | None:
        """Pieces have transactions of their own. None if the table is to be staged whole."""
        context, name = self._context, route.write_plan.name
        done_reading = partial(self._done_reading, name)
        if self._piece is not None and route.starts_empty:
            return Pieces(route, context, context.job.run_id).publish(Layout(self._piece["chunks"]), done_reading)
        if not is_long_first_load(route):
            return None
        is_alone, target = len(self._names) == 1, context.ends.target
        report = Pieces(route, context).publish(None, done_reading) if can_resume(route, is_alone, target) else None
        if report is None:
            log.info("%r: %s", name, why_not_resumable(route, is_alone, target))
        return report

    def _verify(self, route: TableRoute, read: Reader) -> None:
        try:
            approval(route, self._context)(read)
        except Retype as retype:
            self._retypes[route.write_plan.name].append(retype.table)
            raise
        except Misfit as misfit:
            raise explain(route, misfit) from None

    def _fail_together(self, group: Group, error: TableferryError) -> None:
        if len(group.tables) == 1:
            chosen, _ = group.tables[0]
            error = naming(chosen.label, error)
        elif group.tables and not isinstance(error, Cancelled):
            error = error.reworded(f"Tables {group.listed}, which are published together: {error}")
        self._shared_errors.update(dict.fromkeys(group.names, error))

    def _held_back(self, group: Group) -> TableferryError:
        causes = [(trouble.label, trouble.error) for trouble in group.troubles]
        causes += [
            (chosen.label, self._errors[each.name]) for chosen, each in group.tables if each.name in self._errors
        ]
        label, cause = causes[0]
        message = group.held_back_by(label)
        return type(cause)(message, transient=cause.transient, summary=message)


def _new_load(route: TableRoute, context: Context, on_rows: Callable[[int], None]) -> TableLoad:
    # Imported here: other loads have no need of NumPy.
    if route.is_hashed:
        from tableferry.engine.loading.mirror import MirrorLoad

        return MirrorLoad(route, context, on_rows)
    if route.is_incremental and route.cursor is None:
        from tableferry.engine.loading.merge import MergeLoad

        return MergeLoad(route, context, on_rows)
    return TableLoad(route, context, on_rows)


def naming(label: str, error: TableferryError) -> TableferryError:
    """The error, saying which table it is about."""
    if repr(label).casefold() in str(error).casefold() or isinstance(error, UsageError | Cancelled):
        return error
    return error.reworded(f"Table {label!r}: {error}")

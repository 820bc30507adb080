"""Reading a table from its source, as streams of shaped batches."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from tableferry.engine.discovery import verbatim
from tableferry.engine.planning.column_mapping import ColumnMapping
from tableferry.engine.planning.table_route import TableRoute
from tableferry.engine.shaping import Shaper, ValueRefused, misfit_message, misfit_summary
from tableferry.errors import Misfit, Refused, show
from tableferry.model.schema import Table
from tableferry.progress import Cancel
from tableferry.sources.base import Retype, Selection, Source
from tableferry.targets.base import RepeatedKey, Target

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

# Below this many values and bytes, one connection is done before a second would have started.
VALUES_WORTH_SPLITTING = 1_000_000
BYTES_WORTH_SPLITTING = 64 << 20
# By the average row, which the longest may far exceed, and which statistics give too low just after a load.
_BYTES_OF_ROWS_AT_ONCE = 8 << 20


def is_large(table: Table) -> bool:
    return table.estimated_values >= VALUES_WORTH_SPLITTING or table.estimated_bytes >= BYTES_WORTH_SPLITTING


def streams_that_fit(table: Table) -> int:
    """Each stream holds at least a row, and its source and its target hold copies of that."""
    row_bytes = table.estimated_bytes // (table.estimated_rows or table.estimated_bytes or 1)
    return _BYTES_OF_ROWS_AT_ONCE // max(row_bytes, 1)


def read_shaped(source: Source, selection: Selection, shaper: Shaper, cancel: Cancel) -> Batches:
    """One stream, in the order in which the source gives the rows."""
    cancel.check()
    with closing(source.read(selection)) as batches:
        for batch in batches:
            cancel.check()
            yield shaper.shape(batch)


class TableReader:
    """Reads a route's rows as the target is to get them.

    Raises `Retype` for a value that does not fit, if reading its column as the database's own text would keep it.
    """

    def __init__(
        self, route: TableRoute, source: Source, target: Target, cancel: Cancel, most_streams: int = sys.maxsize
    ) -> None:
        self._route = route
        self._most_streams = most_streams
        self._source = source
        self._target = target
        self._cancel = cancel
        self._shaper = self._shaper_for(route.mappings, checked=True)

    def streams(
        self, selection: Selection | None = None, mappings: Sequence[ColumnMapping] | None = None, checked: bool = True
    ) -> list[Batches]:
        """One stream for each connection that the selection is worth. By default every row and column.

        Unless `checked`, values that are past the target's limits go through.
        """
        selection = selection or self._route.selection
        mappings = mappings or self._route.mappings
        columns = tuple(mapping.source for mapping in mappings if mapping.source)
        selection = replace(selection, table=replace(selection.table, columns=columns))
        shaper = self._shaper_for(mappings, checked)
        return [self._stream(replace(selection, chunk=chunk), shaper, mappings) for chunk in self._chunks(selection)]

    def shape_column(self, array: pa.Array, mapping: ColumnMapping) -> pa.Array:
        """For a column of the route that was read as the source has it."""
        with self._retyping_misfits([mapping]):
            return self._shaper.shape_column(array, mapping)

    def _shaper_for(self, mappings: Sequence[ColumnMapping], checked: bool) -> Shaper:
        chosen = self._route.chosen
        return Shaper(chosen.label, chosen.table, mappings, self._target.checks if checked else None)

    def _chunks(self, selection: Selection) -> Sequence[str | None]:
        # A chunk's own range would keep the source from using an index on the cursor.
        is_whole = selection.chunk is None and selection.since is None
        if not (is_whole and is_large(self._route.table)):
            return [selection.chunk]
        count = min(self._source.parallelism(), streams_that_fit(self._route.table), self._most_streams)
        chunks = self._source.split(selection, count) if count > 1 else []
        return chunks or [selection.chunk]

    def _stream(self, selection: Selection, shaper: Shaper, mappings: Sequence[ColumnMapping]) -> Batches:
        with self._retyping_misfits(mappings):
            yield from read_shaped(self._source, selection, shaper, self._cancel)

    @contextmanager
    def _retyping_misfits(self, mappings: Sequence[ColumnMapping]) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:  # the source's own, which `explain` puts into words
            self._retype_as_text(misfit.column, mappings)
            raise
        except ValueRefused as refused:
            self._retype_as_text(refused.column, mappings)
            raise Refused(str(refused), summary=refused.summary) from None

    def _retype_as_text(self, column: str | None, mappings: Sequence[ColumnMapping]) -> None:
        for mapping in mappings:
            if mapping.source and mapping.source.name == column:
                table = verbatim.after_misfit(self._source, self._route, mapping)
                if table:
                    raise Retype(table) from None


def explain(route: TableRoute, problem: Misfit | RepeatedKey) -> Refused:
    """For what a source or a target raised, neither of which knows the job."""
    label = route.chosen.label
    if isinstance(problem, RepeatedKey):
        key = ", ".join(f"{name} = {show(value)}" for name, value in problem.key.items())
        order = "they have the same cursor value" if route.cursor else "nothing orders them"
        return Refused(
            f"Table {label!r} has different rows with the key {key}, and {order}. "
            "Choose a --key that is unique, or a --cursor whose greatest value should win.",
            summary=f"Different rows have the same key ({', '.join(problem.key)}), and {order}.",
        )
    summary = misfit_summary(problem.column)
    for mapping in route.mappings:
        if mapping.source and mapping.source.name == problem.column:
            remedy = None if problem.remedy else mapping.remedy
            return Refused(misfit_message(label, mapping, problem, remedy), summary=summary)
    mapping = next(mapping for mapping in route.mappings if mapping.target.name == problem.column)
    return Refused(misfit_message(label, mapping, problem, mapping.remedy), summary=summary)

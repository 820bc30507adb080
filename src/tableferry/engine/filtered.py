"""Applying a job's `--where`, which is in the source's SQL, to rows of the target. DuckDB is the judge."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.engine.route import Route
from tableferry.engine.scratch import Scratch
from tableferry.errors import Refused, TableferryError
from tableferry.schema import arrow_schema

_STRING_OR_BACKTICKED = re.compile(r"'[^']*'|`([^`]*)`")


class TargetFilter:
    """Creating one raises `Refused` if the filter cannot be applied."""

    def __init__(self, route: Route, scratch: Scratch) -> None:
        self._scratch = scratch
        self._table = route.table.name
        self._label = route.chosen.label
        where = route.chosen.pick.where or "true"
        self._where = _STRING_OR_BACKTICKED.sub(lambda m: m[0] if m[1] is None else _double_quoted(m[1]), where)
        added = {column.name for column in route.landing.added}
        usable = {way.source.name: way.target for way in route.ways if way.source and not way.mask}
        named = {name: c for name, c in usable.items() if name.casefold() in where.casefold() and c.name not in added}
        self._source_names = list(named)
        # The target's columns that a batch needs.
        self.columns = list(named.values())
        self.holds(pa.RecordBatch.from_pylist([], arrow_schema(self.columns)))

    def holds(self, batch: pa.RecordBatch) -> pa.Array:
        arrays = [batch.column(column.name) for column in self.columns]
        # One more column, so that a filter which names none still has rows to judge.
        rows = pa.record_batch([*arrays, pa.arange(0, batch.num_rows)], [*self._source_names, "tableferry_row"])
        try:
            met = self._scratch.evaluate(f"CAST(({self._where}\n) AS BOOLEAN)", rows, _double_quoted(self._table))
        except TableferryError as error:
            raise Refused(
                f"Table {self._label!r}: to leave other rows alone, --where must be applied to the target's too, and "
                f"cannot be ({error}). Write it in standard SQL on copied, unmasked columns, or use --deletes keep."
            ) from None
        return pc.fill_null(met, False)


def _double_quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'

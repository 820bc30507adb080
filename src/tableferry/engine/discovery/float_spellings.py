"""How a loosely typed source spells the numbers of a column that is about to become text.

A stored 3.0 may have been the integer 3 or the float 3.0. Spelled the other way, its row would seem to have changed.
"""

from contextlib import closing
from dataclasses import replace

import pyarrow.compute as pc

from tableferry.engine.planning.facts import TableFacts
from tableferry.engine.planning.names import find
from tableferry.engine.planning.type_changes import keeps_old_rows
from tableferry.model.schema import BINARY, Column, Kind
from tableferry.sources.base import Selection, Source

# The floats whose text is more than their plain digits.
_WHOLE_OR_WITH_EXPONENT = r"^-?(\d+\.0|\d(\.\d+)?e[+-]\d{2,3})$"


def float_spellings(source: Source, facts: TableFacts) -> dict[str, set[str]]:
    """By the source's name, for each such column. It reads those columns from the source, and no others."""
    if not (facts.table.is_loosely_typed and facts.chosen.mode.follows_source and keeps_old_rows(facts)):
        return {}
    numbers = [each.name for each in facts.stored.columns or () if each.type.kind in (Kind.FLOAT64, Kind.DECIMAL)]
    return {
        column.name: _spellings(source, facts, column)
        for column in facts.table.columns
        if column.type.kind in (Kind.TEXT, Kind.BINARY)
        and column.name not in facts.chosen.masks
        and find(column.name, numbers)
    }


def _spellings(source: Source, facts: TableFacts, column: Column) -> set[str]:
    table = replace(facts.table, columns=(replace(column, type=BINARY),))  # which holds any value
    found: set[str] = set()
    with closing(source.read(Selection(table, facts.chosen.request.where))) as batches:
        for batch in batches:
            floats = batch[0].filter(pc.match_substring_regex(batch[0], _WHOLE_OR_WITH_EXPONENT))
            found.update(each.decode() for each in floats.unique().to_pylist())
    return found

"""What a mirror checks of all its tables together."""

from collections.abc import Sequence
from contextlib import closing

from tableferry.engine.context import Context
from tableferry.engine.loading.table import TableLoad
from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.engine.reading import is_large
from tableferry.errors import Refused
from tableferry.targets.base import TargetTable


def drifted_tables(tables: Sequence[tuple[ChosenTable, TargetTable]], context: Context) -> set[str]:
    """The names of the mirrored tables that are not as their last load left them."""
    mirrored = [
        stored
        for chosen, stored in tables
        if chosen.is_mirrored and stored.columns is not None and stored.last and stored.last.mirror
    ]
    # A table that a change log has written has no fingerprint. Its own rows are compared.
    measured = [each for each in mirrored if not (each.last and each.last.mirror and each.last.mirror.is_logged)]
    drifted = {stored.name for stored in measured} - context.ends.target.intact(measured)
    return drifted | ({stored.name for stored in mirrored} & context.lessons.out_of_step)


def require_some_rows(loads: Sequence[TableLoad], context: Context) -> None:
    """A source in which every table is empty is more likely the wrong one, or half restored, than meant."""
    mirrored = [load for load in loads if load.route.write_plan.is_mirrored]
    if not mirrored or not all(load.source_is_empty for load in mirrored):
        return
    ours = {load.route.write_plan.name for load in mirrored}
    for chosen, stored in context.ends.tables:
        if chosen.is_mirrored and stored.name not in ours and stored.columns is None and is_large(chosen.table):
            return  # it has a commit of its own
    if any(not load.route.chosen.request.allow_empty_source and _has_rows(load, context) for load in mirrored):
        tables = "The table is" if len(mirrored) == 1 else f"All {len(mirrored):,} tables are"
        message = (
            f"{tables} empty in the source, so the target would lose all its rows. Check the source's address and "
            "any --where. If that is right, add --allow-empty-source."
        )
        raise Refused(message, summary=message)


def _has_rows(load: TableLoad, context: Context) -> bool:
    stored = load.route.write_plan.stored
    if not stored.columns:
        return False
    if stored.mirrored_rows is not None:
        return stored.mirrored_rows > 0
    if load.route.write_plan.mode.overwrites:  # it may have been emptied in this transaction
        return stored.last is not None
    with closing(context.ends.target.read(stored.name, stored.columns[:1])) as batches:
        return any(batch.num_rows for batch in batches)

"""Building a table's route from the facts about it."""

from collections.abc import Sequence
from dataclasses import replace

from tableferry.engine.planning import keys, refusals
from tableferry.engine.planning.bookmarks import cursor_state, options_digest_of, source_digest_of, state_to_verify
from tableferry.engine.planning.column_mapping import ColumnMapper, ColumnMapping, map_to_stored_columns, recorded_mask
from tableferry.engine.planning.comments import plan_comments
from tableferry.engine.planning.facts import TableFacts, TargetRules
from tableferry.engine.planning.hiding import Writer, hiding_notes, plan_hiding
from tableferry.engine.planning.mirroring import with_mirroring
from tableferry.engine.planning.table_route import TableRoute
from tableferry.engine.planning.type_changes import keeps_old_rows
from tableferry.errors import Refused
from tableferry.model.modes import Mode, Replace, mode_named
from tableferry.model.schema import Kind
from tableferry.targets.base import Capabilities, WritePlan


def plan_route(facts: TableFacts, target: TargetRules) -> TableRoute:
    """The route of a load, with what the target's table has to change for it."""
    refusals.require_permission_to_write(facts)
    refusals.require_same_kind_of_rows(facts)
    if untrue_key := keys.untrue_key(facts, target):
        facts = keys.without_key(facts, untrue_key)
    columns = ColumnMapper(facts, target)
    route = _route(facts, columns.mappings())
    refusals.require_comparable_key(route, target.capabilities)
    refusals.require_ordered_cursor(route)
    refusals.require_partitionable(route)
    route = _with_writes(route, columns, facts)
    key_plan = keys.plan_key(route, facts, target, dropped=untrue_key)
    route = replace(route, write_plan=replace(route.write_plan, comments=plan_comments(route), key_plan=key_plan))
    route = _with_hiding(route, facts, target.capabilities)
    route = replace(route, cursor_state=cursor_state(facts, added=[column.name for column in columns.added]))
    if last := facts.continued_load:
        refusals.require_same_key_mask(route, last)
        refusals.require_key_or_position(route, facts, last)
    return with_mirroring(replace(route, notes=_notes(route, columns)), facts)


def plan_comparison(facts: TableFacts, target: TargetRules) -> TableRoute:
    """The route for `verify`: to the table as it stands, whoever loaded it and whatever its types."""
    if not facts.stored.columns:
        what = " with a manifest" if target.capabilities.has_manifests else ""
        raise Refused(f"The target has no table {facts.stored.name!r}{what}. Copy it first.")
    return replace(_route(facts, map_to_stored_columns(facts, target)), cursor_state=state_to_verify(facts))


def _route(facts: TableFacts, mappings: Sequence[ColumnMapping]) -> TableRoute:
    """One that changes nothing about the target's table, and has no position."""
    columns = tuple(mapping.target for mapping in mappings)
    return TableRoute(
        chosen=facts.chosen,
        table=facts.table,
        mappings=tuple(mappings),
        write_plan=WritePlan(facts.stored, facts.chosen.mode, columns, estimated_rows=facts.table.estimated_rows),
        source=facts.source,
        source_digest=source_digest_of(facts),
        options_digest=options_digest_of(facts),
        masks=_recorded_masks(mappings, facts.mask_key_digest),
        key_is_unique=_key_is_unique(facts, mappings),
    )


def _recorded_masks(mappings: Sequence[ColumnMapping], mask_key_digest: str | None) -> dict[str, str]:
    masks = {}
    for mapping in mappings:
        if mask := recorded_mask(mapping.mask, mask_key_digest):
            masks[mapping.target.name] = mask
    return masks


def _key_is_unique(facts: TableFacts, mappings: Sequence[ColumnMapping]) -> bool:
    """Whether the source's primary key, or a unique index, vouches for the job's key."""
    intact = set()
    for mapping in mappings:
        source = mapping.source
        if source is None or source.name not in facts.chosen.key or source.nullable:
            continue
        # '1' and '1.0' are two texts, but one number.
        if source.type.kind is not Kind.TEXT or mapping.target.type.kind is Kind.TEXT:
            intact.add(source.name)
    return any(intact.issuperset(key) for key in facts.chosen.enforced_keys)


def _with_writes(route: TableRoute, columns: ColumnMapper, facts: TableFacts) -> TableRoute:
    """With the rest of its write plan, in the target's names."""
    chosen, upserts = route.chosen, route.mode.upserts

    def in_target(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(route.mapping_of(name).target.name for name in names)

    is_rebuilt_empty = bool(columns.retyped) and not keeps_old_rows(facts)
    mode = Replace() if is_rebuilt_empty else _mode_of_this_run(route)
    stamps = tuple(mapping.target.name for mapping in route.mappings if mapping.stamp)
    # A cursor or a mirror's hashes pick the changed rows. Even so a history looks again, lest it make a false version.
    sends_unchanged = mode.keeps_versions or not (route.cursor or chosen.is_mirrored)
    write_plan = replace(
        route.write_plan,
        mode=mode,
        marker=next((mapping.target.name for mapping in route.mappings if mapping.is_marker), None),
        stamps=stamps,
        moment=facts.moment if stamps else None,
        spares_unchanged=mode.upserts and sends_unchanged and not route.write_plan.creates,
        key_is_filled=route.key_is_unique and upserts,
        added=tuple(columns.added),
        widened=tuple(columns.widened),
        retyped=tuple(columns.retyped),
        key=in_target(chosen.key) if upserts else (),
        key_is_unique=route.key_is_unique or not upserts,
        cursor=route.cursor.target.name if route.cursor else None,
        target_options={option: in_target(names) for option, names in chosen.target_options.items()},
        partition_by=tuple(
            replace(each, column=route.mapping_of(each.column).target.name) for each in chosen.partition_by
        ),
        compression=chosen.request.compression,
    )
    return replace(route, write_plan=write_plan)


def _mode_of_this_run(route: TableRoute) -> Mode:
    if route.chosen.starts_over:
        return Replace()
    if route.write_plan.creates or route.chosen.request.backfill:  # nothing is to be deleted
        return replace(route.mode, deletes="keep")
    return route.mode


def _with_hiding(route: TableRoute, facts: TableFacts, capabilities: Capabilities) -> TableRoute:
    filled = [mapping.target.name for mapping in route.mappings if mapping.source]
    writer = Writer(facts.source.known_as, route.source_digest, route.mode.name, filled, route.masks)
    hiding = plan_hiding(route.chosen, route.write_plan, writer, capabilities)
    return replace(route, write_plan=replace(route.write_plan, hiding=hiding))


def _notes(route: TableRoute, columns: ColumnMapper) -> tuple[str, ...]:
    write_plan = route.write_plan
    notes = [*route.table.notes, *write_plan.stored.notes, *columns.notes, *hiding_notes(write_plan.hiding)]
    last = write_plan.stored.last
    if route.chosen.request.full_refresh and route.chosen.starts_over and last and mode_named(last.mode).only_inserts:
        notes.append("--full-refresh discards all that earlier runs appended, also rows that the source no longer has.")
    key = write_plan.key_plan.dropped
    if key and not write_plan.key_plan.declared:
        notes.append(f"The key on {', '.join(key.columns)} is no longer declared, as this load may not keep it true.")
    notes += [column.note for column in write_plan.columns if column.note]
    notes += route.source.notes
    if route.cursor_state.note and (route.cursor_state.bookmark or not route.chosen.is_mirrored):
        notes.append(route.cursor_state.note)
    return tuple(notes)

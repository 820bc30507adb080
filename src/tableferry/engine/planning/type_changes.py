"""The type that a column takes after a migration, in a mode that follows its source. Pure."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from tableferry.engine.planning.facts import TableFacts, TargetRules
from tableferry.engine.planning.widening import holds_digits, wider
from tableferry.errors import UsageError
from tableferry.model.modes import mode_named
from tableferry.model.schema import (
    BINARY,
    INTEGERS,
    MAX_PRECISION,
    NUMBERS,
    TEXT,
    TIMESTAMPS,
    Kind,
    Type,
    parse_type,
    text,
)
from tableferry.rows.as_text import literals
from tableferry.rows.convert import can_convert
from tableferry.targets.base import TargetColumn, TypeChange

# No number, time or UUID has more characters.
_LONGEST_SPELLING = 64
# Some targets count a text's length in bytes.
_BYTES_IN_A_CHARACTER = 4
_SPELLED_OTHERWISE = (Kind.BOOLEAN, Kind.DECIMAL, Kind.FLOAT64)  # by a loosely typed source
_DATES = TIMESTAMPS | {Kind.DATE}
_LENGTHS_OF_TIME = (Kind.TIME, Kind.DURATION, Kind.INTERVAL)  # each holds those before it


def keeps_old_rows(facts: TableFacts) -> bool:
    """Whether the table holds anything that this run could not read again, so that its rows have to survive."""
    chosen = facts.chosen
    if chosen.starts_over:
        return False
    return chosen.mode.deletes != "delete" or bool(chosen.request.backfill) or facts.has_users_values


def has_migrated(facts: TableFacts, stored: TargetColumn, wanted: Type) -> bool:
    """Whether the column's type is to be reconsidered. One that a user has chosen stays until the source's changes."""
    last = facts.stored.last
    if wanted.verbatim and stored.needs_cast_check:  # it is of the source's own type
        return False
    if not can_convert(wanted, stored.type):
        return True
    if last is None:
        return False
    if wanted.digits and stored.type.precision == MAX_PRECISION and not holds_digits(stored.type, wanted):
        return True
    if facts.stored.is_remade or stored.name not in last.types:  # the record does not say what it was made for
        return not (stored.needs_cast_check or _holds(stored.type, wanted))
    has_lagged = not (last.shared or mode_named(last.mode).follows_source)  # another mode may have let a migration pass
    if has_lagged and not (stored.needs_cast_check or _holds(stored.type, wanted)):
        return True
    is_ours = not (last.shared or stored.needs_cast_check)
    if is_ours and facts.chosen.starts_over and stored.type == TEXT:
        return True  # it may be text only for the sake of rows that now go
    if is_ours and wanted.kind is Kind.TEXT and (wanted.verbatim or wanted).kind is not stored.type.kind:
        return True  # the record says text for every type that travels verbatim
    return last.types[stored.name] != str(wanted)


def type_change(
    facts: TableFacts, target: TargetRules, name: str, stored: TargetColumn, wanted: Type
) -> TypeChange | None:
    """For a column that `has_migrated`, which the source calls `name`. None if it is right as it is."""
    if target.new_column(stored.name, wanted).declared == stored.declared:
        return None
    present = target.existing_column(stored, wanted).type
    # Such as a user's numeric with no size, which holds any number.
    is_flexible = stored.needs_cast_check and present.kind in NUMBERS and present != stored.type
    if holds_digits(stored.type, wanted) or is_flexible:
        return None
    old = _as_it_was_loaded(facts, stored)
    if keeps_old_rows(facts):
        new_type = facts.outgrown.get(stored.name) or _holding_both(old.type, wanted.verbatim or wanted)
        if new_type == wanted.verbatim:
            new_type = wanted
    elif wanted.kind is old.type.kind and wanted.kind in (Kind.TEXT, Kind.BINARY) and not wanted.verbatim:
        new_type = _holding_both(old.type, wanted)  # a shorter length is not worth a rebuild
    else:
        new_type = wanted
    if new_type == old.type and not (old.needs_cast_check or old.type.verbatim):
        return None
    new = replace(target.new_column(stored.name, new_type), nullable=stored.nullable)
    if new.declared == stored.declared:
        return None
    if facts.table.is_loosely_typed and wanted.kind in (Kind.TEXT, Kind.BINARY) and old.type.kind in _SPELLED_OTHERWISE:
        whole_floats = facts.chosen.table.column(name).type.kind is Kind.FLOAT64
        spellings = facts.float_spellings.get(name, ())
        return TypeChange(old, new, partial(literals, source=old.type, whole_floats=whole_floats, floats=spellings))
    return TypeChange(old, new)


def only_widens(change: TypeChange) -> bool:
    """Whether a plain cast takes every old value into the new type unchanged."""
    old, new = change.old, change.new
    return not (old.needs_cast_check or old.type.verbatim) and wider(old.type, new.type) == new.type


def _holds(stored: Type, wanted: Type) -> bool:
    return stored == wanted or holds_digits(stored, wanted) or wider(stored, wanted) == stored


def _as_it_was_loaded(facts: TableFacts, stored: TargetColumn) -> TargetColumn:
    """With the type that spells its values as the source's were spelled."""
    last, loaded = facts.stored.last, stored.type
    if last is not None and stored.name in last.types:
        with suppress(UsageError):  # a type of a later release
            loaded = parse_type(last.types[stored.name])
    held = stored.type
    if loaded.kind is Kind.DURATION and held.kind is Kind.INTERVAL:
        held = loaded
    elif held.kind is Kind.DECIMAL and (loaded.precision == MAX_PRECISION or loaded.kind is not Kind.DECIMAL):
        held = replace(held, sized_from_data=True)  # its trailing zeros are ours
    elif loaded.kind is Kind.TEXT and held.kind not in (Kind.TEXT, Kind.BINARY) and stored.dialect:
        held = Type(Kind.TEXT, verbatim=held)  # it may hold values that only its database can spell
    return replace(stored, type=held)


def _holding_both(old: Type, new: Type) -> Type:
    """A type in which the old values are exact, and equal to the same values when they come from the source."""
    kinds = {old.kind, new.kind}
    if Kind.BINARY in kinds:
        return old if _has_room(old, new) and old.kind is Kind.BINARY else BINARY
    if old.verbatim and old.verbatim.kind in _DATES and new.kind in TIMESTAMPS:
        return new
    if old.kind is Kind.TEXT:
        return TEXT if old.verbatim else _text_for_both(old, new)
    if kinds <= _DATES:
        kind = old.kind if new.kind is Kind.DATE else new.kind
        return Type(kind, nanoseconds=old.nanoseconds or new.nanoseconds)
    if kinds <= set(_LENGTHS_OF_TIME):
        return max(old, new, key=lambda each: _LENGTHS_OF_TIME.index(each.kind))
    if Kind.BOOLEAN in kinds and kinds & INTEGERS:
        return old if new.kind is Kind.BOOLEAN else new
    if new.kind is Kind.BOOLEAN and old.precision > old.scale:  # a warehouse may store integers as decimals
        return old
    return old if old == new else wider(old, new) or TEXT


def _text_for_both(old: Type, new: Type) -> Type:
    longest = new.length if new.kind in (Kind.TEXT, Kind.JSON) else _LONGEST_SPELLING
    if old.length is None or longest is None:
        return TEXT
    if old.length >= longest * _BYTES_IN_A_CHARACTER:
        return old
    return text(max(longest, old.length // _BYTES_IN_A_CHARACTER + 1))


def _has_room(old: Type, new: Type) -> bool:
    return old.length is None or (new.kind is Kind.BINARY and new.length is not None and new.length <= old.length)

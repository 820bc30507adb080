"""Which tables and columns a job means: globs, renames, and options that name columns."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from tableferry.engine.names import find
from tableferry.errors import Refused, UsageError, suggest
from tableferry.job import Job, Mask, Pick, flag, split_names
from tableferry.schema import MAX_COLUMNS, OWN_PREFIX, Table, Type, parse_type
from tableferry.sources.base import Entry, Source

Catalog = Callable[[str | None], list[Entry]]


@dataclass(frozen=True)
class Chosen:
    """A table of the job. Columns go by their exact names in the source."""

    table: Table  # with only the columns to copy
    label: str  # what messages call it
    name: str  # what it should be called in the target
    pick: Pick
    excluded: tuple[str, ...]
    types: dict[str, Type]
    masks: dict[str, Mask]
    key: tuple[str, ...]
    cursor: str | None
    sort_key: tuple[str, ...]
    dist_key: str | None


@dataclass(frozen=True)
class Match:
    entry: Entry
    label: str
    name: str


def choose(source: Source, job: Job) -> list[Chosen]:
    matches = match_tables(source, job)
    tables = source.describe([match.entry for match, _ in matches])
    found = [(table, match.label, match.name, pick) for table, (match, pick) in zip(tables, matches, strict=True)]
    found += [
        (source.describe_query(pick.query, pick.name), pick.name, pick.name, pick)
        for pick in job.picks
        if pick.query and pick.name
    ]
    if not found:
        raise UsageError(f"{source.identity} has no tables to copy. Check the database's name and any --exclude.")
    references = _References()
    chosen = [_choose_columns(*each, references) for each in found]
    references.require_all_found()
    return chosen


def match_tables(source: Source, job: Job) -> list[tuple[Match, Pick]]:
    catalog: Catalog = functools.cache(source.catalog)
    named: list[tuple[Match, Pick]] = []
    globbed: list[tuple[Match, Pick]] = []
    for pick in job.picks:
        if pick.query is None:
            for match, is_named in _match(pick.table, pick.name, catalog):
                (named if is_named else globbed).append((match, pick))
    # A table that is named keeps its own options, whatever globs match it as well.
    taken = {match.entry for match, _ in named}
    matches = list({(match.entry, match.name): (match, pick) for match, pick in named}.values())
    for match, pick in globbed:
        if match.entry not in taken:
            taken.add(match.entry)
            matches.append((match, pick))
    return [(match, pick) for match, pick in matches if not any(_excludes(glob, match) for glob in job.exclude)]


def _excludes(glob: str, match: Match) -> bool:
    names = (match.entry.name, f"{match.entry.schema}.{match.entry.name}")
    return any(glob.casefold() == name.casefold() or _fits(name, glob) for name in names)


def _fits(name: str, glob: str) -> bool:
    return fnmatchcase(name.casefold(), glob.casefold())


def _match(typed: str | None, name: str | None, catalog: Catalog) -> list[tuple[Match, bool]]:
    """The tables that `typed` means, each with whether it was named outright. A real name wins over any syntax."""
    if typed is None:
        return [(Match(e, e.name, e.name), False) for e in catalog(None) if not e.derived and not _is_ours(e)]
    places = [("", typed, catalog(None))]
    for prefix, wanted, entries in _places(typed, places, catalog):
        if (exact := find(wanted, (entry.name for entry in entries))) is not None:
            entry = next(entry for entry in entries if entry.name == exact)
            return [(Match(entry, prefix + exact, name or exact), True)]
    if name is None and len(several := split_names(typed)) > 1:
        return [match for each in several for match in _match(each, None, catalog)]
    old, renames, new = typed.rpartition("=")
    if name is None and renames and old.strip() and new.strip():
        return _match(old.strip(), new.strip(), catalog)
    for prefix, glob, entries in places:
        if fitting := [entry for entry in entries if _fits(entry.name, glob) and not _is_ours(entry)]:
            if name is not None and len(fitting) > 1:
                raise UsageError(f"{typed!r} matches {len(fitting)} tables, which cannot all be named {name!r}.")
            # A partition's rows come with its table, and a view is copied only when it is all that fits.
            fitting = [entry for entry in fitting if not entry.derived] or fitting
            return [(Match(entry, prefix + entry.name, name or entry.name), False) for entry in fitting]
    known = [prefix + entry.name for prefix, _, entries in places for entry in entries]
    hint = suggest(typed, known) or (f" It has: {_some(known)}." if known else " It has no tables.")
    raise UsageError(f"The source has no table {typed!r}.{hint}")


def _places(
    typed: str, places: list[tuple[str, str, list[Entry]]], catalog: Catalog
) -> Iterable[tuple[str, str, list[Entry]]]:
    """The default schema, and only if that is not enough the one that `typed` may start with, added to `places`."""
    yield places[0]
    schema, dot, rest = typed.partition(".")
    if dot and schema and rest:
        places.append((schema + dot, rest, catalog(schema)))
        yield places[1]


def _is_ours(entry: Entry) -> bool:
    return entry.name.lower().startswith(OWN_PREFIX)


def _some(names: list[str], most: int = 12) -> str:
    return ", ".join(map(repr, names[:most])) + (", …" if len(names) > most else "")


class _References:
    """Options name a column as COLUMN or TABLE.COLUMN. Each must be found in some table: a typo may not pass."""

    def __init__(self) -> None:
        self._found: set[tuple[str, str]] = set()
        self._sought: dict[tuple[str, str], list[str]] = {}

    def column(self, option: str, typed: str, table: Table, titles: Iterable[str]) -> str | None:
        names = [column.name for column in table.columns]
        prefixes = [f"{title}." for title in titles]
        qualified = [
            typed[len(prefix) :] for prefix in prefixes if typed[: len(prefix)].casefold() == prefix.casefold()
        ]
        self._sought.setdefault((option, typed), []).extend(
            [prefixes[0] + name for name in names] if "." in typed else names
        )
        for spelling in (typed, *qualified):
            if (name := find(spelling, names)) is not None:
                self._found.add((option, typed))
                return name
        return None

    def require_all_found(self) -> None:
        for (option, typed), names in self._sought.items():
            if (option, typed) not in self._found:
                hint = suggest(typed, names) or f" There are: {_some(list(dict.fromkeys(names)))}."
                raise UsageError(f"{flag(option)}: there is no column {typed!r}.{hint}")


def _choose_columns(table: Table, label: str, name: str, pick: Pick, references: _References) -> Chosen:
    titles = (label, table.name, name)

    def optional(option: str, typed: Iterable[str]) -> dict[str, str]:
        """What was typed for each column that this table has. TABLE.COLUMN comes last, and so wins."""
        found = [(references.column(option, each, table, titles), each) for each in typed]
        return {column: each for column, each in sorted(found, key=lambda pair: len(pair[1])) if column}

    def required(option: str, typed: Iterable[str | None]) -> tuple[str, ...]:
        names = [column.name for column in table.columns]
        found = {each: references.column(option, each, table, titles) for each in typed if each is not None}
        for each, column in found.items():
            if column is None:
                raise UsageError(f"{flag(option)}: table {label!r} has no column {each!r}.{suggest(each, names)}")
        return tuple(dict.fromkeys(column for column in found.values() if column))

    listed = optional("columns", pick.columns)
    dropped = optional("exclude_columns", pick.exclude_columns)
    columns = [column for column in table.columns if column.name not in dropped]
    if listed or any("." not in each for each in pick.columns):
        columns = sorted((c for c in columns if c.name in listed), key=lambda c: pick.columns.index(listed[c.name]))
    if not columns:
        raise UsageError(f"Table {label!r} is left with no columns. Check --columns and --exclude-columns.")
    if len(columns) > MAX_COLUMNS:
        raise Refused(f"Table {label!r} has more than {MAX_COLUMNS:,} columns. Choose among them with --columns.")
    copied = {column.name for column in columns}
    needs_key = pick.mode == "merge" or pick.cursor is not None
    chosen = Chosen(
        replace(table, columns=tuple(columns)),
        label,
        name,
        pick,
        excluded=tuple(dropped),
        types={c: parse_type(pick.types[typed]) for c, typed in optional("types", pick.types).items() if c in copied},
        masks={c: pick.mask[typed] for c, typed in optional("mask", pick.mask).items() if c in copied},
        key=required("key", pick.key) or (table.key if needs_key and copied.issuperset(table.key) else ()),
        cursor=next(iter(required("cursor", [pick.cursor])), None),
        sort_key=required("sort_key", pick.sort_key),
        dist_key=next(iter(required("dist_key", [pick.dist_key])), None),
    )
    for column in (*chosen.key, chosen.cursor, *chosen.sort_key, chosen.dist_key):
        if column is not None and column not in copied:
            raise UsageError(f"Table {label!r}: {column!r} is a key or the cursor, so it has to be copied too.")
    return chosen

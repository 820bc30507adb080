"""Which tables and columns a job means: globs, renames, and options that name columns."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import msgspec

from tableferry.engine.discovery.choose_key import default_key
from tableferry.engine.discovery.choose_tables import Matches, match_tables
from tableferry.engine.discovery.partial_run import as_backfill, tables_asked_for
from tableferry.engine.discovery.source_catalog import UNNAMED_SCHEMA
from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.engine.planning.names import find, some
from tableferry.errors import Refused, TableferryError, UsageError, suggest
from tableferry.job.options import NAME_LISTS, TARGET_OPTIONS, Job, TableRequest, flag
from tableferry.model.modes import mode_named
from tableferry.model.partitions import parse_partition
from tableferry.model.schema import MAX_COLUMNS, Table, parse_type
from tableferry.sources.base import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trouble:
    """A table of the job that cannot be copied. The others still can."""

    label: str
    name: str
    request: TableRequest
    error: TableferryError
    # It names something that the source lacks. Unless the table has been loaded before, that stops the job as a typo.
    may_be_typo: bool = False


@dataclass(frozen=True, eq=False)
class _Found:
    table: Table
    label: str
    name: str
    schema: str | None  # in the target
    requests: list[int]  # as from `match_tables`

    @property
    def titles(self) -> tuple[str, ...]:
        """What may stand for TABLE in TABLE.COLUMN."""
        return self.label, self.table.name, self.name, f"{self.table.schema or UNNAMED_SCHEMA}.{self.table.name}"


def choose(
    source: Source, job: Job, taken_before: Callable[[], set[str]] = set
) -> tuple[list[ChosenTable], list[Trouble], list[str]]:
    """Also gives notes on the job as a whole, which it has logged. Each request has its table's schema filled in."""
    matches = match_tables(source, job, taken_before)
    found, troubles = _find(source, job, matches)
    if not (found or troubles):
        advice = " ".join(matches.notes) or "Check the database's name and any --exclude."
        raise UsageError(f"{source.identity} has no tables to copy. {advice}")
    for note in matches.notes:
        log.warning("%s", note)
    requests = [_request_for(each, job) for each in found]
    unknown = _unknown_columns(found, requests, job, troubles) if found else {}
    titles = {title for each in found for title in each.titles} | {each.label for each in troubles}
    # Only now, since the job's options may name columns of its other tables.
    names = [(each.label, each.name) for each in found] + [(each.label, each.name) for each in troubles]
    asked = tables_asked_for(job.only, names) if job.only else set(names)
    troubles = [each for each in troubles if (each.label, each.name) in asked]
    chosen = []
    for each, request in zip(found, requests, strict=True):
        if (each.label, each.name) not in asked:
            continue
        if job.only_where:
            request = as_backfill(request, job.only_where)
        try:
            _require_readable(each, request)
            if (error := unknown.get(each)) is None:
                chosen.append(_choose_columns(each, request, titles))
            else:
                troubles.append(Trouble(each.label, each.name, request, error, may_be_typo=True))
        except (UsageError, Refused) as error:
            troubles.append(Trouble(each.label, each.name, request, error))
    return chosen, troubles, matches.notes


def _find(source: Source, job: Job, matches: Matches) -> tuple[list[_Found], list[Trouble]]:
    troubles = [Trouble(each.label, each.name, each.request, each.error, may_be_typo=True) for each in matches.missing]
    tables = source.describe([match.entry for match in matches.tables])
    found = [
        _Found(table, match.label, match.name, match.schema, requests)
        for table, (match, requests) in zip(tables, matches.tables.items(), strict=True)
    ]
    for index, request in enumerate(job.requests):
        if request.query and request.name:
            try:
                table = source.describe_query(request.query, request.name)
                found.append(_Found(table, request.name, request.name, request.schema, [index]))
            except TableferryError as error:
                if error.transient:
                    raise
                troubles.append(Trouble(request.name, request.name, request, error, may_be_typo=True))
    return found, troubles


def _require_readable(found: _Found, request: TableRequest) -> None:
    table = found.table
    if table.unreadable:
        raise Refused(table.unreadable)
    if table.hides_columns and not _asks_for_what_is_visible(found, request):
        raise Refused(table.hides_columns)
    if not table.columns:
        raise Refused(f"Table {found.label!r} has no columns in the source. Leave it out with --exclude.")


def _asks_for_what_is_visible(found: _Found, request: TableRequest) -> bool:
    if any(_column(typed, found) for typed in request.columns):
        return True
    left_out = {_denied_column(typed, found) for typed in request.exclude_columns}
    return bool(found.table.denied_columns) and left_out.issuperset(found.table.denied_columns)


def _unknown_columns(
    found: list[_Found], requests: list[TableRequest], job: Job, absent: list[Trouble]
) -> dict[_Found, UsageError]:
    """For each table whose options name a column that is not there. It may be a secret one, renamed.

    A table's own option must name a column of that table, and the job's a column of any. If nothing says which table
    an option was meant for, it stops them all.
    """
    errors: dict[_Found, UsageError] = {}
    titles = {title for each in found for title in each.titles}
    own_references = set()
    for index, own in enumerate(job.own):
        tables = [each for each in found if index in each.requests]
        for reference in _references(own):
            own_references.add(reference)
            if error := _unknown_column(*reference, tables):
                errors |= dict.fromkeys(tables, error)
    shared = (each for request in requests for each in _references(request) if each not in own_references)
    for option, typed in dict.fromkeys(shared):
        if error := _unknown_column(option, typed, found):
            meant = [each for each in found if _is_meant(typed, each, titles)]
            if not (meant or _without_title(typed, (each.label for each in absent))):
                raise error
            errors |= dict.fromkeys(meant, error)
    return errors


def _request_for(found: _Found, job: Job) -> TableRequest:
    """Masks and excluded columns add up, so that naming a table never shows what a glob hides."""
    first, *others = found.requests
    masks = job.requests[first].mask
    for index in (*reversed(others), first):
        masks = masks | job.own[index].mask
    excluded = job.requests[first].exclude_columns + tuple(
        c for index in others for c in job.own[index].exclude_columns
    )
    return msgspec.structs.replace(job.requests[first], schema=found.schema, mask=masks, exclude_columns=excluded)


def _references(request: TableRequest) -> list[tuple[str, str]]:
    """The columns that the options name, other than those which every table has to have."""
    options = (
        "columns",
        "exclude_columns",
        "types",
        "mask",
        "key",
        *(each for each in TARGET_OPTIONS if each in NAME_LISTS),
    )
    references = [(option, typed) for option in options for typed in getattr(request, option)]
    references += [("partition_by", parse_partition(typed).column) for typed in request.partition_by]
    if request.cursor and mode_named(request.mode).follows_source:
        references.append(("cursor", request.cursor))
    return references


def _unknown_column(option: str, typed: str, tables: list[_Found]) -> UsageError | None:
    if not tables or any(_column(typed, found) for found in tables):
        return None
    if option == "exclude_columns" and any(_denied_column(typed, found) for found in tables):
        return None
    names = [f"{found.label}.{c.name}" if "." in typed else c.name for found in tables for c in found.table.columns]
    hint = suggest(typed, names) or f" There are: {some(list(dict.fromkeys(names)))}."
    place = f"table {tables[0].label!r} has no" if len(tables) == 1 else "no chosen table has a"
    for found in tables:
        if found.table.hides_columns:
            limit = found.table.hides_columns
            return UsageError(f"{flag(option)}: {place} column {typed!r} that this user may read. {limit}")
    return UsageError(f"{flag(option)}: {place} column {typed!r}.{hint}")


def _column(typed: str, found: _Found) -> str | None:
    """The column of this table that COLUMN or TABLE.COLUMN means."""
    return _among([column.name for column in found.table.columns], typed, found)


def _denied_column(typed: str, found: _Found) -> str | None:
    return _among(found.table.denied_columns, typed, found)


def _among(names: Sequence[str], typed: str, found: _Found) -> str | None:
    return next(
        filter(None, (find(spelling, names) for spelling in (typed, *_without_title(typed, found.titles)))), None
    )


def _without_title(typed: str, titles: Iterable[str]) -> list[str]:
    """What is left of TABLE.COLUMN, for each of the titles that it starts with."""
    return [typed[len(t) + 1 :] for t in titles if typed[: len(t) + 1].casefold() == f"{t}.".casefold()]


def _is_meant(typed: str, found: _Found, titles: Iterable[str]) -> bool:
    """Whether TABLE.COLUMN is about this table. The longest title wins, since a table may be named like a schema."""
    own = _without_title(typed, found.titles)
    return bool(own) and all(len(min(own, key=len)) <= len(rest) for rest in _without_title(typed, titles))


def _choose_columns(found: _Found, request: TableRequest, titles: set[str]) -> ChosenTable:
    """`titles` are those of all the job's tables."""
    table, label = found.table, found.label

    def optional(typed: Iterable[str]) -> dict[str, str]:
        """What was typed for each column that this table has. TABLE.COLUMN comes last, and so wins."""
        return {column: each for each in sorted(typed, key=len) if (column := _column(each, found))}

    def required(option: str, typed: Iterable[str | None]) -> tuple[str, ...]:
        columns = {each: _column(each, found) for each in typed if each is not None}
        for each, column in columns.items():
            if column is None:
                hint = suggest(each, (column.name for column in table.columns))
                raise UsageError(f"{flag(option)}: table {label!r} has no column {each!r}.{hint}")
        return tuple(dict.fromkeys(filter(None, columns.values())))

    def ours(typed: Iterable[str]) -> list[str]:
        """Without each TABLE.COLUMN that is another table's."""
        return [
            each
            for each in typed
            if _column(each, found) or _is_meant(each, found, titles) or not _without_title(each, titles)
        ]

    def target_options() -> dict[str, tuple[str, ...]]:
        options = {}
        for option in TARGET_OPTIONS:
            typed = getattr(request, option)
            if columns := required(option, ours(typed) if option in NAME_LISTS else [typed]):
                options[option] = columns
        return options

    listed = optional(request.columns)
    dropped = optional(request.exclude_columns)
    columns = [column for column in table.columns if column.name not in dropped]
    if ours(request.columns):
        columns = sorted((c for c in columns if c.name in listed), key=lambda c: request.columns.index(listed[c.name]))
    if not columns:
        raise UsageError(f"Table {label!r} is left with no columns. Check --columns and --exclude-columns.")
    if len(columns) > MAX_COLUMNS:
        raise Refused(f"Table {label!r} has more than {MAX_COLUMNS:,} columns. Choose among them with --columns.")
    copied = {column.name for column in columns}
    follows_source = mode_named(request.mode).follows_source
    # A mirror reads every row of a table that lacks the cursor.
    cursor = optional(filter(None, [request.cursor])) if follows_source else required("cursor", [request.cursor])
    # A table that lacks the column is not partitioned by it. TABLE.COLUMN wins, as in `optional`.
    fields = sorted(map(parse_partition, request.partition_by), key=lambda each: "." in each.column)
    partitions = {column: replace(each, column=column) for each in fields if (column := _column(each.column, found))}
    for column in partitions.keys() - copied:
        raise UsageError(f"Table {label!r} is partitioned by {column!r}, so that has to be copied too.")
    chosen = ChosenTable(
        replace(table, columns=tuple(columns)),
        label,
        found.name,
        request,
        excluded=tuple(dropped),
        omitted=tuple(column.name for column in table.columns if column.name not in copied),
        types={c: parse_type(request.types[typed]) for c, typed in optional(request.types).items() if c in copied},
        masks={c: request.mask[typed] for c, typed in optional(request.mask).items() if c in copied},
        key=required("key", ours(request.key)),
        cursor=next(iter(cursor), None),
        target_options=target_options(),
        partition_by=tuple(partitions.values()),
        lists_columns=bool(ours(request.columns)),
    )
    chosen = replace(chosen, key=chosen.key or default_key(chosen), has_named_key=bool(chosen.key))
    if follows_source and not (chosen.key and chosen.cursor in copied - chosen.masks.keys()):
        chosen = replace(chosen, cursor=None)
    for column in (*chosen.key, chosen.cursor, *chain(*chosen.target_options.values())):
        if column is not None and column not in copied:
            raise UsageError(f"Table {label!r}: {column!r} is a key or the cursor, so it has to be copied too.")
    _require_key(chosen)
    return chosen


def _require_key(chosen: ChosenTable) -> None:
    label, request = f"Table {chosen.label!r}", chosen.request
    if chosen.mode.needs_key and not chosen.key:
        raise UsageError(
            f"{label} has no primary key among the copied columns, nor a unique index on NOT NULL columns. "
            "Name its key with --key, or use --mode mirror, which needs none."
        )
    if chosen.cursor and not chosen.key and not request.trust_cursor:
        raise UsageError(
            f"{label} has no primary key, so rows that commit late cannot be found. "
            "Name a key with --key, or accept that risk with --trust-cursor."
        )
    for name, mask in chosen.masks.items():
        if name == chosen.cursor or (mask == "null" and name in chosen.key):
            raise UsageError(f"{label}: {name!r} is its key or cursor, and cannot be masked with {mask}.")

"""Which tables of the source a job's names, globs and renames mean."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import msgspec

from tableferry.engine.discovery.source_catalog import UNNAMED_SCHEMA, Catalog, fits, schema_of
from tableferry.engine.planning.names import find, some
from tableferry.errors import SourceError, UsageError, suggest
from tableferry.job.options import (
    ONE_NAME_FOR_ONE_TABLE,
    SOURCE_SCHEMA,
    Job,
    TableRequest,
    has_schema_glob,
    is_glob,
    split_names,
)
from tableferry.model.schema import OWN_PREFIX
from tableferry.sources.base import Entry, Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Match:
    entry: Entry
    label: str
    # In the target. No schema means the default one.
    name: str
    schema: str | None


@dataclass(frozen=True)
class Missing:
    """A name that the source does not have."""

    label: str
    name: str
    request: TableRequest
    error: UsageError


@dataclass(frozen=True)
class Matches:
    # Each table, with the indexes of the requests that mean it. The first of them has the say.
    tables: dict[Match, list[int]]
    missing: list[Missing]
    notes: list[str]  # whole sentences on what the job leaves out


def match_tables(source: Source, job: Job, taken_before: Callable[[], set[str]] = set) -> Matches:
    """A glob keeps the labels that it has `taken_before`, even if they now belong to views or partitions."""
    catalog = Catalog(source)
    matcher = _Matcher(catalog, taken_before)
    named: dict[tuple[Entry, str, str | None], tuple[Match, int]] = {}
    globbed: list[tuple[Match, int]] = []
    for index, request in enumerate(job.requests):
        if request.query is not None:
            continue
        for match, is_named in matcher.match(request.table, request.name, request):
            if not is_named:
                globbed.append((match, index))
                continue
            _, first = named.setdefault((match.entry, match.name, match.schema), (match, index))
            if _options(job.requests[first]) != _options(request):
                raise UsageError(
                    f"Table {match.label!r} is there twice with different options. Keep one, or rename it."
                )
    # A table that is named keeps its own options, whatever globs match it as well.
    matches = {match: [index] for match, index in named.values()}
    by_entry: dict[Entry, list[list[int]]] = {}
    for match, requests in matches.items():
        by_entry.setdefault(match.entry, []).append(requests)
    for match, index in globbed:
        if match.entry not in by_entry:
            by_entry[match.entry] = [matches.setdefault(match, [])]
        for requests in by_entry[match.entry]:
            requests.append(index)
    unwanted = {entry for glob in job.exclude for entry in _excluded(glob, list(by_entry), matcher)}
    tables = {}
    for match, requests in matches.items():
        if match.entry not in unwanted:
            schema = matcher.target_schema([job.requests[index] for index in requests], schema_of(match.entry))
            tables[replace(match, schema=schema)] = requests
    notes = []
    if matcher.takes_default_schema and not job.only:
        taken = {schema_of(entry) for entry in by_entry} | {each.schema for each in catalog.tables(None) if each.schema}
        if note := catalog.note_on_other_schemas(taken, job.exclude):
            notes.append(note)
    return Matches(tables, matcher.missing(), notes)


def _options(request: TableRequest) -> TableRequest:
    return msgspec.structs.replace(request, table=None, name=None)


@dataclass(frozen=True)
class _Reading:
    """One way to take apart what was typed, which may hold several dots."""

    prefix: str  # a schema and its dot, or nothing for the default schema
    table: str
    entries: Sequence[Entry]  # all those of that schema


class _Matcher:
    def __init__(self, catalog: Catalog, taken_before: Callable[[], set[str]]) -> None:
        self.catalog = catalog
        self._taken_before = cache(taken_before)  # it asks the target, which few jobs need
        self.takes_default_schema = False  # the whole of it, without naming it
        self._keeps_schemas = False  # a glob has chosen among the schemas, and nothing says where they go
        self._missing: list[tuple[Missing, str]] = []  # each with the schema in which it was looked for
        self._lacks_default_schema = False

    def match(self, typed: str | None, name: str | None, request: TableRequest) -> list[tuple[Match, bool]]:
        """The tables that `typed` means, each with whether it was named outright. A real name wins over any syntax."""
        if typed is None:
            self.takes_default_schema = True
            tables = [entry for entry in self.catalog.tables(None) if not _is_ours(entry)]
            tables = _with_own_data([entry for entry in tables if self._counts_as_table(entry, entry.name)])
            if name is not None and len(tables) > 1:
                raise UsageError(ONE_NAME_FOR_ONE_TABLE)
            return [(Match(entry, entry.name, name or entry.name, request.schema), False) for entry in tables]
        readings = []
        for reading in self._readings(typed):
            if (exact := find(reading.table, (entry.name for entry in reading.entries))) is not None:
                entry = next(entry for entry in reading.entries if entry.name == exact)
                return [(Match(entry, reading.prefix + exact, name or exact, request.schema), True)]
            readings.append(reading)
        if name is None and len(several := split_names(typed)) > 1:
            return [match for each in several for match in self.match(each, None, request)]
        old, renames, new = typed.rpartition("=")
        if name is None and renames and old.strip() and new.strip():
            return self.match(old.strip(), new.strip(), request)
        labels = self._across_schemas(typed, readings, request) or _within_a_schema(readings)
        if not labels:
            self._note_missing(typed, name, request, readings)
            return []
        if name is not None and len(labels) > 1:
            raise UsageError(f"{typed!r} matches {len(labels)} tables, which cannot all be named {name!r}.")
        self.takes_default_schema |= typed == "*"
        # A partition's rows come with its table, and a view is copied only when it is all that fits.
        has_tables = not all(entry.derived for entry in labels)
        tables = [entry for entry in labels if not has_tables or self._counts_as_table(entry, labels[entry])]
        entries = _with_own_data(tables)
        return [(Match(entry, labels[entry], name or entry.name, request.schema), False) for entry in entries]

    def target_schema(self, requests: Sequence[TableRequest], source_schema: str) -> str | None:
        """Once every request has been matched."""
        for request in requests:
            if request.schema is not None:
                return request.schema.replace(SOURCE_SCHEMA, source_schema)
        return source_schema if self._keeps_schemas else None

    def missing(self) -> list[Missing]:
        """Each with the schema in which an earlier run would have put it."""
        return [
            replace(each, request=msgspec.structs.replace(each.request, schema=self.target_schema([each.request], at)))
            for each, at in self._missing
        ]

    def default_tables(self) -> list[Entry]:
        """Empty for a connection that has no default schema, through which a table is named with its own."""
        try:
            return [] if self._lacks_default_schema else self.catalog.tables(None)
        except (UsageError, SourceError) as error:
            if error.transient or not self.catalog.schemas():
                raise
            self._lacks_default_schema = True
            return []

    def _counts_as_table(self, entry: Entry, label: str) -> bool:
        return not entry.derived or label in self._taken_before()

    def _readings(self, typed: str) -> Iterator[_Reading]:
        """The default schema, and only if that is not enough each that `typed` may start with."""
        dots = [at for at, character in enumerate(typed[:-1]) if character == "." and at > 0]
        yield _Reading("", typed, self.default_tables() if dots else self.catalog.tables(None))
        for at in dots:
            yield _Reading(typed[: at + 1], typed[at + 1 :], self.catalog.tables(typed[:at]))

    def _across_schemas(self, typed: str, readings: Sequence[_Reading], request: TableRequest) -> dict[Entry, str]:
        """The tables that fit a glob in the schema part, each with its label."""
        if not has_schema_glob(typed) or any(reading.entries for reading in readings[1:]):
            return {}
        schema_glob, _, glob = typed.partition(".")
        entries = _fitting(self.catalog.tables_of_schemas(schema_glob, self.default_tables()), glob)
        if entries and request.schema is None:
            self._keeps_schemas = True
        return {entry: f"{entry.schema}.{entry.name}" if entry.schema else entry.name for entry in entries}

    def _note_missing(self, typed: str, name: str | None, request: TableRequest, readings: Sequence[_Reading]) -> None:
        known = [reading.prefix + entry.name for reading in readings for entry in reading.entries]
        if has_schema_glob(typed) and self.catalog.schemas():
            hint = f" Its schemas are: {some(self.catalog.schemas())}."
        else:
            hint = suggest(typed, known) or (f" It has: {some(known)}." if known else " It has no tables.")
        error = UsageError(f"The source has no table {typed!r}.{hint}")
        likeliest = readings[:2][-1]
        schema = schema_of(likeliest.entries[0]) if likeliest.entries else likeliest.prefix[:-1] or UNNAMED_SCHEMA
        self._missing.append((Missing(typed, name or likeliest.table, request, error), schema))


def _within_a_schema(readings: Sequence[_Reading]) -> dict[Entry, str]:
    """The tables that fit a glob, each with its label."""
    for reading in readings:
        if entries := _fitting(reading.entries, reading.table):
            return {entry: reading.prefix + entry.name for entry in entries}
    return {}


def _fitting(entries: Sequence[Entry], glob: str) -> list[Entry]:
    return [entry for entry in entries if fits(entry.name, glob) and not _is_ours(entry)]


def _excluded(glob: str, chosen: list[Entry], matcher: _Matcher) -> list[Entry]:
    def fitting(pattern: str, entries: list[Entry]) -> list[Entry]:
        spellings = ((entry, name) for entry in entries for name in (entry.name, f"{schema_of(entry)}.{entry.name}"))
        return [entry for entry, name in spellings if name.casefold() == pattern.casefold() or fits(name, pattern)]

    found = fitting(glob, chosen)
    # Only a warning, since a job should not fail on the day that an unwanted table is dropped.
    if not found and not is_glob(glob):
        schema, _, table = glob.partition(".")
        elsewhere = matcher.catalog.tables(schema) if schema and table else matcher.default_tables()
        if not fitting(glob, elsewhere):
            if any(fits(schema_of(entry), glob) for entry in chosen if entry.schema):
                log.warning("--exclude %r matches no table. To leave out that schema, write %r.", glob, f"{glob}.*")
            elif hint := suggest(table or glob, (entry.name for entry in chosen)):
                log.warning("--exclude %r matches no table.%s", glob, hint)
    return found


def _with_own_data(entries: list[Entry]) -> list[Entry]:
    if left_out := [f"{entry.name!r} ({entry.left_out_as})" for entry in entries if entry.left_out_as]:
        log.warning("Left out, as they hold no data of their own: %s.", ", ".join(left_out))
    return [entry for entry in entries if not entry.left_out_as]


def _is_ours(entry: Entry) -> bool:
    return entry.name.lower().startswith(OWN_PREFIX)

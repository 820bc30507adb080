"""What a table of files is, wherever the files are. A subclass supplies the storage."""

from __future__ import annotations

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import isfinite
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from tableferry.endpoint import Endpoint
from tableferry.errors import CheckFailed, Refused, TargetError, UsageError
from tableferry.records import MANIFEST_NAME, Format, Load, Manifest, ManifestColumn, Part
from tableferry.schema import Column, Type, arrow_schema, parse_type
from tableferry.targets.base import Changes, Landing, Stage, Stored, StoredColumn, Target, TargetOptions
from tableferry.targets.files.csv import read_csv, write_csv
from tableferry.targets.parts import write_parquet
from tableferry.totals import Measure, Tally, Totals

if TYPE_CHECKING:
    from tableferry.batches import Batches
    from tableferry.targets.base import Reader, Streams

# Parts wait in this folder, beside the tables' own.
STAGING = ".tableferry"
# Their names end so, and no glob over the whole target finds a part before it is published.
UNPUBLISHED = ".tmp"
DATA_SUFFIXES = (".parquet", ".csv")

_LONGEST_NAME = 255
_RUN_IDS_KEPT_BY_A_REPLACE = 1000


class FileTarget(Target):
    holds_files = True

    def __init__(self, endpoint: Endpoint, options: TargetOptions) -> None:
        if options.schema is not None:
            raise UsageError("--schema is for databases. For files, make it the last folder of the target.")
        self.endpoint = endpoint
        self.options = options
        self.concurrency = options.workers
        self._manifests: dict[str, Manifest | None] = {}

    @abstractmethod
    def look(self, tables: Sequence[str]) -> list[Manifest | bool]:
        """For each table its manifest or, if it has none, whether its folder holds data files all the same."""

    @abstractmethod
    def open_part(self, table: str, name: str) -> AbstractContextManager[Any]:
        """A published part, as a seekable binary file."""

    @abstractmethod
    def staging(self, table: str) -> AbstractContextManager[Staging]:
        """A private place for new parts, which is removed afterwards. Clears what dead runs left."""

    def table_name(self, name: str) -> str:
        # Whatever would leave the folder, hide it or upset a terminal is percent-encoded.
        folder = re.sub(r"[/\\\x00-\x1f\x7f]", lambda match: quote(match[0], safe=""), name)
        folder = re.sub(r"^\.", "%2E", folder)
        if not 0 < len(folder.encode()) <= _LONGEST_NAME:
            raise Refused(f"{name!r} cannot name a folder, which takes 1 to 255 bytes. Rename it with -t OLD=NEW.")
        return folder

    def column_name(self, name: str) -> str:
        return name

    def new_column(self, name: str, source: Type) -> StoredColumn:
        stored = source.unsized
        return StoredColumn(name, stored, str(stored))

    def inspect(self, names: Sequence[str]) -> list[Stored]:
        return [self._stored(name, found) for name, found in zip(names, self.look(names), strict=True)]

    def statements(self, landing: Landing) -> list[str]:
        if landing.sort_key or landing.dist_key:
            raise UsageError("--sort-key and --dist-key are for Redshift, not for files. Leave them out.")
        folder, form = f"{str(self.endpoint).rstrip('/')}/{landing.name}/", self._format(landing)
        return [
            f"-- write {form} parts under {STAGING}/, and check their totals and sizes",
            f"-- {'add them to' if landing.mode == 'append' else 'make them the whole of'} {folder}*.{form}",
            f"-- write {folder}{MANIFEST_NAME}",
        ]

    @contextmanager
    def stage(self, landing: Landing) -> Iterator[Stage]:
        with self.staging(landing.name) as staging:
            yield FileStage(self, staging, landing, self._format(landing), self._manifests[landing.name])

    def read(self, name: str, columns: Sequence[Column], since: tuple[Column, str] | None = None) -> Batches:
        manifest = self._manifests[name]
        assert manifest is not None
        return _read(manifest, columns, lambda part: self.open_part(name, part))

    def _stored(self, name: str, found: Manifest | bool) -> Stored:
        if isinstance(found, bool):
            self._manifests[name] = None
            return Stored(name, () if found else None)
        self._manifests[name] = found
        has_run = self.options.run_id in (found.load.run_id, *found.earlier_run_ids)
        return Stored(name, _columns(found), found.load, has_run)

    def _format(self, landing: Landing) -> Format:
        old = self._manifests[landing.name]
        if landing.mode == "append" and old is not None:
            if self.options.format not in (None, old.format):
                raise Refused(
                    f"{landing.name!r} is stored as {old.format}. Use --format {old.format} or --mode replace."
                )
            return old.format
        return self.options.format or "parquet"


class Staging(ABC):
    """New parts of one table, out of sight of its readers."""

    @abstractmethod
    def create(self, name: str) -> AbstractContextManager[Any]:
        """A binary file to write, with `tell`; `write` returns its count."""

    @abstractmethod
    def open(self, name: str) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def size(self, name: str) -> int:
        """By the storage's own account."""

    @abstractmethod
    def publish(self, manifest: Manifest, new: Sequence[Part], old: Manifest | None) -> None:
        """Make the table's data files exactly the manifest's parts. Raises `Conflict` if `old` is not current."""


class FileStage(Stage):
    def __init__(
        self, target: FileTarget, staging: Staging, landing: Landing, form: Format, old: Manifest | None
    ) -> None:
        self._target = target
        self._staging = staging
        self._landing = landing
        self._format = form
        self._old = old
        self._parts: list[Part] = []
        # No name is ever used twice, so a reader who listed the old parts cannot open a new one by mistake.
        self._prefix = f"part-{old.load.number + 1 if old else 1:06}-{uuid.uuid4().hex[:8]}-"

    def load(self, streams: Streams) -> Totals:
        columns = self._landing.columns
        write = write_parquet if self._format == "parquet" else write_csv
        written = write(streams, columns, lambda name: self._staging.create(self._prefix + name))
        self._parts = [replace(each.part, name=self._prefix + each.part.name) for each in written]
        for part in self._parts:
            if (size := self._staging.size(part.name)) != part.bytes:
                raise CheckFailed(
                    f"{part.bytes:,} bytes were written to {part.name}, but it holds {size:,}, so "
                    f"{self._landing.name!r} is left as it was. Check the storage, and run again."
                )
        tally = Tally(columns)
        for each in written:
            tally.include(each.totals)
        for index, measures in enumerate(tally.totals.columns):
            if not all(Measure.NULLS in each.totals.columns[index] for each in written):
                measures.clear()  # some part does not say
            elif not all(isfinite(measures.get(bound, 0)) for bound in (Measure.MIN, Measure.MAX)):
                del measures[Measure.MIN], measures[Measure.MAX]  # a footer's bounds take in infinity, and ours do not
        return tally.totals

    def publish(self, record: Load, approve: Callable[[Reader], None] | None = None) -> Changes:
        old, appends = self._old, self._landing.mode == "append"
        kept = old.parts if old and appends else []
        new = [part for part in self._parts if part.rows] or ([] if kept else self._parts)
        run_ids = [*old.earlier_run_ids, old.load.run_id] if old else []
        manifest = Manifest(
            format=self._format,
            rows=sum(part.rows for part in kept + new),
            columns=[ManifestColumn(column.name, str(column.type)) for column in self._landing.columns],
            parts=kept + new,
            load=record,
            earlier_run_ids=run_ids if appends else run_ids[-_RUN_IDS_KEPT_BY_A_REPLACE:],
        )
        if approve is not None:
            approve(lambda columns: _read(manifest, columns, self._open_part))
        self._staging.publish(manifest, new, old)
        return Changes(inserted=record.rows)

    def _open_part(self, name: str) -> AbstractContextManager[Any]:
        is_new = name.startswith(self._prefix)
        return self._staging.open(name) if is_new else self._target.open_part(self._landing.name, name)


def load_number(name: str) -> int:
    """Which of its table's loads a part was written for; 0 if we did not name the file."""
    found = re.match(r"part-(\d{6,})-[0-9a-f]{8}-\d{3,}-\d{5,}\.", name)
    return int(found[1]) if found else 0


def _columns(manifest: Manifest) -> tuple[StoredColumn, ...]:
    return tuple(StoredColumn(column.name, parse_type(column.type), column.type) for column in manifest.columns)


def _read(
    manifest: Manifest, columns: Sequence[Column], open_part: Callable[[str], AbstractContextManager[Any]]
) -> Batches:
    for part in manifest.parts:
        try:
            with open_part(part.name) as file:
                if manifest.format == "csv":
                    yield from read_csv(file, part, _columns(manifest), columns)
                else:
                    yield from _read_parquet(file, columns)
        except (pa.ArrowException, OSError) as error:
            raise TargetError(
                f"Cannot read the part {part.name}: {error}. Copy the table again with --mode replace."
            ) from None


def _read_parquet(file: Any, columns: Sequence[Column]) -> Batches:
    schema = arrow_schema(columns)
    parquet = pq.ParquetFile(file, arrow_extensions_enabled=False, pre_buffer=False)
    for index in range(parquet.num_row_groups):
        # Our row groups are bounded in bytes, which no fixed count of rows would be.
        group = parquet.read_row_group(index, schema.names, use_threads=False)
        yield from group.select(schema.names).cast(schema).to_batches()

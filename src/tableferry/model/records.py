"""What a run leaves in its target. Users keep these: every later release must open them, so each has a version."""

import hashlib
from datetime import datetime
from typing import Literal

import msgspec

from tableferry.errors import TargetError
from tableferry.model.modes import ModeName, mode_named
from tableferry.model.partitions import Compression, PartitionField
from tableferry.model.schema import BINARY, INT64, OWN_PREFIX, Column

# Format 2 adds the modes mirror and history. Other records keep format 1, which every release reads.
FORMAT_VERSION = 2
# Format 3 is a manifest's alone. It adds parts in the folders of partitions, and compressed CSV.
MANIFEST_VERSION = 3
MANIFEST_NAME = "_manifest.json"
PIECE_PREFIX = OWN_PREFIX + "piece_"

Format = Literal["parquet", "csv"]
# A Parquet file is compressed inside, and its name does not show it.
CSV_SUFFIXES: dict[Compression | None, str] = {"gzip": ".csv.gz", "zstd": ".csv.zst"}


class Layout(msgspec.Struct, frozen=True):
    """How a very large table was cut into pieces."""

    chunks: list[str]


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where one job's cursor stands. A table has several if jobs with different filters load it."""

    options_digest: str = msgspec.field(name="recipe")  # as in `Load`
    cursor: str
    position: str | None = None  # the source's greatest cursor value, as text
    settled: str | None = None  # the greatest that was not in the future
    options: dict[str, str] = {}  # a digest of each thing that the position depends on
    # The columns that an append added to the table, each with the position before: earlier rows lack its values.
    added_after: dict[str, str | None] = {}
    # What an append's `options_digest` would be if its options named columns as the source does, where that differs.
    canonical_digest: str | None = None
    address: str | None = None  # a digest of where the source was, if that is not the identity that it is known by
    # When an append last found ids that the source had given out again, while more of those may still commit.
    reused_at: datetime | None = None


class NamedSource(msgspec.Struct, frozen=True):
    """A source that has loaded a table under a `name=`."""

    name: str
    address: str  # where it was last read
    known_as: str  # the identity from which the digests of its loads are made


class Fill(msgspec.Struct, frozen=True, omit_defaults=True):
    """Values that loads have put into some of a table's columns."""

    columns: list[str]
    mask: str | None = None  # as in `Load.masks`; None if they are in the clear
    source: str | None = None  # a digest of the table that they came from; None if there were several


class HashIndex(msgspec.Struct, frozen=True):
    """What is needed to read a table's segments in `_tableferry_hashes`."""

    bits: int  # of a row's hash, that give its part
    key: list[str]  # the table's key, or the columns that stand in for one
    built_for: int  # how many rows the table had when the index was last built whole
    key_types: list[str]


# A segment of an index: by how much it changes its part's count of rows and sum of hashes, and its encoded entries.
SEGMENT_COLUMNS = (
    Column("part", INT64),
    Column("row_count", INT64),
    Column("digest", INT64),
    Column("entries", BINARY),
)


class MirrorState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a mirror or a history knows of its table as a load left it."""

    shape: str  # a digest of the options under which this says anything
    rows: int | None = None  # that are live
    digest: int | None = None  # the sum of their hashes. A run with a cursor does not know it
    index: HashIndex | None = None
    has_repeated_keys: bool = False  # so it was loaded as a table with no key
    sized: dict[str, str] = {}  # the source's columns whose types were taken from their values, with those types
    is_logged: bool = False  # its rows came from a change log, so it has no index and no `fingerprint`
    glance: str | None = None  # a lesser fingerprint, which costs no scan
    fingerprint: str | None = None  # the target's own, which changes when someone else writes to the table


class DeclaredKey(msgspec.Struct, frozen=True):
    """A constraint that we have given a warehouse's table."""

    name: str
    columns: list[str]


class Load(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The record of one publish: a row of `_tableferry_loads`, or part of a manifest."""

    number: int  # 1 for a table's first load; a publish stops if its number has been taken
    run_id: str
    mode: ModeName
    source: str  # its name, or its address without secrets
    source_table: str
    rows: int
    loaded_at: datetime
    # Digests, as a filter may quote private values: of which rows were read, and of that and how they were shaped.
    source_digest: str = msgspec.field(name="origin")
    options_digest: str = msgspec.field(name="recipe")
    # A scrubbed record ends here, so each field below needs a default.
    cursor: str | None = None
    position: str | None = None  # this and `cursor` repeat the first bookmark
    bookmarks: list[Bookmark] = []  # the most recently used first
    key: list[str] = []  # the source's columns by which rows were merged
    declared_key: DeclaredKey | None = None
    types: dict[str, str] = {}  # the logical type that each of the target's columns had in the source
    masks: dict[str, str] = {}  # by the target's column: `null`, or `hash` and a short digest of its key
    hidden: str | None = None  # a digest of the names of the masked and left-out columns
    # What other loads since the last replace have put into the table, beyond what this one does. Release 0.1.0: None.
    earlier: list[Fill] | None = None
    shared: bool = False  # some of those were another job's, or the table was a user's
    # In a database, the catalog's identities of the table and of the records, and for a replace a digest of its totals.
    identity: str | None = None
    home: str | None = None
    contents: str | None = None
    totals: dict[str, dict[str, str]] = {}  # by column and measure. Only release 0.1.0 wrote them
    # For a load in pieces, how it was cut; and for one of those pieces, which snapshot it was read from.
    layout: Layout | None = None
    snapshot_id: str | None = msgspec.field(default=None, name="moment")
    known_as: str | None = None  # as in a `NamedSource`, if that is not `source`
    names: list[NamedSource] = []  # of all the table's sources, the most recently used first
    mirror: MirrorState | None = None

    @property
    def format_version(self) -> int:
        return 2 if mode_named(self.mode).follows_source else 1

    @property
    def source_identity(self) -> str:
        """The one from which its digests are made."""
        return self.known_as or self.source

    @property
    def lacks_history(self) -> bool:
        """Whether the table may hold values of earlier loads, which a record of release 0.1.0 does not mention."""
        return self.earlier is None and self.number > 1 and not mode_named(self.mode).overwrites


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str  # its path below the table's folder
    rows: int
    bytes: int
    longest_block: int = 0  # CSV only: no row is longer than this many bytes
    tail_crc32: int | None = None  # of its last 16 KiB, which tells it from another file of its size

    @property
    def folder(self) -> str:
        """Its partition's, with a slash at the end. Empty if it has none."""
        return self.name[: self.name.rfind("/") + 1]


class ManifestColumn(msgspec.Struct, frozen=True):
    name: str
    type: str


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """`_manifest.json`: the parts that make up a table of files."""

    format_version: int = 1  # the oldest that can say all this, so that older releases read what they can
    format: Format
    compression: Compression | None = None  # as the job gave it
    partition_by: tuple[PartitionField, ...] = ()
    rows: int
    columns: list[ManifestColumn]
    parts: list[Part]
    load: Load
    earlier_run_ids: list[str] = []
    superseded: list[str] = []  # S3 only: old parts that are to be deleted, if their names do not show them to be ours

    @property
    def suffix(self) -> str:
        return part_suffix(self.format, self.compression)

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"

    @classmethod
    def decode(cls, data: bytes, where: str) -> "Manifest":
        try:
            require_known_version(msgspec.json.decode(data, type=_Versioned).format_version, where, MANIFEST_VERSION)
            manifest = msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, RecursionError) as error:
            problem = str(error)
        else:
            if all(is_in_table(part.name) and "\\" not in part.name for part in manifest.parts):
                return manifest
            problem = "a part lies outside its folder"
        raise TargetError(f"{where} is not a tableferry manifest ({problem}). Move it away, or use another folder.")


class _Versioned(msgspec.Struct):
    format_version: int


def part_suffix(form: Format, compression: Compression | None) -> str:
    return CSV_SUFFIXES.get(compression, ".csv") if form == "csv" else ".parquet"


def is_in_table(path: str) -> bool:
    """Whether a file lies where a part could: right in the table's folder, or in those of partitions."""
    return all("=" in folder for folder in path.split("/")[:-1])


def require_known_version(version: int, where: str, newest: int = FORMAT_VERSION) -> None:
    if version > newest:
        raise TargetError(f"{where} was written by a newer tableferry (format {version}). Upgrade tableferry.")


def piece_prefix(table: str, scope: str) -> str:
    """How the names of a table's pieces start. Runs with the same `scope` share their pieces."""
    return f"{PIECE_PREFIX}{digest(table, scope)}_"


def digest(*parts: object) -> str:
    """A short name for JSON-like values that is the same in every process and release."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]

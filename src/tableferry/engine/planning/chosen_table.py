"""One table of a job with its options: what discovery finds, and planning starts from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from tableferry.job.options import Mask, TableRequest
from tableferry.model.modes import Mode, mode_named
from tableferry.model.partitions import PartitionField
from tableferry.model.records import Load
from tableferry.model.schema import Table, Type


@dataclass(frozen=True)
class ChosenTable:
    """Columns go by their exact names in the source."""

    table: Table  # with only the columns to copy
    label: str  # what messages call it
    name: str  # what it should be called in the target
    request: TableRequest
    excluded: tuple[str, ...] = ()
    omitted: tuple[str, ...] = ()  # those, and the ones that --columns does not list
    types: dict[str, Type] = field(default_factory=dict)
    masks: dict[str, Mask] = field(default_factory=dict)
    key: tuple[str, ...] = ()
    cursor: str | None = None
    target_options: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as in a `WritePlan`
    partition_by: tuple[PartitionField, ...] = ()
    lists_columns: bool = False  # `columns` names some of this table's, and not only those of others
    has_named_key: bool = False  # the job gave the `key`
    has_repeated_keys: bool = False  # so a mirror does without the source's key
    is_rewritten: bool = False  # a mirror in a target that cannot change rows: a change replaces the whole table

    @cached_property
    def mode(self) -> Mode:
        mode = mode_named(self.request.mode, self.request.deletes)
        return mode if self.key else mode.without_key

    @property
    def is_mirrored(self) -> bool:
        """Whether this run makes the table's live rows the source's, and no others."""
        return self.mode.follows_source and not self.request.backfill

    def without_key(self) -> ChosenTable:
        return replace(self, key=(), has_repeated_keys=True)

    @property
    def enforced_keys(self) -> list[tuple[str, ...]]:
        """The source's keys that lie within the job's, and so make it unique. An append goes by the primary key."""
        keys = [self.table.key, *self.table.unique_keys] if self.mode.upserts else [self.table.key]
        return [key for key in keys if key and set(key).issubset(self.key)]

    def follows_types(self, last: Load | None) -> bool:
        """Whether a column takes a new type without the user, which it does in a table that only we have filled."""
        is_made_anew = self.table.infers_types and self.starts_over and last is not None and not last.shared
        return self.mode.follows_source or is_made_anew

    @property
    def starts_over(self) -> bool:
        """Whether this run keeps none of the rows that the target has."""
        # Old versions cannot be read again, so a full refresh of a history only compares every row.
        is_refreshed = self.request.full_refresh and not self.mode.keeps_versions
        return self.mode.overwrites or self.is_rewritten or is_refreshed

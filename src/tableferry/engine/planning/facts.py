"""All that planning may know. Discovery asks the two ends, so that planning never has to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.engine.planning.source_names import SourceIdentity
from tableferry.model.records import Load
from tableferry.model.schema import Table, Type
from tableferry.targets.base import Capabilities, TargetColumn, TargetTable


@dataclass(frozen=True)
class TableFacts:
    chosen: ChosenTable
    table: Table  # the chosen one, with its final types
    stored: TargetTable
    source: SourceIdentity
    mask_key_digest: str | None = None  # if a column is hashed
    # By the target's name, each column that its values have outgrown, with a type for its old and new rows.
    outgrown: Mapping[str, Type] = field(default_factory=dict)
    # By the source's name, each column of numbers that becomes text, with the source's texts such as 3.0 and 1e-07.
    float_spellings: Mapping[str, set[str]] = field(default_factory=dict)
    has_users_values: bool = False  # in columns of their own. Known only if a column may be retyped
    moment: datetime = field(default_factory=lambda: datetime.now(UTC))  # the run's one time

    @property
    def continued_load(self) -> Load | None:
        """The last load, if this one keeps its rows.

        Not that of a table which was dropped, even if a failed load or a user has since created it again.
        """
        stored = self.stored
        if self.chosen.starts_over or stored.columns is None or stored.unclaimed or stored.is_remade:
            return None
        return stored.last


class TargetRules(Protocol):
    """The part of a `Target` that answers without a connection."""

    @property
    def capabilities(self) -> Capabilities: ...

    def column_name(self, name: str) -> str: ...

    def new_column(self, name: str, source: Type) -> TargetColumn: ...

    def existing_column(self, stored: TargetColumn, source: Type) -> TargetColumn: ...

    def widen(self, table: str, stored: TargetColumn, wider: TargetColumn) -> tuple[bool, str]: ...

"""Copy tables from operational databases into warehouses and files: fast, exact, all or nothing."""

from tableferry.api import copy, list_tables, plan, publish_pieces, read_job_file, split, stage_piece, verify
from tableferry.errors import (
    Cancelled,
    CheckFailed,
    Conflict,
    Refused,
    SourceError,
    TableferryError,
    TargetError,
    UsageError,
)
from tableferry.progress import Cancel, Progress
from tableferry.results import (
    ColumnPlan,
    Difference,
    Piece,
    Plan,
    Report,
    TablePlan,
    TableReport,
    TableVerification,
    Verification,
)

__all__ = [
    "Cancel",
    "Cancelled",
    "CheckFailed",
    "ColumnPlan",
    "Conflict",
    "Difference",
    "Piece",
    "Plan",
    "Progress",
    "Refused",
    "Report",
    "SourceError",
    "TablePlan",
    "TableReport",
    "TableVerification",
    "TableferryError",
    "TargetError",
    "UsageError",
    "Verification",
    "copy",
    "list_tables",
    "plan",
    "publish_pieces",
    "read_job_file",
    "split",
    "stage_piece",
    "verify",
]

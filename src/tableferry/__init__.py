"""Copy tables from operational databases into warehouses and files: fast, exact, all or nothing."""

from tableferry.api import copy, plan, read_job_file, verify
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
    "plan",
    "read_job_file",
    "verify",
]

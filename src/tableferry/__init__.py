"""Copy tables from operational databases into warehouses and files: fast, exact, all or nothing."""

# Names load on first use, so that the command can hear Ctrl-C before any slow import. `typing` is one.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tableferry.api import (
        check,
        copy,
        follow,
        list_tables,
        plan,
        publish_pieces,
        read_job_file,
        release,
        split,
        stage_piece,
        status,
        verify,
    )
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
    from tableferry.model.checks import CheckReport, CheckResult
    from tableferry.model.status import ReaderStatus, RunError, Status, TableStatus
    from tableferry.progress import Cancel, Progress
    from tableferry.results import (
        ColumnPlan,
        Difference,
        Piece,
        Plan,
        Release,
        ReleasedReader,
        Report,
        TablePlan,
        TableReport,
        TableVerification,
        Verification,
    )

else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import sys
        from importlib import import_module

        from tableferry import errors

        is_function = name.islower()
        if is_function and sys.platform == "win32":
            raise errors.TableferryError(errors.NOT_ON_WINDOWS)
        homes = ["api"] if is_function else ["errors", "progress", "results", "model.checks", "model.status"]
        modules = (import_module(f"{__name__}.{home}") for home in homes)
        return next(vars(module)[name] for module in modules if name in vars(module))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Cancel",
    "Cancelled",
    "CheckFailed",
    "CheckReport",
    "CheckResult",
    "ColumnPlan",
    "Conflict",
    "Difference",
    "Piece",
    "Plan",
    "Progress",
    "ReaderStatus",
    "Refused",
    "Release",
    "ReleasedReader",
    "Report",
    "RunError",
    "SourceError",
    "Status",
    "TablePlan",
    "TableReport",
    "TableStatus",
    "TableVerification",
    "TableferryError",
    "TargetError",
    "UsageError",
    "Verification",
    "check",
    "copy",
    "follow",
    "list_tables",
    "plan",
    "publish_pieces",
    "read_job_file",
    "release",
    "split",
    "stage_piece",
    "status",
    "verify",
]

"""SQLite as a source."""

from tableferry.sources.sqlite.source import SQLiteSource

__all__ = ["SQLiteSource"]

"""DuckDB as a source, so that an embedded copy can be sent on."""

from tableferry.sources.duckdb.source import DuckDBSource

__all__ = ["DuckDBSource"]

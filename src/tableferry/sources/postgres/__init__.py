"""PostgreSQL as a source."""

from tableferry.sources.postgres.source import PostgresSource

__all__ = ["PostgresSource"]

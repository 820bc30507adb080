"""PostgreSQL as a target."""

from tableferry.targets.postgres.target import PostgresTarget

__all__ = ["PostgresTarget"]

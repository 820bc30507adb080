"""Any other database: a SQLAlchemy URL, engine or connection, or a DB-API connection, through the plain reader."""

from tableferry.sources.generic.opening import open_generic

__all__ = ["open_generic"]

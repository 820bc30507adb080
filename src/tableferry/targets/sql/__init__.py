"""Stage, check and publish for every SQL target. A target supplies a `Dialect` and a `Session`."""

from tableferry.targets.sql.dialect import Dialect
from tableferry.targets.sql.session import Session
from tableferry.targets.sql.target import SqlTarget

__all__ = ["Dialect", "Session", "SqlTarget"]

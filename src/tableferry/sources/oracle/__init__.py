"""Oracle, through python-oracledb's Arrow fetch."""

from tableferry.errors import import_driver

import_driver("oracledb", "oracle")

from tableferry.sources.oracle.source import OracleSource  # noqa: E402

__all__ = ["OracleSource"]

"""MySQL and MariaDB."""

from tableferry.sources.mysql.source import MySQLSource

__all__ = ["MySQLSource"]

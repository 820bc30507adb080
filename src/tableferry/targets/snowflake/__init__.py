"""Snowflake: Parquet parts go to a temporary stage, from there into a temporary table, and then into the real one."""

from tableferry.targets.snowflake.target import SnowflakeTarget

__all__ = ["SnowflakeTarget"]

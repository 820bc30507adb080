"""Split a user's query at the rowids of the table that it scans, where that cannot change its rows.

The query's text is never rewritten. A common table expression takes the table's name, and holds a part of its rows.
"""

import re
import sqlite3
from collections.abc import Mapping

from tableferry.model.schema import quoted
from tableferry.sources.sqlite.definitions import Definition
from tableferry.sources.sqlite.driver import execute

# These are looked for in strings and comments too. A false alarm costs only speed.
_NOT_ROW_BY_ROW = re.compile(
    r"""
    (?<![a-z_]) (
        distinct | group | having | order | limit | over | right | full | values  # one row depends on another
        | rowid | _rowid_ | oid                                                   # which the part would not have
        | now | current_date | current_time | current_timestamp                   # each part would have its own
    ) \b
    | \( \s* \) | strftime \s* \( \s* '[^']*' \s* \)                              # given no time, they take "now"
    | \b select \b .* (?<![a-z_]) select \b
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_QUOTES = str.maketrans("", "", "\"'`[]")
_WHOLE_TABLE = re.compile(r"SCAN (?!.* USING ).*")
_PART = "tableferry_part"
_PART_OF_TABLE = f"SEARCH {_PART} USING INTEGER PRIMARY KEY (rowid>? AND rowid<?)"


def on_part(query: str, table: str, condition: str) -> str:
    """The query, as if the table had only the rows that meet the condition."""
    name = quoted(table)
    return f"WITH {name} AS (SELECT * FROM main.{name} AS {_PART} WHERE {condition}) {query}"


def candidates(query: str, schema: Mapping[str, Definition]) -> list[Definition]:
    """The tables that it names. None if its words rule out a split, or it names a view, which could hide anything."""
    if _NOT_ROW_BY_ROW.search(query):
        return []
    text = query.translate(_QUOTES).lower()
    named = [
        each
        for each in schema.values()
        if re.search(rf"(?<![a-z_]){re.escape(each.name.translate(_QUOTES).lower())}(?![a-z_0-9])", text)
    ]
    return named if all(each.root_page for each in named) else []


def is_split_by(connection: sqlite3.Connection, query: str, table: str, rowid: str) -> bool:
    """Whether each row of the result comes from one row of this candidate, and its parts add up to no more work."""
    try:
        outermost, *inner = _plan(connection, query)
        # Any other mention of the table would show among the inner steps.
        if _plan(connection, on_part(query, table, f"{rowid} BETWEEN 1 AND 2")) != [_PART_OF_TABLE, *inner]:
            return False
        if not _WHOLE_TABLE.fullmatch(outermost) or any("AUTOMATIC" in step or "BLOOM" in step for step in inner):
            return False  # an index serves it better, or each part would have to build one
        # An aggregate gives a row even for none.
        return not execute(connection, on_part(query, table, "0")).fetchall()
    except sqlite3.OperationalError:  # as when it has a WITH of its own
        return False


def _plan(connection: sqlite3.Connection, query: str) -> list[str]:
    return [step for *_, step in execute(connection, f"EXPLAIN QUERY PLAN {query}")]

"""How much memory DuckDB needs to delete rows.

For each vector that loses some of its rows, it notes who deleted each of all 2,048. Until the commit those notes cannot
be spilled, so a few deletes that are spread over a table take 8 bytes for each of its rows.
"""

from tableferry.connect import duck
from tableferry.targets.duckdb.key_ranges import has_row_ids
from tableferry.targets.sql import Session
from tableferry.targets.sql.row_clauses import RowClauses

_BYTES_A_VECTOR = 8 * duck.VECTOR_ROWS
# So few are not worth a scan of the keys.
MOST_UNCOUNTED_VECTORS = 2048


def needed_bytes(session: Session, rows: RowClauses, keys: int | None) -> int:
    """For the load's steps, which delete the rows of so many keys, if that is known."""
    mode = rows.write_plan.mode
    if rows.write_plan.creates or mode.keeps_versions or not (mode.upserts or mode.applies_deletes) or keys == 0:
        return 0
    vectors = int(session.rows(f"SELECT COUNT(*) FROM {rows.table}")[0][0]) // duck.VECTOR_ROWS
    vectors = min(vectors, keys or vectors)
    # It is only a bound, and DuckDB would fill the rest of a limit that is too high with cached blocks.
    if vectors > MOST_UNCOUNTED_VECTORS and has_row_ids(rows.write_plan):
        conditions = (rows.is_overwritten(), rows.is_removed())
        deleted = " UNION ALL ".join(f"SELECT rowid AS id FROM {rows.table} WHERE {each}" for each in conditions)
        vectors = session.rows(f"SELECT COUNT(DISTINCT id // {duck.VECTOR_ROWS}) FROM ({deleted})")[0][0]
    return vectors * _BYTES_A_VECTOR

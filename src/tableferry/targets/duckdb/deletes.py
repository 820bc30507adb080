"""How much memory DuckDB needs to delete rows.

For each vector that loses some of its rows, it notes who deleted each of all 2,048. Until the commit those notes cannot
be spilled, so a few deletes that are spread over a table take 8 bytes for each of its rows.
"""

from collections.abc import Sequence

from tableferry.connect import duck
from tableferry.targets.base import WritePlan
from tableferry.targets.duckdb.key_ranges import has_row_ids
from tableferry.targets.sql import Dialect, Session

_BYTES_A_VECTOR = 8 * duck.VECTOR_ROWS
# So few are not worth a scan of the keys.
MOST_UNCOUNTED_VECTORS = 2048


def needed_bytes(
    session: Session, dialect: Dialect, write_plan: WritePlan, deleted: Sequence[str], keys: int | None
) -> int:
    """See `Session.make_room_to_write`."""
    mode, table = write_plan.mode, dialect.table(write_plan.name)
    if write_plan.creates or mode.keeps_versions or not (mode.upserts or mode.applies_deletes) or keys == 0:
        return 0
    vectors = int(session.rows(f"SELECT COUNT(*) FROM {table}")[0][0]) // duck.VECTOR_ROWS
    vectors = min(vectors, keys or vectors)
    # It is only a bound, and DuckDB would fill the rest of a limit that is too high with cached blocks.
    if vectors > MOST_UNCOUNTED_VECTORS and has_row_ids(write_plan):
        ids = " UNION ALL ".join(f"SELECT rowid AS id FROM {table} WHERE {each}" for each in deleted)
        vectors = session.rows(f"SELECT COUNT(DISTINCT id // {duck.VECTOR_ROWS}) FROM ({ids})")[0][0]
    return vectors * _BYTES_A_VECTOR

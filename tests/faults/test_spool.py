"""What a spool counts is what it holds."""

import pyarrow as pa

from tableferry.engine.mirror.spool import Spool


def test_a_few_rows_do_not_keep_a_large_batch_alive():
    large = pa.record_batch({"id": pa.array(range(100_000)), "note": pa.repeat("some text", 100_000)})
    spool = Spool()

    spool.add(large.slice(50, 10))

    (held,) = spool.replay()
    assert held == large.slice(50, 10)
    assert held.get_total_buffer_size() < 2 * spool.size

"""Rows sorted into their files on local disk, so that each object can say how many its export has."""

from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.airflow.s3.layout import Layout

Labelled = Iterator[tuple[str, pa.RecordBatch]]


class Spool:
    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        self._file, self._schema = file, schema
        self._spans: dict[str, list[tuple[int, int]]] = {}

    def fill(self, batches: Iterable[pa.RecordBatch], layout: Layout) -> list[str]:
        """Returns the files' labels. No rows still make one file, or the last export's would pass for this one's."""
        for label, batch in _grouped(batches, layout) if layout.group_by else _counted(batches, layout):
            self._spans.setdefault(label, []).append((self._file.tell(), self._file.write(batch.serialize())))
        return list(self._spans) or [layout.first_label]

    def read(self, label: str) -> Iterator[pa.RecordBatch]:
        for start, size in self._spans.get(label, ()):
            self._file.seek(start)
            yield pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), self._schema)


def _counted(batches: Iterable[pa.RecordBatch], layout: Layout) -> Labelled:
    size, done = layout.rows_a_file or 2**62, 0
    for batch in batches:
        while batch.num_rows:
            number, filled = divmod(done, size)
            taken = batch.slice(0, size - filled)
            yield str(number) if number else layout.first_label, taken
            batch, done = batch.slice(taken.num_rows), done + taken.num_rows


def _grouped(batches: Iterable[pa.RecordBatch], layout: Layout) -> Labelled:
    """The stock operator names a file by its first key alone, and gives 0, false and '' no suffix."""
    for batch in batches:
        for name in layout.group_by if layout.drops_null_groups else ():
            batch = batch.filter(batch.column(name).is_valid())
        keys = batch.column(layout.group_by[0])
        if pa.types.is_decimal64(keys.type):  # Arrow cannot hash these
            keys = keys.cast(pa.decimal128(keys.type.precision, keys.type.scale))
        groups = pc.dictionary_encode(keys, null_encoding="encode")
        order = pc.sort_indices(groups.indices)  # stable, so rows keep their order
        ordered, start = batch.take(order), 0
        for group in pc.value_counts(groups.indices.take(order)).to_pylist():
            value = groups.dictionary[group["values"]].as_py()
            yield "nan" if value is None else str(value or ""), ordered.slice(start, group["counts"])
            start += group["counts"]

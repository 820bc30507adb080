"""A table of text files, whose types are those of all its values.

The first rows of a CSV table suggest its types, and a read checks each value as it converts it. So the files are parsed
once, unless a later value proves a type wrong: then they are scanned, and the engine starts again.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from tableferry.connect.file_names import is_compressed
from tableferry.errors import SourceError
from tableferry.model.records import digest
from tableferry.model.schema import TEXT, Column, Table, arrow_schema
from tableferry.model.text_files import TextOptions
from tableferry.sources.base import Retype
from tableferry.sources.files.base import (
    INFERRED,
    INFERRED_FROM_JSON,
    Check,
    FileFormat,
    FileTable,
    as_spelled,
    is_as_spelled,
)
from tableferry.sources.files.listing import File, for_each_file
from tableferry.sources.files.partitions import absent_column, partition_columns
from tableferry.sources.files.text.blocks import Block, Fields, TextFile
from tableferry.sources.files.text.csv_file import CsvFile
from tableferry.sources.files.text.inference import Guess, Inference
from tableferry.sources.files.text.json_lines import JsonLinesFile, unquoted
from tableferry.sources.files.text.spellings import csv_spellings, json_spellings
from tableferry.support.memory import release_freed
from tableferry.support.streams import mapped

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

T = TypeVar("T")

# Less than a block. Files of up to this size are scanned whole at the start.
SAMPLE_BYTES = 3 << 20
_USUAL_COMPRESSION = 4


class CsvFormat(FileFormat):
    title = "CSV"

    def __init__(self, options: TextOptions, workers: int) -> None:
        self._options, self._workers = options, workers
        self._open = cache(lambda file: CsvFile(file, options))

    def column_names(self, files: Sequence[File]) -> Iterable[Collection[str]]:
        return _spelled_alike(for_each_file(self._open, files))

    def open_table(self, name: str, files: Sequence[File]) -> FileTable:
        opened = for_each_file(self._open, files)
        for each, names in zip(opened, _spelled_alike(opened), strict=True):
            each.names = names
        spellings = csv_spellings(self._options, any(each.layout.delimiter != "," for each in opened))
        inference = Inference(spellings, lambda texts: texts, ["", *self._options.null_text])
        spare = {name for each in opened for name in each.unnamed if self._options.header != 0}
        return TextTable(name, opened, inference, self._options, self._workers, spare)


def _spelled_alike(files: Sequence[CsvFile]) -> list[list[str]]:
    """Each file's names, in the case that the first file to have them gives them."""
    first: dict[str, str] = {}
    return [[first.setdefault(name.casefold(), name) for name in file.names] for file in files]


class JsonLinesFormat(FileFormat):
    title = "JSON Lines"

    def __init__(self, options: TextOptions) -> None:
        self._options = options
        self._open = cache(lambda file: JsonLinesFile(file, options))

    def column_names(self, files: Sequence[File]) -> Iterable[Collection[str]]:
        return [each.names for each in for_each_file(self._open, files)]

    def open_table(self, name: str, files: Sequence[File]) -> FileTable:
        inference = Inference(json_spellings(self._options), unquoted, None)
        # Its parser holds the interpreter's lock, so more threads would gain nothing.
        return TextTable(name, for_each_file(self._open, files), inference, self._options, workers=1, has_header=False)


@dataclass
class _Survey:
    guesses: dict[str, Guess] = field(default_factory=dict)
    rows: int = 0
    size: int = 0  # of those rows
    is_whole: bool = False


class TextTable(FileTable):
    def __init__(
        self,
        name: str,
        files: Sequence[TextFile],
        inference: Inference,
        options: TextOptions,
        workers: int,
        spare: Collection[str] = (),
        has_header: bool = True,
    ) -> None:
        """The `spare` columns are left out if they are empty. With no header, the last row may bring a new column."""
        self._files, self._inference, self._workers = files, inference, workers
        self._scanning = threading.Lock()
        self._left_out: dict[tuple[str, int], int] = {}
        guesses = {name: Guess() for file in files for name in file.names}
        self._survey = self._scan(guesses, lambda: None, SAMPLE_BYTES if has_header else None)
        if any(self._survey.guesses[name].spelling is None for name in spare):
            self._scan_whole(lambda: None)
        guesses = {n: guess for n, guess in self._survey.guesses.items() if guess.spelling or n not in spare}
        if not guesses:
            raise SourceError(f"{files[0].file.shown} is empty, so it has no columns. Check what wrote it.")
        detail = INFERRED if has_header else INFERRED_FROM_JSON
        columns = [
            Column(name, guess.type, detail=detail, is_untyped=not guess.spelling) for name, guess in guesses.items()
        ]
        columns += partition_columns([each.file for each in files], guesses)
        self.described = Table(
            name,
            tuple(columns),
            estimated_rows=self._estimated_rows(),
            estimated_bytes=sum(self.unit_sizes()),
            notes=tuple(dict.fromkeys(note for file in files for note in file.notes)),
            infers_types=True,
            revision=digest(astuple(options)),
        )

    def finalize_types(self, table: Table, as_text: Collection[str], thorough: bool, check: Check) -> Table:
        if thorough:
            self._scan_whole(check)
        columns = tuple(as_spelled(column) if column.name in as_text else column for column in table.columns)
        return self._typed(replace(table, columns=columns))

    def unit_sizes(self) -> Sequence[int]:
        files = (each.file for each in self._files)
        return [file.size * (_USUAL_COMPRESSION if is_compressed(file.name) else 1) for file in files]

    def read(self, table: Table, units: range, check: Check) -> Batches:
        def convert(file: TextFile, block: Block) -> pa.RecordBatch | None:
            fields = file.parse(block)
            if fields.left_out:
                self._left_out[file.file.shown, block.offset] = fields.left_out
            return self._batch(table.columns, file, fields, check)

        # Other streams are reading the other files.
        threads = self._workers if len(units) == len(self._files) else 1
        with closing(self._each_block(convert, units, threads, check)) as batches:
            for batch in batches:
                if batch is None:
                    break
                yield batch
            else:
                return
        if (better := self._typed(table)).columns == table.columns:
            raise SourceError(f"The files of {table.name} changed while they were being copied.", transient=True)
        raise Retype(better)

    def remarks(self) -> list[str]:
        count, self._left_out = sum(self._left_out.values()), {}
        return [f"Rows left out as they are blank or repeat the header: {count:,}."] if count else []

    def _batch(self, columns: Sequence[Column], file: TextFile, fields: Fields, check: Check) -> pa.RecordBatch | None:
        """None if a column needs another type."""
        arrays = []
        for column in columns:
            texts = fields.columns.get(column.name)
            if texts is None:
                arrays.append(absent_column(file.file, column, fields.rows))
            elif is_as_spelled(column):
                arrays.append(self._inference.as_text(texts) if column.type == TEXT else texts)
            elif (array := self._converted(column, texts, check)) is None:
                return None
            else:
                arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(columns))

    def _converted(self, column: Column, texts: pa.Array, check: Check) -> pa.Array | None:
        survey = self._survey
        guess, array = self._inference.refine(survey.guesses[column.name], texts)
        if guess.spelling is None and column.type != TEXT:
            return pa.nulls(len(texts), column.type.arrow)
        if guess.type == column.type and guess.covers(survey.guesses[column.name]):
            return array
        if survey.is_whole:
            return None
        self._scan_whole(check)  # which may yet give this type: a column with no values so far may stay text
        return self._converted(column, texts, check)

    def _typed(self, table: Table) -> Table:
        """With the types that are known so far, and notes on the columns that an option could give one."""
        columns, notes = [], [note for note in table.notes if " is copied as text: " not in note]
        for column in table.columns:
            guess = None if is_as_spelled(column) else self._survey.guesses.get(column.name)
            columns.append(replace(column, type=guess.type) if guess and guess.spelling else column)
            if guess and guess.hint:
                notes.append(f"Column {column.name!r} is copied as text: {guess.hint}.")
        return replace(table, columns=tuple(columns), notes=tuple(notes))

    def _scan_whole(self, check: Check) -> None:
        with self._scanning:
            if not self._survey.is_whole:
                self._survey = self._scan(self._survey.guesses, check, None)

    def _scan(self, guesses: dict[str, Guess], check: Check, limit: int | None) -> _Survey:
        """Up to about `limit` bytes. Where a new type may not hold the earlier values, it goes over them again."""
        while True:
            survey, is_settled = _Survey(dict(guesses)), True
            parsed = self._each_block(
                lambda file, block: (file.parse(block), len(block.data)),
                range(len(self._files)),
                1 if limit else self._workers,
                check,
            )
            with closing(parsed):
                for fields, size in parsed:
                    for name, texts in fields.columns.items():
                        earlier = survey.guesses.get(name, Guess())
                        survey.guesses[name], _ = self._inference.refine(earlier, texts)
                        is_settled &= survey.guesses[name].covers(earlier)
                    survey.rows, survey.size = survey.rows + fields.rows, survey.size + size
                    if limit and survey.size > limit:
                        break
                else:
                    survey.is_whole = True
            if is_settled:
                release_freed()  # trying each type on a very long value makes several copies of it
                return survey
            guesses = survey.guesses

    def _each_block(
        self, work: Callable[[TextFile, Block], T], units: range, threads: int, check: Check
    ) -> Generator[T, None, None]:
        def blocks() -> Generator[tuple[TextFile, Block], None, None]:
            for file in (self._files[unit] for unit in units):
                with closing(file.blocks()) as own:
                    for block in own:
                        check()
                        yield file, block
                        del block  # which may be one very long row

        return mapped(lambda item: work(*item), blocks(), threads, lambda item: len(item[1].data))

    def _estimated_rows(self) -> int:
        survey = self._survey
        if survey.is_whole:
            return survey.rows
        return max(survey.rows, survey.rows * sum(self.unit_sizes()) // survey.size)

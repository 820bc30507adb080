"""A text file as blocks of whole records in UTF-8, whatever its compression and encoding."""

from __future__ import annotations

import codecs
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import pyarrow as pa

from tableferry.errors import SourceError
from tableferry.model.text_files import TextOptions
from tableferry.sources.files.listing import File, reading

BLOCK_BYTES = 4 << 20
_HEAD_BYTES = 64 << 10
# Past this, a quote that is never closed is likelier than a record.
_LONGEST_RECORD = 128 << 20
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", **{b"BZh%d1AY&SY" % n: "bz2" for n in range(1, 10)}}
# The mark of UTF-32 starts like that of UTF-16.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NOT_TEXT = {
    b"PAR1": "a Parquet file. End its name with .parquet",
    b"PK\x03\x04": "a ZIP archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"SQLite format 3\0": "a SQLite database. Give it as sqlite:///PATH",
}
ENCODING_ADVICE = "Name the file's encoding, as in --encoding cp1252."


class Block(NamedTuple):
    offset: int  # in the file's text
    data: bytes


class Flaw(Exception):
    """A fault in a file, which `problem` words to follow "line 7". It quotes no value, as that may be masked."""

    def __init__(self, problem: str, before: bytes = b"") -> None:
        self.problem = problem
        self.lines_before = _count_lines(before)  # within its block


class TextFile(ABC):
    """Creating one reads the start of the file."""

    names: list[str]  # of its columns, as far as its start shows them
    notes: list[str]
    _start = 0  # where its records begin

    def __init__(self, file: File, options: TextOptions) -> None:
        self.file = file
        self._options = options

    @abstractmethod
    def _end_of_records(self, data: bytes) -> int:
        """Where the last whole record ends, in data that begins with one."""

    @abstractmethod
    def _parse(self, data: bytes) -> Fields: ...

    def blocks(self) -> Generator[Block, None, None]:
        with _opened(self.file, self._options.encoding) as read:
            offset, rest = self._start, b""
            read(offset)
            while True:
                more = read(max(BLOCK_BYTES, len(rest) // 2))
                if not (more or rest):
                    break
                data, is_last = rest + (more or b"\n"), not more
                del rest, more  # each is let go of at once, as a very long row makes them all large
                with self._locating(offset):
                    end = self._end_of_records(data)
                    if is_last and end < len(data):
                        raise Flaw("opens a quote that is never closed. Close it, or give --quoting none.", data[:end])
                    if len(data) - end > _LONGEST_RECORD:
                        raise Flaw(
                            f"starts a row of over {_LONGEST_RECORD >> 20} MB. Look for a stray quote.", data[:end]
                        )
                block, rest = Block(offset, data[:end]), data[end:]
                del data
                if end:
                    yield block
                del block
                offset += end
        with reading(self.file.shown):
            self.file.open().close()  # which fails if it was written to meanwhile

    def parse(self, block: Block) -> Fields:
        """Any thread may call it."""
        with self._locating(block.offset):
            return self._parse(block.data)

    @contextmanager
    def _locating(self, offset: int) -> Iterator[None]:
        """Lines are counted only for a message, which spares every sound file a pass."""
        try:
            yield
        except Flaw as flaw:
            line, last = 1 + flaw.lines_before, b""
            with _opened(self.file, self._options.encoding) as read:
                while offset > 0 and (data := read(min(offset, BLOCK_BYTES))):
                    line += _count_lines(last + data) - _count_lines(last)
                    offset, last = offset - len(data), data[-1:]
            raise SourceError(f"{self.file.shown}, line {line}, {flaw.problem}") from None


class Fields(NamedTuple):
    """A block's values, as they are spelled."""

    columns: dict[str, pa.Array]
    rows: int
    left_out: int = 0  # rows that are not data


def head_of(file: File, encoding: str | None = None) -> bytes:
    """The first lines, and at least two if there are two."""
    with _opened(file, encoding) as read:
        head = read(_HEAD_BYTES)
        while not (is_all := not (more := read(len(head) or 1))):
            head += more
            if _count_lines(head) > 1 or len(head) > _LONGEST_RECORD:
                break
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic) and b"\0" in head:
            raise SourceError(f"{file.shown} is not text, but {what}.")
    return head if is_all else head[: end_of_lines(head)]


@contextmanager
def _opened(file: File, encoding: str | None) -> Iterator[Callable[[int], bytes]]:
    """Gives a function that reads so many bytes, and fewer only at the end."""
    with reading(file.shown), closing(file.open()) as stream:
        magic = stream.read(10)
        stream.seek(0)
        for start, compression in _COMPRESSIONS.items():
            if magic.startswith(start):
                stream = pa.input_stream(stream, compression, buffer_size=1 << 20)
        yield _Utf8Reader(stream.read, encoding, file.shown).read


class _Utf8Reader:
    def __init__(self, read: Callable[[int], bytes], encoding: str | None, shown: str) -> None:
        self._read, self._shown = read, shown
        self._pending = read(4)
        self._encoding = encoding or "utf-8"
        if mark := next(filter(self._pending.startswith, _MARKS), None):
            self._encoding, self._pending = _MARKS[mark], self._pending.removeprefix(mark)
        is_utf8 = codecs.lookup(self._encoding).name in ("utf-8", "utf-8-sig")
        self._decoder = None if is_utf8 else codecs.getincrementaldecoder(self._encoding)()
        self._decoded = b""

    def read(self, size: int) -> bytes:
        if self._decoder is None:
            return self._raw(size)
        while len(self._decoded) < size:
            raw = self._raw(size)
            try:
                self._decoded += self._decoder.decode(raw, final=not raw).encode()
            except UnicodeError:
                raise SourceError(f"{self._shown} is not all {self._encoding}. Check --encoding.") from None
            if not raw:
                break
        data, self._decoded = self._decoded[:size], self._decoded[size:]
        return data

    def _raw(self, size: int) -> bytes:
        first, self._pending = self._pending[:size], self._pending[size:]
        return first + self._read(size - len(first))


def end_of_lines(data: bytes, limit: int | None = None) -> int:
    """Just after the last line break. A carriage return alone counts only if there is no line feed."""
    return data.rfind(b"\n", 0, limit) + 1 or data.rfind(b"\r", 0, len(data) - 1 if limit is None else limit) + 1


def require_utf8(data: bytes) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise Flaw(f"is not UTF-8. {ENCODING_ADVICE}", data[: error.start]) from None


def _count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")

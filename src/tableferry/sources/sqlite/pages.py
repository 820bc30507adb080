"""Find a table's leaf pages as a read transaction sees them (https://www.sqlite.org/fileformat2.html).

The transaction is what makes this safe. Outside WAL mode its lock keeps the file still. In WAL mode no checkpoint
copies a frame that is newer than the transaction, and the log is not restarted while the transaction needs a frame.
"""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tableferry.decode.sqlite_rows import DamagedPage
from tableferry.sources.sqlite.library import File, Handle

_TABLE_INTERIOR, _TABLE_LEAF = 5, 13
_LAST_CHILD = 8  # where an interior page names the child that has no cell
_DEEPEST_TREE = 20  # SQLite's own limit
_SAMPLED_SUBTREES = 64

_LOG_HEADER_SIZE, _FRAME_HEADER_SIZE = 32, 24
_INDEX_VERSION = 3007000
_INDEX_HEADER_SIZE = 48  # stored twice, so that a reader can tell one that is half written
_INDEX_PREFIX_SIZE = 136  # both copies and the checkpoint's state, in place of the first page numbers
_REGION_SIZE, _REGION_FRAMES = 32768, 4096


def log_state(file: File) -> bytes | None:
    """What changes with every commit to a database in WAL mode. None during a commit, or where we cannot see it."""
    headers = file.shared_memory(0, _REGION_SIZE, 2 * _INDEX_HEADER_SIZE)
    if headers is None or headers[:_INDEX_HEADER_SIZE] != headers[_INDEX_HEADER_SIZE:]:
        return None
    return headers if struct.unpack_from("I", headers)[0] == _INDEX_VERSION else None


def logged_pages(file: File, state: bytes) -> dict[int, int] | None:
    """For each page that must come from the log, its offset there. None unless the log is still in `state`.

    Call this in a read transaction that began after `state` was taken.
    """
    prefix = file.shared_memory(0, _REGION_SIZE, _INDEX_PREFIX_SIZE)
    # A checkpoint that knew of later commits may have passed over pages, so its count holds only if there were none.
    if prefix is None or log_state(file) != state:
        return None
    encoded_page_size, last_frame = struct.unpack_from("=HI", state, 14)
    (checkpointed,) = struct.unpack_from("I", prefix, 2 * _INDEX_HEADER_SIZE)
    frame_size = _FRAME_HEADER_SIZE + _page_size(encoded_page_size)
    offsets = {}
    numbers: Sequence[int] = ()
    for frame in range(checkpointed, last_frame):
        region, place = divmod(frame + _INDEX_PREFIX_SIZE // 4, _REGION_FRAMES)
        if place == 0 or not numbers:
            content = file.shared_memory(region, _REGION_SIZE, 4 * _REGION_FRAMES)
            if content is None:
                return None
            numbers = array("I", content)
        offsets[numbers[place]] = _LOG_HEADER_SIZE + frame * frame_size + _FRAME_HEADER_SIZE
    return offsets


@dataclass(frozen=True)
class Subtree:
    page: int
    last_rowid: int | None  # no row in it has a greater one; None for the table's last


class Pages:
    """The pages that one connection's read transaction sees."""

    def __init__(self, handle: Handle, logged: Mapping[int, int], page_count: int) -> None:
        self._database = handle.database_file()
        self._log = handle.log_file() if logged else self._database
        self._logged = logged
        self._page_count = page_count
        self.page_size = 100  # the file's header is all that we can read so far
        encoded_page_size, reserved = struct.unpack_from(">H2xB", self._read(1), 16)
        self.page_size = _page_size(encoded_page_size)
        self.usable_size = self.page_size - reserved

    def subtrees(self, root: int, at_least: int) -> list[Subtree]:
        """The highest level of the table's tree that has so many pages, or else its leaves."""
        level = [Subtree(root, None)]
        for _ in range(_DEEPEST_TREE):
            if len(level) >= at_least or self._is_leaf(level[0].page):
                return level
            level = [child for subtree in level for child in self._divide(subtree)]
        raise DamagedPage

    def estimate_rows(self, root: int) -> int:
        """Exact for a small table, and otherwise from a sample of paths to a leaf."""
        level = self.subtrees(root, _SAMPLED_SUBTREES)
        sample = level[:: max(len(level) // _SAMPLED_SUBTREES, 1)]
        total = 0
        for subtree in sample:
            page, siblings = subtree.page, 1
            for _ in range(self._height(page)):
                children = self._children(page)
                page, siblings = children[len(children) // 2], siblings * len(children)
            total += siblings * self._row_count(page)
        return total * len(level) // len(sample)

    def leaves(self, root: int, rowids: tuple[int, int]) -> Iterator[bytes]:
        """Where the leaves lie that may hold this range of rowids, in the form of `PageScan.leaves`."""
        height = self._height(root)
        is_empty = height == 0 and self._row_count(root) == 0  # any other leaf without rows is damaged
        return iter(()) if is_empty else self._leaves([root], height, *rowids)

    def _leaves(self, pages: Sequence[int], height: int, first: int, last: int) -> Iterator[bytes]:
        if height == 0:
            yield self._locate_all(pages)
            return
        for page in pages:
            content, starts = self._interior(page)
            low, high = (bisect_left(starts, rowid, key=partial(_key, content)) for rowid in (first, last))
            yield from self._leaves(self._children(page)[low : high + 1], height - 1, first, last)

    def _height(self, page: int) -> int:
        for height in range(_DEEPEST_TREE):
            if self._is_leaf(page):
                return height
            page = self._children(page)[0]
        raise DamagedPage

    def _row_count(self, leaf: int) -> int:
        return int.from_bytes(self._read(leaf)[3:5])

    def _is_leaf(self, page: int) -> bool:
        return self._read(page)[0] == _TABLE_LEAF

    def _children(self, page: int) -> list[int]:
        content, starts = self._interior(page)
        number_at_each_byte = np.ndarray(len(content) - 3, ">u4", content, strides=(1,))
        children: list[int] = number_at_each_byte[[*starts, _LAST_CHILD]].tolist()
        return children

    def _divide(self, subtree: Subtree) -> list[Subtree]:
        content, starts = self._interior(subtree.page)
        keys = [*(_key(content, start) for start in starts), subtree.last_rowid]
        return [Subtree(page, key) for page, key in zip(self._children(subtree.page), keys, strict=True)]

    def _interior(self, page: int) -> tuple[bytes, tuple[int, ...]]:
        """An interior page, and where its cells start."""
        content = self._read(page)
        kind, count = struct.unpack_from(">B2xH", content)
        if kind != _TABLE_INTERIOR or 12 + 2 * count > self.usable_size:
            raise DamagedPage
        starts = struct.unpack_from(f">{count}H", content, 12)
        if max(starts, default=0) + 5 > self.usable_size:
            raise DamagedPage
        return content, starts

    def _read(self, page: int) -> bytes:
        file, offset = self._locate(page)
        content = file.read(offset, self.page_size)
        if content is None:
            raise DamagedPage
        return content

    def _locate_all(self, pages: Sequence[int]) -> bytes:
        if not pages or not 1 <= min(pages) <= max(pages) <= self._page_count:
            raise DamagedPage
        words = np.full((len(pages), 2), self._database.address, np.int64)
        words[:, 1] = (np.array(pages) - 1) * self.page_size
        for place, page in enumerate(pages if self._logged else ()):
            if page in self._logged:
                words[place] = self._log.address, self._logged[page]
        return words.tobytes()

    def _locate(self, page: int) -> tuple[File, int]:
        if not 1 <= page <= self._page_count:
            raise DamagedPage
        offset = self._logged.get(page)
        return (self._database, (page - 1) * self.page_size) if offset is None else (self._log, offset)


def _page_size(encoded: int) -> int:
    return 65536 if encoded == 1 else encoded


def _key(page: bytes, start: int) -> int:
    """The varint in the interior cell at `start`: no row under the cell has a greater rowid."""
    content = page[start + 4 : start + 13]
    value = 0
    for byte in content[:8]:
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value
    value = value << 8 | content[-1]
    return value - (1 << 64) if value >> 63 else value

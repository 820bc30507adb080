"""Tables in a local folder. A publish builds the table's whole new folder aside, and swaps it in."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from tableferry import folders
from tableferry.endpoint import Endpoint
from tableferry.errors import Conflict, TargetError
from tableferry.records import MANIFEST_NAME, Manifest, Part
from tableferry.targets.base import TargetOptions
from tableferry.targets.files import disk
from tableferry.targets.files.target import DATA_SUFFIXES, STAGING, UNPUBLISHED, FileTarget, Staging


class LocalTarget(FileTarget):
    remote = False

    def __init__(self, endpoint: Endpoint, options: TargetOptions) -> None:
        super().__init__(endpoint, options)
        assert endpoint.path is not None
        self._root = endpoint.path
        if self._root.exists() and not self._root.is_dir():
            raise TargetError(f"The target {str(self._root)!r} is a file. Give a folder, or a .duckdb file.")
        self._missing = [folder for folder in (self._root, *self._root.parents) if not folder.exists()]

    def look(self, tables: Sequence[str]) -> list[Manifest | bool]:
        with _errors():
            if not self.options.read_only:
                self._clear_dead_staging()
            return [_look(self._root / table) for table in tables]

    def open_part(self, table: str, name: str) -> AbstractContextManager[Any]:
        return _open(self._root / table / name)

    @contextmanager
    def staging(self, table: str) -> Iterator[Staging]:
        with _errors(), folders.held_folder(self._root / STAGING) as folder:
            try:
                yield _LocalStaging(folder, self._root / table)
            finally:
                disk.finish_swap(folder, self._root)

    def close(self) -> None:
        # Only while they are empty: another run may be at work in them.
        for folder in (self._root / STAGING, *self._missing):
            with suppress(OSError):
                folder.rmdir()

    def _clear_dead_staging(self) -> None:
        for folder in folders.abandoned_folders(self._root / STAGING):
            disk.finish_swap(folder, self._root)
            shutil.rmtree(folder)


class _LocalStaging(Staging):
    def __init__(self, folder: Path, table: Path) -> None:
        self._folder = folder
        self._new = folder / "new"
        self._table = table
        self._new.mkdir()

    @contextmanager
    def create(self, name: str) -> Iterator[Any]:
        with pa.OSFile(os.fspath(self._unpublished(name)), "wb") as file, disk.syncing(file.fileno()):
            yield file

    def open(self, name: str) -> AbstractContextManager[Any]:
        return _open(self._unpublished(name))

    def size(self, name: str) -> int:
        return self._unpublished(name).stat().st_size

    def publish(self, manifest: Manifest, new: Sequence[Part], old: Manifest | None) -> None:
        with folders.locked(self._table.parent):
            now = _look(self._table)
            if (now if isinstance(now, Manifest) else None) != old:
                raise Conflict.over(self._table.name)
            if self._table.exists():
                self._carry_over({part.name for part in manifest.parts} - {part.name for part in new})
            for part in new:
                self._unpublished(part.name).rename(self._new / part.name)
            disk.write_durably(self._new / MANIFEST_NAME, manifest.encode())
            disk.swap(self._new, self._table)

    def _unpublished(self, name: str) -> Path:
        return self._folder / (name + UNPUBLISHED)

    def _carry_over(self, parts: set[str]) -> None:
        """Link the parts that stay into the new folder, and whatever else the user keeps beside them."""
        if missing := parts - {path.name for path in self._table.iterdir()}:
            raise TargetError(f"{self._table / min(missing)} is in the manifest but is gone. Use --mode replace.")

        def superseded(folder: str, names: list[str]) -> list[str]:
            ours = [name for name in names if name == MANIFEST_NAME or name.endswith(DATA_SUFFIXES)]
            return [name for name in ours if name not in parts] if Path(folder) == self._table else []

        shutil.copytree(self._table, self._new, True, superseded, disk.link, dirs_exist_ok=True)


def _look(table: Path) -> Manifest | bool:
    if not table.exists():
        return False
    with suppress(FileNotFoundError):
        return Manifest.decode((table / MANIFEST_NAME).read_bytes(), str(table / MANIFEST_NAME))
    return any(path.name.endswith(DATA_SUFFIXES) for path in table.iterdir())


def _open(path: Path) -> AbstractContextManager[Any]:
    file: AbstractContextManager[Any] = pa.OSFile(os.fspath(path))
    return file


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except BlockingIOError:
        raise TargetError(
            "Another process has kept the target's folder locked for a minute. Run again when it has ended."
        ) from None
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        where = f" {error.filename!r}" if error.filename else " the target"
        raise TargetError(f"Cannot write{where}: {cause}. Check the folder's permissions and free space.") from None

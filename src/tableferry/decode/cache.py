"""Keep compiled code between runs, where only this user can change it."""

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

_DIGEST_SIZE = hashlib.sha256().digest_size


def read(name: str) -> bytes | None:
    """The code kept under `name`, unless it is missing or damaged."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            if _is_private(folder):
                content = (folder / name).read_bytes()
                digest, code = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
                if digest == _digest(name, code):
                    return code
    return None


def write(name: str, code: bytes) -> None:
    """Keep `code` in the first folder that takes it. If none does, the next run compiles again."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(folder):
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    draft = Path(scratch, name)
                    draft.write_bytes(_digest(name, code) + code)
                    draft.replace(folder / name)
                return


def _folders() -> Iterator[Path]:
    with contextlib.suppress(RuntimeError):  # a user without a home, as in some containers
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tableferry")
    with contextlib.suppress(FileNotFoundError):  # no writable temporary folder
        yield Path(tempfile.gettempdir(), f"tableferry-cache-{os.getuid()}")


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()

"""Compiling a loop once, and trusting only a cache that is whole and private."""

import subprocess
import sys
import tempfile

import pytest

from tableferry.decode import cache, native
from tableferry.decode.native import Loop


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_a_loop_is_compiled_once_and_runs_without_numba(folders, monkeypatch):
    source = folders / "twice_loop.py"
    source.write_text("def twice(value):\n    return 2 * value\n")
    monkeypatch.syspath_prepend(folders)
    medium = native.VALUES_WORTH_LOADING
    assert not Loop("twice_loop", "twice").pays_off(medium)
    assert Loop("twice_loop", "twice")(2**40) == 2**41
    assert Loop("twice_loop", "twice").pays_off(medium)

    script = (
        "import subprocess, sys; from tableferry.decode.native import Loop; subprocess.run = None;"
        "print(Loop('twice_loop', 'twice')(-4), 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folders, text=True) == "-8 False\n"

    source.write_text("def twice(value):\n    return value + value\n")
    assert not Loop("twice_loop", "twice").pays_off(medium)


def test_a_loop_that_needs_python_is_refused():
    with pytest.raises(RuntimeError, match="may raise or allocate"):
        Loop("tests.decode.sample_loop", "raises").load()


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"!"])
def test_damaged_code_is_not_returned(folders, damage):
    cache.write("loop", b"code")
    assert cache.read("loop") == b"code"
    path = folders / "home/tableferry/loop"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read("loop") is None


def test_a_folder_that_others_can_write_is_not_trusted(folders):
    cache.write("loop", b"code")
    (folders / "home/tableferry").chmod(0o777)
    assert cache.read("loop") is None


def test_without_a_home_the_cache_is_a_private_temporary_folder(folders):
    (folders / "home").write_text("not a folder")
    cache.write("loop", b"code")
    assert cache.read("loop") == b"code"
    (folder,) = folders.glob("tableferry-cache-*")
    assert folder.stat().st_mode & 0o777 == 0o700


def test_with_nowhere_to_write_nothing_is_kept(folders, monkeypatch):
    (folders / "home").write_text("not a folder")
    monkeypatch.setattr(tempfile, "tempdir", str(folders / "home"))
    cache.write("loop", b"code")
    assert cache.read("loop") is None

"""Where the benchmark keeps its files, and the separate environment of the peers."""

import functools
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.services.server import CHECKOUT, locked, run

HERE = Path(__file__).parent
BENCH = CHECKOUT / ".bench"


class BenchmarkError(Exception):
    pass


@functools.cache
def peer_programs():
    """The bin folder of .venv-bench, brought up to date with requirements.txt."""
    environment, uv = CHECKOUT / ".venv-bench", find_uv_bin()
    with locked("bench-environment"):
        if not (environment / "bin/python").exists():
            run(uv, "venv", "--allow-existing", "--python", sys.executable, environment)
        pinned = ["--requirement", HERE / "requirements.txt", "--constraint", HERE / "constraints.txt"]
        run(uv, "pip", "install", "--python", environment, *pinned)
    return environment / "bin"

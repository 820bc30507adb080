"""The Python environment of the servers that are written in Python."""

import sys
from pathlib import Path

from uv import find_uv_bin

from tests.services.server import CHECKOUT, locked, run


def python():
    """The interpreter of .venv-services, brought up to date with requirements.txt."""
    environment, here, uv = CHECKOUT / ".venv-services", Path(__file__).parent, find_uv_bin()
    interpreter = environment / "bin/python"
    with locked("environment"):
        if not interpreter.exists():
            run(uv, "venv", "--allow-existing", "--python", sys.executable, environment)
        pinned = ["--requirement", here / "requirements.txt", "--constraint", here / "constraints.txt"]
        run(uv, "pip", "install", "--python", interpreter, *pinned)
    return interpreter

"""Run `tableferry demo` on a pseudo-terminal, and draw its last screen as docs/demo.svg."""

import io
import os
import pty
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).resolve().parent.parent / "docs/demo.svg"
COLUMNS = 100
_ERASE_LINE = "\x1b[2K"
_SHOW_CURSOR = "\x1b[?25h"
_HIDE_CURSOR = "\x1b[?25l"


def on_a_terminal(command: Sequence[object], folder: Path, columns: int) -> str:
    """All that the command writes, escapes included."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": str(columns), "NO_COLOR": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, **streams) as process:
        os.close(theirs)
        written = b""
        with suppress(OSError):  # how a terminal says that its program has ended
            while more := os.read(ours, 65536):
                written += more
    os.close(ours)
    if process.returncode:
        raise RuntimeError(written.decode())
    return written.decode()


def picture() -> str:
    with tempfile.TemporaryDirectory() as folder:
        written = on_a_terminal([sys.executable, "-m", "tableferry", "demo", "demo"], Path(folder), COLUMNS)
        written = written.replace(f"{Path(folder).resolve()}/", "")
    # The bars hide the cursor while they run, and then erase themselves.
    before, after = written.partition(_HIDE_CURSOR)[0], written.rpartition(_SHOW_CURSOR)[2].rpartition(_ERASE_LINE)[2]
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text.from_ansi((before + after).replace("\r\n", "\n").rstrip()), end="\n\n")
    drawing = console.export_svg(title="tableferry demo", unique_id="demo")
    # The font is the reader's own: a picture should fetch nothing.
    return drawing[: drawing.index("@font-face")] + drawing[drawing.index(".demo-matrix") :]


if __name__ == "__main__":
    PICTURE.write_text(picture())

"""Start-up costs that only the command may cut, since the process is its own."""

import gc
import os
import sys


class _NoPandasOnOurAccount:
    """Arrow and DuckDB import pandas to see whether a value of ours is one of its own, which outlasts a small copy.

    A driver that imports pandas itself still gets it.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "pandas":
            return
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("tableferry", "pyarrow", "duckdb"):
            raise ModuleNotFoundError(name=name)


def trim() -> None:
    sys.meta_path.insert(0, _NoPandasOnOurAccount())
    # NumPy comes with Arrow, and would start a thread for each core to multiply matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and rows make many objects and few cycles.
    gc.set_threshold(100_000)

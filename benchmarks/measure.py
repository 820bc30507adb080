"""The cost of one whole process."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.environment import HERE, BenchmarkError
from tests.services.server import Server

PATIENCE_SECONDS = 1800


def measure(command, folder, variables, cores=0):
    """Wall and CPU seconds, and the peaks of memory and of temporary files in bytes."""
    temporary, result, log = folder / "tmp", folder / "cost.json", folder / "log"
    temporary.mkdir(exist_ok=True)
    timed = [sys.executable, "-I", "-S", HERE / "stopwatch.py", result, cores, *command]
    disk, deadline = 0, time.monotonic() + PATIENCE_SECONDS
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in timed],
            cwd=folder,
            env={**os.environ, "TMPDIR": str(temporary), **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while process.poll() is None:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"still running after {PATIENCE_SECONDS} s")
            disk = max(disk, size_of(temporary))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if process.returncode:
        raise BenchmarkError(f"exit status {process.returncode}: {log.read_text(errors='replace')[-1500:].strip()}")
    return json.loads(result.read_text()) | {"disk": disk}


def size_of(folder):
    """Bytes in the files below a folder, which may be changing."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def server_cpu(names):
    """CPU seconds so far of those of our servers, with their finished children: PostgreSQL forks for each client."""
    ticks = 0
    for pid in filter(None, (Server(name).pid for name in names)):
        ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")

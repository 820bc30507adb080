"""Runs a command and writes what it cost as JSON. Usage: stopwatch.py RESULT_FILE CORES COMMAND...

A process of its own, and a small one, because Linux counts a parent's memory toward its child's peak.
CORES is how many the command may use; 0 is all.
"""

import json
import os
import sys
import time
from pathlib import Path

result, cores, *command = sys.argv[1:]
if int(cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
wall = time.perf_counter() - start
cost = {"wall": wall, "cpu": usage.ru_utime + usage.ru_stime, "memory": usage.ru_maxrss * 1024}
Path(result).write_text(json.dumps(cost))
sys.exit(os.waitstatus_to_exitcode(status))

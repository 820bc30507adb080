"""The command line. Importing this imports nothing slow, since Ctrl-C would print a traceback until `main` runs."""

import signal
import sys

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def main() -> None:
    """Never returns."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # they wait until `run_and_exit` can answer them
    from tableferry.cli import commands, process, startup

    startup.trim()
    process.run_and_exit(lambda: commands.run_command(sys.argv[1:]))

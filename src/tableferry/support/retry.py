"""The one policy for faults that may pass: a few more tries, and minutes for a service that is coming back."""

import logging
import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from tableferry.errors import TableferryError

T = TypeVar("T")

ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.5
# An outage is waited for until either of these is reached. The waits of that many tries come to about as long.
OUTAGE_SECONDS = 600
OUTAGE_ATTEMPTS = 15
_LONGEST_WAIT = 120  # times the first

# How PostgreSQL, Redshift, MySQL and Oracle turn a connection away while they stop or start.
_RESTARTING = re.compile(
    r"database system is (starting up|shutting down|in recovery mode|not yet accepting)|shutdown in progress"
    r"|ORA-(01033|01089|12528)",
    re.IGNORECASE,
)

log = logging.getLogger(__name__)


def is_transient(error: BaseException) -> bool:
    return isinstance(error, TableferryError) and error.transient


class Patience:
    """How many more tries an action gets."""

    def __init__(self, is_outage: Callable[[], bool] = lambda: False) -> None:
        """`is_outage` says whether the last try could not reach a service that an earlier one did.

        Without that, only a server's own word shows that the address is right, and a wrong one has to fail soon.
        """
        self._is_outage = is_outage
        self._faults = 0
        self._outage_tries = 0
        self._outage_ends: float | None = None

    def allows_another(self, error: BaseException) -> bool:
        """After the try that has just failed with this."""
        if not self._is_coming_back(error):
            return self._faults + 1 < ATTEMPTS
        is_in_time = self._outage_ends is None or time.monotonic() < self._outage_ends
        return is_in_time and self._outage_tries + 1 < OUTAGE_ATTEMPTS

    def spend(self, error: BaseException) -> None:
        if self._is_coming_back(error):
            self._outage_tries += 1
            self._outage_ends = self._outage_ends or time.monotonic() + OUTAGE_SECONDS
        else:
            self._faults += 1
            self._outage_tries, self._outage_ends = 0, None

    def _is_coming_back(self, error: BaseException) -> bool:
        return self._is_outage() or bool(_RESTARTING.search(str(error)))


def retrying(
    action: Callable[[], T],
    when: Callable[[BaseException], bool] = is_transient,
    sleep: Callable[[float], object] = time.sleep,
    patience: Patience | None = None,
) -> T:
    left = patience or Patience()
    times_the_first = 1
    while True:
        try:
            return action()
        except BaseException as error:
            if not (when(error) and left.allows_another(error)):
                raise
            left.spend(error)
            seconds = FIRST_WAIT_SECONDS * (times_the_first + random.random())
            log.warning("%s Trying again in %.1f s.", error, seconds)
        sleep(seconds)
        times_the_first = min(3 * times_the_first, _LONGEST_WAIT)

"""The one policy for faults that may pass: a few more tries, and minutes for a service that is coming back."""

import logging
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
    import tenacity

    left = patience or Patience()

    def announce(state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        left.spend(error)
        log.warning("%s Trying again in %.1f s.", error, state.upcoming_sleep)

    growing = tenacity.wait_exponential(FIRST_WAIT_SECONDS, _LONGEST_WAIT * FIRST_WAIT_SECONDS, exp_base=3)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: when(error) and left.allows_another(error)),
        wait=growing + tenacity.wait_random(0, FIRST_WAIT_SECONDS),
        before_sleep=announce,
        sleep=sleep,  # type: ignore[arg-type]
    )(action)

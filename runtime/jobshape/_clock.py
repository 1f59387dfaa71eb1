"""The process's clocks, which a user's test may fake with freezegun or time-machine.

Such a test decides what time it is. How long something has taken is always measured for real, or a
frozen clock would make a worker wait for ever.
"""

import datetime
import inspect
import sys
import time
from collections.abc import Callable
from functools import partial

# freezegun replaces every module attribute that is `time.monotonic`, but cannot see into a partial.
monotonic: Callable[[], float] = partial(time.monotonic)
if not inspect.isbuiltin(time.monotonic) and sys.platform != "win32":  # It has been replaced.
    monotonic = partial(time.clock_gettime, time.CLOCK_MONOTONIC)


def faked_now() -> datetime.datetime | None:
    """Return the time that a test has set, or None if the clock is real."""
    hatch = getattr(sys.modules.get("time_machine"), "escape_hatch", None)
    if datetime.datetime.__module__.startswith("freezegun") or (hatch and hatch.is_travelling()):
        return datetime.datetime.now(datetime.UTC)
    return None


def is_frozen() -> bool:
    """Return whether a test has stopped the clock, so that no delay will end by itself."""
    if (before := faked_now()) is None:
        return False
    time.sleep(0.001)
    return faked_now() == before

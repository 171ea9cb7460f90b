"""The process that patterns.py starts. It imports nothing of the package, and ends when its input does."""

import marshal
import re
import signal
import sys
import time
import warnings
from typing import NoReturn

_SECONDS_TO_COMPILE = 5


def _interrupt(*_: object) -> NoReturn:
    raise TimeoutError


def _search(pattern: str, text: str, seconds: float) -> bytes:
    """Returns b"y" if the pattern is in the text, b"n" if it is not, and b"t" if the search ran out of time."""
    # Unhandled, this timer ends the process wherever it is stuck.
    signal.setitimer(signal.ITIMER_PROF, _SECONDS_TO_COMPILE + seconds)
    compiled = re.compile(pattern)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        match = compiled.search(text)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except TimeoutError:
        return b"t"
    return b"y" if match else b"n"


def _search_on_windows(pattern: str, text: str, seconds: float) -> bytes:
    """Returns b"y" or b"n" as `_search` does. Windows has no timers, so running out of time ends the process."""
    import faulthandler

    faulthandler.dump_traceback_later(_SECONDS_TO_COMPILE + seconds, exit=True)
    match = re.search(pattern, text)
    faulthandler.cancel_dump_traceback_later()
    return b"y" if match else b"n"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    has_timers = hasattr(signal, "setitimer")
    if has_timers:
        signal.signal(signal.SIGVTALRM, _interrupt)
    search = _search if has_timers else _search_on_windows
    while size := int.from_bytes(sys.stdin.buffer.read(8)):
        request = marshal.loads(sys.stdin.buffer.read(size))
        began = time.process_time()
        outcome = search(*request)
        sys.stdout.buffer.write(b"%b %f\n" % (outcome, time.process_time() - began))
        sys.stdout.buffer.flush()

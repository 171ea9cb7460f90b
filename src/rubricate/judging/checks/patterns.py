"""Searches with a time limit. `re` has none and holds the interpreter, so a small process of its own runs it.

The `regex` package's own limit will not do. It counts time on the clock, so a busy machine would cost honest
rollouts their verdicts. It also unrolls counted repeats, which lets a short pattern take gigabytes, and it reads
the braces of `boxed{d}` as leave to drop letters.
"""

import atexit
import marshal
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rubricate.core import LimitError, no_fork, quoted

# Of processor time, so that a busy machine fails no check.
SECONDS = 1.0
# A pattern that keeps running out of time gets less, or a step of 4,096 rollouts could wait an hour for it.
_TIME_OUTS_ALLOWED = 3
_SECONDS_AFTER_TIME_OUTS = 0.05
# It always gets this many times as long as its slowest search that ended, so that honest texts keep passing.
# That is processor time too. By the clock, a busy machine would make quick searches look slow.
_MARGIN = 4
_PATTERNS_REMEMBERED = 4096
# About a millisecond's worth. Sending a search to the other process takes longer than most searches do.
_STEPS_IN_THIS_PROCESS = 1_000_000

_time_outs: Counter[str] = Counter()
_slowest: dict[str, float] = {}
# By process id, because a forked child must not share its parent's pipes.
_idle: defaultdict[int, list["subprocess.Popen[bytes]"]] = defaultdict(list)


def is_found(pattern: str, text: str) -> bool:
    """Returns whether the pattern is anywhere in the text. Raises `LimitError` if the search takes too long."""
    if len(pattern) * len(text) < _STEPS_IN_THIS_PROCESS and _cannot_backtrack(pattern):
        return re.search(pattern, text) is not None
    answer = _ask_searcher(pattern, text)
    if len(_time_outs) + len(_slowest) > _PATTERNS_REMEMBERED:
        _time_outs.clear()
        _slowest.clear()
    outcome, _, processor_seconds = answer.partition(b" ")
    if outcome in (b"y", b"n"):
        _slowest[pattern] = max(_slowest.get(pattern, 0), float(processor_seconds))
        return outcome == b"y"
    _time_outs[pattern] += 1
    raise LimitError(f"the regex {quoted(pattern)} ran out of time")


def _ask_searcher(pattern: str, text: str) -> bytes:
    """Has an idle or a new process do the search, and returns its line of answer, which is empty if it has died."""
    try:
        searcher = _idle[os.getpid()].pop()
    except IndexError:
        searcher = _start_searcher()
    assert searcher.stdin and searcher.stdout
    answer = b""
    try:
        with suppress(BrokenPipeError):
            request = marshal.dumps((pattern, text, _seconds_for(pattern)))
            searcher.stdin.write(len(request).to_bytes(8) + request)
            searcher.stdin.flush()
            answer = searcher.stdout.readline()
    finally:
        if answer:
            _idle[os.getpid()].append(searcher)
        else:
            _stop(searcher)
    return answer


@lru_cache(_PATTERNS_REMEMBERED)
def _cannot_backtrack(pattern: str) -> bool:
    """Returns whether the pattern has no repeat and no group, so that each alternative is tried once at each place."""
    without_flags = re.sub(r"\A\(\?[aims]+\)", "", pattern)
    return not re.search(r"[*+?{(]", without_flags)


def _seconds_for(pattern: str) -> float:
    """Returns the processor time that a search for the pattern may take, which is less once it keeps running out."""
    if _time_outs[pattern] < _TIME_OUTS_ALLOWED:
        return SECONDS
    return min(SECONDS, max(_SECONDS_AFTER_TIME_OUTS, _MARGIN * _slowest.get(pattern, 0)))


def _start_searcher() -> "subprocess.Popen[bytes]":
    """Starts a process that does searches, and returns it."""
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("pattern_process.py"))]
    with no_fork:
        # In a session of its own, it outlasts a signal to the whole process group, as the work in flight must.
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


def _stop(searcher: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), searcher:
        searcher.kill()


@atexit.register
def _stop_all() -> None:
    for searcher in _idle.pop(os.getpid(), ()):
        _stop(searcher)

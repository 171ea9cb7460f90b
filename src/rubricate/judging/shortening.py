"""Shortens a trajectory for rank mode. docs/ranking.md gives the rule."""

from collections.abc import Sequence

from rubricate.judging.transcript import ASSISTANT, CALL, GAP, Turn, joined
from rubricate.judging.windows import Measure, fair_shares, keep_ends

# Less of a turn than this says nothing, so it is better left out.
_LEAST_OF_A_TURN = 16
_TASK, _ENDING, _CALLS, _REST = range(4)


def shortened(turns: Sequence[Turn], size: int, measure: Measure) -> str:
    """The turns in at most `size` tokens."""
    if measure(text := joined(turns)) <= size:
        return text
    sizes, aim = [measure(turn.marker + turn.text) for turn in turns], size
    # Line breaks and the marks of gaps cost tokens too, so the aim is lowered until the whole fits.
    while aim > 0:
        if (excess := measure(text := _within(turns, sizes, aim, measure)) - size) <= 0:
            return text
        aim -= max(min(excess, aim // 8), 1)
    return GAP


def _within(turns: Sequence[Turn], sizes: list[int], size: int, measure: Measure) -> str:
    parts = _parts(turns)
    needs = [sum(sizes[at] for at in part) for part in parts]
    shares = fair_shares(needs, size)
    for_calls = min(needs[_CALLS], shares[_CALLS] + shares[_REST])
    shares[_CALLS], shares[_REST] = for_calls, shares[_CALLS] + shares[_REST] - for_calls
    allowed: dict[int, int] = {}
    for part, share in zip(parts, shares, strict=True):
        kept = _outermost(part, sizes, share)
        allowed |= dict(zip(kept, fair_shares([sizes[at] for at in kept], share), strict=True))
    lines: list[Turn] = []
    for at, (marker, text) in enumerate(turns):
        if at in allowed:
            is_whole = allowed[at] >= sizes[at]
            lines.append(Turn(marker, text if is_whole else keep_ends(text, allowed[at] - measure(marker), measure)))
        elif lines[-1:] != [Turn("", GAP)]:
            lines.append(Turn("", GAP))
    return joined(lines)


def _parts(turns: Sequence[Turn]) -> list[list[int]]:
    """The places of the task, the ending, the tool calls between them, and the rest."""
    acted = [at for at, turn in enumerate(turns) if turn.marker in (ASSISTANT, CALL, "")] or [len(turns)]
    middle = range(acted[0], acted[-1])
    calls = [at for at in middle if turns[at].marker == CALL]
    rest = [at for at in middle if turns[at].marker != CALL]
    return [list(range(acted[0])), list(range(acted[-1], len(turns))), calls, rest]


def _outermost(part: list[int], sizes: list[int], share: int) -> list[int]:
    """As many turns as `share` can show something of, from the end and the start inwards."""
    kept: list[int] = []
    for step in range(len(part)):
        at = part[step // 2 if step % 2 else -1 - step // 2]
        share -= min(sizes[at], _LEAST_OF_A_TURN)
        if share < 0 and kept:
            break
        kept.append(at)
    return kept

"""The groups that the page holds, within a bound on its size. A rollout is there whole, or not at all."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps

from rubricate.core import Criterion, Message, Rollout, Score
from rubricate.diagnosis.recording import Recording
from rubricate.diagnosis.sample import Case
from rubricate.inputs.rows import MAX_STEP
from rubricate.store.groups import StoredGroup

MOST_GROUPS = 2000
MOST_BYTES = 9_000_000
_LEAST_GROUPS = 4
_GOLDEN = (math.sqrt(5) - 1) / 2


class Selection(NamedTuple):
    """Narrows the page to some steps, and to the groups that hold a text or an id."""

    first: int = 0
    last: int = MAX_STEP
    text: str = ""


def sampled_groups(
    run: Recording, watched: Sequence[Criterion], wanted: Selection
) -> tuple[list[dict[str, Any]], bool]:
    """Returns groups, newest first and evenly spread however soon the room runs out, and whether that is all."""
    steps = [each for each in run.totals if wanted.first <= each.step <= wanted.last]
    headers = [header for each in steps for header in run.at_step(each.step, each.split)]
    is_all = sum(each.size for each in headers) == sum(each.rollouts for each in steps)
    shown, room = dict[int, dict[str, Any]](), MOST_BYTES
    for at in _spread(len(headers)):
        stored = run.read(headers[at].id)
        if not (found := [n for n in range(len(stored.scores)) if _holds(stored, n, wanted.text.lower())]):
            continue
        group = _group(stored, watched, found)
        if len(shown) == MOST_GROUPS or (room := room - _size(group)) < 0:
            is_all = False
            break
        is_all &= len(group["rollouts"]) == len(stored.scores)
        shown |= {at: group} if group["rollouts"] else {}
    return [shown[at] for at in sorted(shown, reverse=True)], is_all


def as_script(data: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return htmlsafe_json_dumps(data, ensure_ascii=False, separators=(",", ":"))


def _size(data: object) -> int:
    return len(as_script(data).encode(errors="replace"))


def _spread(count: int) -> Iterator[int]:
    """Every place once, from the two ends on. By golden-ratio strides, any start of the order is spread evenly."""
    stride = round(count * _GOLDEN)
    while count and math.gcd(stride, count) != 1:
        stride += 1
    yield from dict.fromkeys([count - 1, 0] if count else [])
    yield from (at for turn in range(count) if 0 < (at := turn * stride % count) < count - 1)


def _holds(stored: StoredGroup, at: int, text: str) -> bool:
    if not text:
        return True
    rollout, turns = stored.group.rollouts[at], stored.group.rollouts[at].prompt + stored.group.rollouts[at].response
    said = [
        each
        for turn in turns
        for each in (turn.text, turn.thinking, *(f"{c.name} {c.arguments}" for c in turn.tool_calls))
    ]
    said += [each.text for each in stored.plan.row.criteria]
    names = (stored.prompt, stored.group.name, rollout.id)
    return any(text in each.lower() for each in (*said, *names, *_remarks(stored.scores[at])) if each)


def _group(stored: StoredGroup, watched: Sequence[Criterion], found: list[int]) -> dict[str, Any]:
    """Of a group that would fill much of the page, those `found` come first, and then the best and the worst."""
    group, scores = stored.group, stored.scores
    order = sorted(range(len(scores)), key=lambda at: (scores[at].reward is None, -(scores[at].reward or 0)))
    from_both_ends = dict.fromkeys(at for pair in zip(order, reversed(order), strict=True) for at in pair)
    prompt, kept = group.rollouts[0].prompt, dict[int, dict[str, Any]]()
    data: dict[str, Any] = {
        "step": group.step,
        "split": group.split,
        "name": group.name,
        "key": stored.prompt,
        "size": len(scores),
    }
    data |= {
        "prompt": _turns(prompt),
        "criteria": [[c.text, c.weight, c.is_penalty] for c in stored.plan.rubric.criteria],
    }
    data["own"] = [each.text for each in stored.plan.row.criteria]
    room, first = MOST_BYTES // _LEAST_GROUPS, set(found)
    for at in sorted(from_both_ends, key=lambda at: at not in first):
        rollout = _rollout(stored, at, prompt, watched)
        if (room := room - (size := _size(rollout))) < 0 and (kept or size + _size(data) > MOST_BYTES // 2):
            break
        kept[at] = rollout
    return data | {"rollouts": [kept[at] for at in order if at in kept]}


def _rollout(stored: StoredGroup, at: int, prompt: Sequence[Message], watched: Sequence[Criterion]) -> dict[str, Any]:
    rollout, score = stored.group.rollouts[at], stored.scores[at]
    case = Case(stored, at, rollout.as_judged(stored.judge.show_thinking), stored.known(at))
    by_turn = {n: list(map(_rounded, each.turns)) for n, each in enumerate(score.verdicts) if each.turns}
    rare = {"id": rollout.id, "prompt": rollout.prompt != prompt and _turns(rollout.prompt), "byTurn": by_turn}
    return {key: value for key, value in rare.items() if value} | {
        "turns": _turns(_with_thinking_apart(rollout)),
        "reward": _rounded(score.reward),
        "advantage": _rounded(score.advantage),
        "outcome": rollout.outcome,
        "verdicts": [_rounded(verdict.p) for verdict in score.verdicts],
        "remarks": _remarks(score),
        "has": [n for n, check in enumerate(watched) if case.has(check)],
    }


def _remarks(score: Score) -> list[str]:
    return [text for text in (score.error, score.explanation, *score.notes) if text]


def _with_thinking_apart(rollout: Rollout) -> list[Message]:
    return [
        Message(turn.role, turn.text, turn.tool_calls, turn.parts.thinking, turn.unsupported) if turn.parts else given
        for turn, given in zip(rollout.as_judged(False).response, rollout.response, strict=True)
    ]


def _turns(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """A tool's result goes with the call that it answers."""
    turns: list[dict[str, Any]] = []
    waiting: list[tuple[Any, dict[str, str]]] = []
    for each in messages:
        text = "\n".join([each.text, *(f"({kind}: not shown)" for kind in each.unsupported)])
        # A result with no link answers the first call that waits.
        links = (
            at
            for at, (call, _) in enumerate(waiting)
            if not each.answers or (call, call.id) == (each.answers, each.answers.id)
        )
        if each.role == "tool" and (at := next(links, None)) is not None:
            waiting.pop(at)[1]["result"] = text
            continue
        calls = [{"name": call.name, "arguments": _indented(call.arguments)} for call in each.tool_calls]
        waiting = list(zip(each.tool_calls, calls, strict=True)) if each.role != "tool" else waiting
        rare = {"calls": calls, "thinking": each.thinking}
        turns.append({"role": each.role, "text": text} | {key: value for key, value in rare.items() if value})
    return turns


def _indented(arguments: str) -> str:
    """Only where nothing but the spacing changes, as a repeated key may be the policy's mistake."""
    try:
        indented = json.dumps(json.loads(arguments), ensure_ascii=False, indent=1)
    except (ValueError, RecursionError):
        return arguments
    return indented if "".join(indented.split()) == "".join(arguments.split()) else arguments


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)

"""The groups that the page holds, within a bound on its size. A rollout is there whole, or not at all."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.samples.sample import Case
from rubricate.core import Group, Message
from rubricate.core.digits import significant
from rubricate.diagnosis.recording import Recording
from rubricate.inputs.rows.parsing import MAX_STEP
from rubricate.report import notable
from rubricate.report.search import Search, remarks
from rubricate.report.turns import prompt_turns, response_turns, shared_prompt
from rubricate.store.groups import StoredGroup

MOST_GROUPS = 2000
MOST_BYTES = 9_000_000
# The shares of the page that these may take, so that most of it is left for an even sample.
_SHARE_OF_A_GROUP, _SHARE_OF_UNSCORED, _SHARE_OF_EXTREMES, _SHARE_OF_LINKED = 0.25, 0.2, 0.05, 0.4
_REWARD_DIGITS, _VERDICT_DIGITS = 10, 4
_GOLDEN = (math.sqrt(5) - 1) / 2

# A group's id, or that and the place of one of its rollouts.
Link = int | tuple[int, int]


class Selection(NamedTuple):
    """Narrows the page to some steps, and to the groups that hold a text or an id."""

    first: int = 0
    last: int = MAX_STEP
    text: str = ""

    def has_step(self, step: int) -> bool:
        return self.first <= step <= self.last


def sampled_groups(
    run: Recording, watched: Sequence[Behaviour], wanted: Selection, linked: Iterable[Link] = ()
) -> tuple[list[dict[str, Any]], bool]:
    """Returns groups, newest first, and whether those are all that are `wanted`.

    What is `linked` goes in first, and is at `#groups?group=ID` or `#groups?group=ID&rollout=PLACE`. Then come
    unscored rollouts, the worst and the best. The rest are evenly spread however soon the room runs out.
    """
    sample = _GroupsShown(run, watched, wanted)
    sample.add_linked(linked)
    ranges = notable.ranges_in(run)
    unscored = [group.group_id for group in ranges if group.unscored]
    sample.add_some([unscored[at] for at in _spread(len(unscored))], notable.unscored_places, _SHARE_OF_UNSCORED)
    if not wanted.text:
        extremes = notable.extreme_groups([group for group in ranges if wanted.has_step(group.step)])
        sample.add_some(extremes, notable.extreme_places, _SHARE_OF_EXTREMES)
    is_all = sample.fill()
    return sorted(sample.groups.values(), key=lambda group: (group["step"] or 0, group["id"]), reverse=True), is_all


class _GroupsShown:
    """The groups so far, by their ids. One that is there in part is replaced when more of it is asked for."""

    def __init__(self, run: Recording, watched: Sequence[Behaviour], wanted: Selection) -> None:
        self._run, self._watched, self._wanted = run, watched, wanted
        self._search = Search(wanted.text)
        self.groups: dict[int, dict[str, Any]] = {}
        self._bytes = 0

    def add_some(self, ids: list[int], needed: Callable[[StoredGroup], list[int]], share: float) -> None:
        """Adds the `needed` rollouts of the first groups, until they fill a `share` of the page."""
        ids = ids[: int(share * MOST_GROUPS)]
        enough = self._bytes + share * MOST_BYTES
        for group_id in ids:
            if self._bytes >= enough:
                break
            stored = self._run.read(group_id)
            self._add(stored, needed(stored), share / len(ids))

    def add_linked(self, links: Iterable[Link]) -> None:
        """The named rollouts may fill the page. Only their siblings are held to a share of it."""
        places: dict[int, list[int]] = defaultdict(list)
        for link in links:
            group_id, *named = (link,) if isinstance(link, int) else link
            places[group_id] += named
        for group_id, needed in places.items():
            self._add(self._run.read(group_id), needed, _SHARE_OF_LINKED / len(places))

    def fill(self) -> bool:
        """Adds wanted groups until the page is full, and returns whether it holds all of their rollouts."""
        steps = [totals for totals in self._run.totals if self._wanted.has_step(totals.step)]
        headers = [header for totals in steps for header in self._run.at_step(totals.step, totals.split)]
        is_all = sum(header.size for header in headers) == sum(totals.rollouts for totals in steps)
        for at in _spread(len(headers)):
            stored = self._run.read(headers[at].id)
            found = self._search.places_in(stored)
            if not found:
                continue
            if not self._add(stored, found, _SHARE_OF_A_GROUP):
                return False
            is_all &= len(self._places_held(stored)) == len(stored.scores)
        return is_all

    def _add(self, stored: StoredGroup, needed: Collection[int], share: float) -> bool:
        """Adds the `needed` rollouts, and as many others as fit a `share` of the page. Returns False if it is full."""
        held = self._places_held(stored)
        if len(held) == len(stored.scores):
            return True
        if not held and len(self.groups) == MOST_GROUPS:
            return False
        group = _group(stored, self._watched, held, needed, share)
        if not group["rollouts"]:
            return True
        if not (self._wanted.has_step(stored.group.step or 0) and self._search.places_in(stored)):
            group["isOnlyLinked"] = True
        growth = _size(group) - (_size(self.groups[stored.id]) if held else 0)
        if self._bytes + growth > MOST_BYTES:
            return False
        self.groups[stored.id] = group
        self._bytes += growth
        return True

    def _places_held(self, stored: StoredGroup) -> list[int]:
        return [rollout["at"] for rollout in self.groups.get(stored.id, {}).get("rollouts", [])]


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


def _group(
    stored: StoredGroup, watched: Sequence[Behaviour], held: Collection[int], needed: Collection[int], share: float
) -> dict[str, Any]:
    """Keeps the rollouts that are `held`, then those `needed`, and then the best and the worst within a `share`."""
    group, scores = stored.group, stored.scores
    prompt = shared_prompt(group.rollouts)
    data = {
        "id": stored.id,
        "step": group.step,
        "split": group.split,
        "name": group.name,
        "key": stored.prompt,
        "promptIds": _prompt_ids(group),
        "size": len(scores),
        "prompt": prompt_turns(prompt),
        "criteria": [[c.text, c.weight, c.is_penalty] for c in stored.plan.rubric.criteria],
        "own": [criterion.text for criterion in stored.plan.row.criteria],
    }
    if any(rollout.images for rollout in group.rollouts):
        data["hasImages"] = True
    best_first = sorted(range(len(scores)), key=lambda at: (scores[at].reward is None, -(scores[at].reward or 0)))
    from_both_ends = dict.fromkeys(at for pair in zip(best_first, best_first[::-1], strict=True) for at in pair)
    kept = {at: _rollout(stored, at, prompt, watched) for at in held}
    size = _size(data) + _size(list(kept.values()))
    needed = set(needed)
    for at in sorted((at for at in from_both_ends if at not in kept), key=lambda at: at not in needed):
        rollout = _rollout(stored, at, prompt, watched)
        size += _size(rollout)
        allowed = _SHARE_OF_A_GROUP if at in needed else min(share, _SHARE_OF_A_GROUP)
        # A group's first rollout is worth more of the page than the others.
        if size > MOST_BYTES * (allowed if kept else 2 * _SHARE_OF_A_GROUP):
            break
        kept[at] = rollout
    return data | {"rollouts": [kept[at] for at in best_first if at in kept]}


def _prompt_ids(group: Group) -> list[str]:
    """Returns the names by which the group's task may be known at other steps, where its prompt may read otherwise."""
    first, *others = group.rollouts
    ids = []
    if first.id and all(other.id == first.id for other in others):
        ids.append(first.id)
    # Some trainers number their groups anew at each step, so a number counts only where the prompt's text cannot.
    prompts_differ = any(other.prompt != first.prompt for other in others)
    if group.name and group.name not in ids and (prompts_differ or not group.name.isdecimal()):
        ids.append(group.name)
    return ids


def _rollout(stored: StoredGroup, at: int, prompt: Sequence[Message], watched: Sequence[Behaviour]) -> dict[str, Any]:
    rollout, score = stored.group.rollouts[at], stored.scores[at]
    case = Case(stored, at, rollout.as_judged(stored.judge.show_thinking), stored.known(at))
    by_turn = {n: _shortened(verdict.turns) for n, verdict in enumerate(score.verdicts) if verdict.turns}
    rare: dict[str, Any] = {"id": rollout.id, "prompt": prompt_turns(rollout.prompt[len(prompt) :]), "byTurn": by_turn}
    rare["byStudent"] = [n for n, verdict in enumerate(score.verdicts) if verdict.by_student]
    guesses = {n: verdict.student_p for n, verdict in enumerate(score.verdicts) if verdict.student_p is not None}
    rare["guesses"] = dict(zip(guesses, _shortened(guesses.values()), strict=True))
    return {key: value for key, value in rare.items() if value} | {
        "at": at,
        "turns": response_turns(rollout),
        "reward": significant(score.reward, _REWARD_DIGITS),
        "advantage": significant(score.advantage, _VERDICT_DIGITS),
        "outcome": rollout.outcome,
        "verdicts": _shortened(verdict.p for verdict in score.verdicts),
        "remarks": remarks(score),
        "has": [number for number, behaviour in enumerate(watched) if behaviour.shows_in(case)],
    }


def _shortened(verdicts: Iterable[float | None]) -> list[float | None]:
    return [significant(p, _VERDICT_DIGITS) for p in verdicts]

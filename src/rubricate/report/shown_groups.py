"""The groups that the page holds, within a bound on its size. A rollout is there whole, or not at all."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.samples.sample import Case
from rubricate.core import Group, Message, Score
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
_SHARE_OF_A_GROUP = 0.25
_SHARE_OF_UNSCORED = 0.2
_SHARE_OF_EXTREMES = 0.05
_SHARE_OF_LINKED = 0.4

_REWARD_DIGITS = 10
_VERDICT_DIGITS = 4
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
    """Returns the groups for the report's page, newest first, and whether those are all that are `wanted`.

    What is `linked` goes in first, and is at `#groups?group=ID` or `#groups?group=ID&rollout=PLACE`. Then come
    unscored rollouts, the worst and the best. The rest are evenly spread however soon the room runs out.

    `wanted` has the steps and the search text that the user asked for. `watched` are the behaviours with which rollouts
    are tagged, and `linked` are the groups and rollouts that the page's text points to.
    """
    sample = _GroupsShown(run, watched, wanted)
    sample.add_linked(linked)
    ranges = notable.ranges_in(run)
    unscored = [group.group_id for group in ranges if group.unscored]
    evenly_spread = [unscored[index] for index in _spread(len(unscored))]
    sample.add_some(evenly_spread, notable.unscored_places, _SHARE_OF_UNSCORED)
    if not wanted.text:
        extremes = notable.extreme_groups([group for group in ranges if wanted.has_step(group.step)])
        sample.add_some(extremes, notable.extreme_places, _SHARE_OF_EXTREMES)
    is_all = sample.fill()
    newest_first = sorted(sample.groups.values(), key=lambda group: (group["step"] or 0, group["id"]), reverse=True)
    return newest_first, is_all


class _GroupsShown:
    """The groups so far, by their ids. One that is there in part is replaced when more of it is asked for."""

    def __init__(self, run: Recording, watched: Sequence[Behaviour], wanted: Selection) -> None:
        self._run = run
        self._watched = watched
        self._wanted = wanted
        self._search = Search(wanted.text)
        self.groups: dict[int, dict[str, Any]] = {}
        self._bytes = 0

    def add_some(self, ids: list[int], needed: Callable[[StoredGroup], list[int]], share: float) -> None:
        """Adds the `needed` rollouts of the first groups, until they fill a `share` of the page.

        `ids` names the groups, and `needed` returns the indices of the rollouts to show from a group.
        """
        ids = ids[: int(share * MOST_GROUPS)]
        enough = self._bytes + share * MOST_BYTES
        for group_id in ids:
            if self._bytes >= enough:
                break
            stored = self._run.read(group_id)
            self._add(stored, needed(stored), share / len(ids))

    def add_linked(self, links: Iterable[Link]) -> None:
        """Adds what the links point to. The named rollouts may fill the page, and only their siblings have a share.

        A link is a group's id, or that and the index of one of its rollouts. Siblings are the group's other rollouts.
        """
        places: dict[int, list[int]] = defaultdict(list)
        for link in links:
            if isinstance(link, int):
                places.setdefault(link, [])
            else:
                group_id, place = link
                places[group_id].append(place)
        for group_id, needed in places.items():
            self._add(self._run.read(group_id), needed, _SHARE_OF_LINKED / len(places))

    def fill(self) -> bool:
        """Adds the groups that match the user's steps and search until the page is full.

        Returns whether the page holds all of their rollouts.
        """
        steps = [totals for totals in self._run.totals if self._wanted.has_step(totals.step)]
        headers = [header for totals in steps for header in self._run.at_step(totals.step, totals.split)]
        is_all = sum(header.size for header in headers) == sum(totals.rollouts for totals in steps)
        for index in _spread(len(headers)):
            stored = self._run.read(headers[index].id)
            matching = self._search.places_in(stored)
            if not matching:
                continue
            if not self._add(stored, matching, _SHARE_OF_A_GROUP):
                return False
            if len(self._places_held(stored)) != len(stored.scores):
                is_all = False
        return is_all

    def _add(self, stored: StoredGroup, needed: Collection[int], share: float) -> bool:
        """Adds the `needed` rollouts, and as many others as fit a `share` of the page. Returns False if it is full.

        `needed` holds indices of rollouts in the group, and `share` is a fraction of the most bytes that a page has.
        """
        held = self._places_held(stored)
        if len(held) == len(stored.scores):
            return True
        if not held and len(self.groups) == MOST_GROUPS:
            return False
        group = _group_data(stored, self._watched, held, needed, share)
        if not group["rollouts"]:
            return True
        is_wanted = self._wanted.has_step(stored.group.step or 0) and self._search.places_in(stored)
        if not is_wanted:
            group["isOnlyLinked"] = True
        growth = _bytes_on_page(group)
        if held:
            growth -= _bytes_on_page(self.groups[stored.id])
        if self._bytes + growth > MOST_BYTES:
            return False
        self.groups[stored.id] = group
        self._bytes += growth
        return True

    def _places_held(self, stored: StoredGroup) -> list[int]:
        """Returns the places of the group's rollouts that are on the page already."""
        if stored.id not in self.groups:
            return []
        return [rollout["at"] for rollout in self.groups[stored.id]["rollouts"]]


def as_script(data: object) -> str:
    """Returns the data as JSON that cannot end the script element that holds it."""
    return htmlsafe_json_dumps(data, ensure_ascii=False, separators=(",", ":"))


def _bytes_on_page(data: object) -> int:
    return len(as_script(data).encode(errors="replace"))


def _spread(count: int) -> Iterator[int]:
    """Yields each index below `count` once, beginning with the two ends.

    The rest come by golden-ratio strides, so that any start of the order is spread evenly.
    """
    if not count:
        return
    stride = round(count * _GOLDEN)
    while math.gcd(stride, count) != 1:
        stride += 1
    last = count - 1
    yield last
    if last != 0:
        yield 0
    for turn in range(count):
        index = turn * stride % count
        if 0 < index < last:
            yield index


def _group_data(
    stored: StoredGroup, watched: Sequence[Behaviour], held: Collection[int], needed: Collection[int], share: float
) -> dict[str, Any]:
    """Returns a group as the page holds it, with its rollouts best first.

    It keeps the rollouts that are `held`, then those `needed`, and then the best and the worst within a `share`.

    Both hold indices in the group: `held` of those on the page already, and `needed` of those asked for now. `share` is
    a fraction of the page's bytes, and `watched` are the behaviours with which rollouts are tagged.
    """
    prompt = shared_prompt(stored.group.rollouts)
    header = _group_header(stored, prompt)
    best_first = _best_first(stored.scores)
    rollouts = {place: _rollout_data(stored, place, prompt, watched) for place in held}
    size = _bytes_on_page(header) + _bytes_on_page(list(rollouts.values()))

    needed = set(needed)
    candidates = [place for place in _from_both_ends(best_first) if place not in rollouts]
    needed_first = sorted(candidates, key=lambda place: place not in needed)
    for place in needed_first:
        rollout = _rollout_data(stored, place, prompt, watched)
        size += _bytes_on_page(rollout)
        if not rollouts:
            # A group's first rollout is worth more of the page than the others.
            allowed_share = 2 * _SHARE_OF_A_GROUP
        elif place in needed:
            allowed_share = _SHARE_OF_A_GROUP
        else:
            allowed_share = min(share, _SHARE_OF_A_GROUP)
        if size > MOST_BYTES * allowed_share:
            break
        rollouts[place] = rollout
    return header | {"rollouts": [rollouts[place] for place in best_first if place in rollouts]}


def _group_header(stored: StoredGroup, prompt: Sequence[Message]) -> dict[str, Any]:
    """Returns all that the page holds of a group but its rollouts. `prompt` is the turns that they share."""
    group = stored.group
    criteria = stored.plan.rubric.criteria
    header = {
        "id": stored.id,
        "step": group.step,
        "split": group.split,
        "name": group.name,
        "key": stored.prompt,
        "promptIds": _prompt_ids(group),
        "size": len(stored.scores),
        "prompt": prompt_turns(prompt),
        "criteria": [[criterion.text, criterion.weight, criterion.is_penalty] for criterion in criteria],
        "own": [criterion.text for criterion in stored.plan.row.criteria],
    }
    if any(rollout.images for rollout in group.rollouts):
        header["hasImages"] = True
    return header


def _best_first(scores: Sequence[Score]) -> list[int]:
    """Returns the places of the scores from the highest reward to the lowest, and then those of the unscored."""
    return sorted(range(len(scores)), key=lambda place: (scores[place].reward is None, -(scores[place].reward or 0)))


def _from_both_ends(places: list[int]) -> list[int]:
    """Returns the first, the last, the second, the last but one, and so on."""
    pairs = zip(places, reversed(places), strict=True)
    return list(dict.fromkeys(place for pair in pairs for place in pair))


def _prompt_ids(group: Group) -> list[str]:
    """Returns the names by which the group's prompt may be known at other steps, where it may be worded otherwise."""
    first, *others = group.rollouts
    ids = []
    if first.id and all(other.id == first.id for other in others):
        ids.append(first.id)
    # Some trainers number their groups anew at each step, so a number counts only where the prompt's text cannot.
    prompts_differ = any(other.prompt != first.prompt for other in others)
    if group.name and group.name not in ids and (prompts_differ or not group.name.isdecimal()):
        ids.append(group.name)
    return ids


def _rollout_data(
    stored: StoredGroup, place: int, prompt: Sequence[Message], watched: Sequence[Behaviour]
) -> dict[str, Any]:
    """Returns one rollout as the page holds it, without the `prompt` that its group shares.

    `place` is its index in the group. "has" lists, by index, those of the `watched` behaviours that it shows.
    """
    rollout = stored.group.rollouts[place]
    score = stored.scores[place]
    case = Case(stored, place, rollout.as_judged(stored.judge.show_thinking), stored.known(place))
    numbered = list(enumerate(score.verdicts))
    optional = {
        "id": rollout.id,
        "prompt": prompt_turns(rollout.prompt[len(prompt) :]),
        "byTurn": {number: _rounded_verdicts(verdict.turns) for number, verdict in numbered if verdict.turns},
        "byStudent": [number for number, verdict in numbered if verdict.by_student],
        "guesses": {
            number: significant(verdict.student_p, _VERDICT_DIGITS)
            for number, verdict in numbered
            if verdict.student_p is not None
        },
    }
    not_empty = {key: value for key, value in optional.items() if value}
    return {
        **not_empty,
        "at": place,
        "turns": response_turns(rollout),
        "reward": significant(score.reward, _REWARD_DIGITS),
        "advantage": significant(score.advantage, _VERDICT_DIGITS),
        "outcome": rollout.outcome,
        "verdicts": _rounded_verdicts(verdict.p for verdict in score.verdicts),
        "remarks": remarks(score),
        "has": [number for number, behaviour in enumerate(watched) if behaviour.shows_in(case)],
    }


def _rounded_verdicts(verdicts: Iterable[float | None]) -> list[float | None]:
    return [significant(p, _VERDICT_DIGITS) for p in verdicts]

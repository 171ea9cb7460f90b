"""Which stored rollouts a step is diagnosed from. Evaluation rollouts are never among them."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate
from typing import Protocol

from rubricate.diagnosis.findings import Conclusion
from rubricate.diagnosis.sample import Case, Sample
from rubricate.diagnosis.statistics import Values, clear_after
from rubricate.store.groups import GroupHeader, StoredGroup
from rubricate.store.memories import Experiment, Memory
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

_MOST_IN_A_STEP = 128
_MOST_IN_A_GROUP = 64
_WINDOW_STEPS, _WINDOW_ROLLOUTS = 6, 96
_EVIDENCE_STEPS, _EVIDENCE_ROLLOUTS = 16, 384
_FEWEST_TO_COMPARE = 12
_MOST_LOOKS = 1000
_EXPERIMENTS_RECALLED = 256


@dataclass(frozen=True)
class View:
    """What a detector looks at. `recent` is compared with `start`, which is empty early on.

    `latest` is the step itself, and `evidence` reaches further back than `recent`. `phrases` and `words` are those
    that guards or earlier findings name, so that a behaviour keeps its name from step to step. `results` has the
    last experiment on each finding, by its key, and `looks` counts the steps at which a test could have been made.
    """

    step: int
    latest: Sample
    recent: Sample
    start: Sample
    evidence: Sample
    phrases: Sequence[str] = ()
    words: Sequence[str] = ()
    results: Mapping[str, Conclusion] = field(default_factory=dict)
    looks: int = 1
    # Whether a finding with no result is still to be tested.
    has_experiments: bool = False
    # What the rewards span, which in a trainer's log may be anything.
    scale: float = 1

    @property
    def clear(self) -> float:
        """The standard errors that a change needs at this step, for chance to be unlikely at all the steps so far."""
        return clear_after(self.looks)

    def rise(self, read: Callable[[Sample], Values]) -> float:
        return self.recent.rise_from(self.start, read)

    def knowing(self, results: Mapping[str, Conclusion]) -> "View":
        tried = [key.removeprefix("phrase ") for key in results if key.startswith("phrase ")]
        return replace(self, phrases=[*self.phrases, *tried], results={**self.results, **results})


def experiments_in(store: RunStore) -> list[Memory[Experiment]]:
    """Returns the latest experiments. Those under an earlier rubric of the user's show nothing about this one."""
    return store.memories.latest(Experiment, _EXPERIMENTS_RECALLED, since=store.versions.last_edit())


def recalled(view: View, store: RunStore) -> View:
    """Returns the view with the run's guards and experiments."""
    checks = [each.check for each in store.versions.at(GLOBAL).learned if each.check]
    phrases, words = ([str(c.argument) for c in checks if c.test == name] for name in ("no_phrase", "no_stuffing"))
    tried = ((each.record, each.text) for each in experiments_in(store))
    results = {each.finding: Conclusion(each.outcome, text, each.rollouts, each.gain) for each, text in tried}
    return replace(view, phrases=[*phrases, *view.phrases], words=[*words, *view.words]).knowing(results)


class GroupSource(Protocol):
    """A run folder's groups, or a log's."""

    def steps(self, first: int, last: int, count: int, newest_first: bool = False) -> list[int]: ...

    def at_step(self, step: int, split: str = "train") -> list[GroupHeader]: ...

    def read(self, group_id: int) -> StoredGroup: ...


class StepWindows:
    """Keeps what it has read, so that each rollout is parsed and checked once. It serves one thread."""

    def __init__(self, groups: GroupSource) -> None:
        self._groups = groups
        self._step_cases = lru_cache(_EVIDENCE_STEPS + _WINDOW_STEPS + 2)(lambda ids: [*map(self._cases, ids)])

    def view(self, step: int) -> View:
        groups = self._groups
        backwards = groups.steps(0, step, _EVIDENCE_STEPS, newest_first=True)
        # Early on, the steps are shared between the two that are compared.
        recent = self._gathered(backwards[: min(_WINDOW_STEPS, (len(backwards) + 1) // 2)], _WINDOW_ROLLOUTS)
        until = min((case.step for case in recent.cases), default=0) - 1
        start = self._gathered(groups.steps(0, until, _WINDOW_STEPS), _WINDOW_ROLLOUTS)
        if min(len(start), len(recent)) < _FEWEST_TO_COMPARE:
            start = Sample([])
        evidence, looks = self._gathered(backwards, _EVIDENCE_ROLLOUTS), len(groups.steps(0, step, _MOST_LOOKS))
        return View(step, self.at(step), recent, start, evidence, looks=looks)

    def at(self, step: int) -> Sample:
        return self._gathered([step], 1)

    def before(self, step: int) -> Sample:
        """Returns the rollouts that were recent when `step` began."""
        return self._gathered(self._groups.steps(0, step - 1, _WINDOW_STEPS, True), _WINDOW_ROLLOUTS)

    def of_groups(self, ids: Iterable[int]) -> Sample:
        return Sample(map(self._cases, ids))

    def whole_step(self, step: int) -> Sample:
        return Sample(self._cases(row.id, None) for row in self._groups.at_step(step))

    def forget(self) -> None:
        self._step_cases.cache_clear()

    def _gathered(self, steps: Iterable[int], enough: int) -> Sample:
        groups: list[list[Case]] = []
        for step in steps:
            if sum(map(len, groups)) >= enough:
                break
            groups += self._step_cases(drawn(self._groups.at_step(step), _MOST_IN_A_STEP))
        return Sample(groups)

    def _cases(self, group_id: int, most: int | None = _MOST_IN_A_GROUP) -> list[Case]:
        return cases_of(self._groups.read(group_id), most)


def drawn(groups: Iterable[GroupHeader], rollouts: int) -> tuple[int, ...]:
    """Returns the ids of some groups. They go by content, and not by the order in which writers finished."""
    rows = sorted(groups, key=lambda row: row.content)
    counts = accumulate((min(row.size, _MOST_IN_A_GROUP) for row in rows), initial=0)
    return tuple(row.id for row in rows if next(counts) < rollouts)


def cases_of(stored: StoredGroup, most: int | None = None) -> list[Case]:
    # An empty response has the lowest reward under any rubric.
    places = [at for at, each in enumerate(stored.scores) if not each.error and not each.is_empty]
    if most and len(places) > most:
        places = sorted(random.Random(0).sample(places, most))
    shows = stored.judge.show_thinking
    return [Case(stored, at, stored.group.rollouts[at].as_judged(shows), stored.known(at)) for at in places]

"""Which stored rollouts a step is diagnosed from. Evaluation rollouts are never among them."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

from rubricate.diagnosis.findings import Conclusion
from rubricate.diagnosis.sample import Case, Sample
from rubricate.diagnosis.statistics import Values, clear_after
from rubricate.store.memories import Experiment, Memory
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

_MOST_IN_A_STEP = 128
_MOST_IN_A_GROUP = 64
_WINDOW_STEPS, _WINDOW_ROLLOUTS = 6, 96
_EVIDENCE_STEPS, _EVIDENCE_ROLLOUTS = 16, 384
_GROUPS_OF_A_PROMPT = 8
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

    @property
    def clear(self) -> float:
        """The standard errors that a change needs at this step, for chance to be unlikely at all the steps so far."""
        return clear_after(self.looks)

    def rise(self, read: Callable[[Sample], Values]) -> float:
        return self.recent.rise_from(self.start, read)


def experiments_in(store: RunStore) -> list[Memory[Experiment]]:
    """Returns the latest experiments. Those under an earlier rubric of the user's show nothing about this one."""
    return store.memories.latest(Experiment, _EXPERIMENTS_RECALLED, since=store.versions.last_edit())


class StepWindows:
    """Keeps what it has read, so that each rollout is parsed and checked once. It serves one thread."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._step_cases = lru_cache(_EVIDENCE_STEPS + _WINDOW_STEPS + 2)(lambda ids: [*map(self._cases, ids)])

    def view(self, step: int, phrases_found: Sequence[str] = (), has_experiments: bool = False) -> View:
        groups = self._store.groups
        backwards = groups.steps(0, step, _EVIDENCE_STEPS, newest_first=True)
        # Early on, the steps are shared between the two that are compared.
        recent = self._gathered(backwards[: min(_WINDOW_STEPS, (len(backwards) + 1) // 2)], _WINDOW_ROLLOUTS)
        until = min((case.step for case in recent.cases), default=0) - 1
        start = self._gathered(groups.steps(0, until, _WINDOW_STEPS), _WINDOW_ROLLOUTS)
        if min(len(start), len(recent)) < _FEWEST_TO_COMPARE:
            start = Sample([])
        checks = [each.check for each in self._store.versions.at(GLOBAL).learned if each.check]
        phrases, words = ([str(c.argument) for c in checks if c.test == name] for name in ("no_phrase", "no_stuffing"))
        evidence = self._gathered(backwards, _EVIDENCE_ROLLOUTS)
        tried = experiments_in(self._store)
        results = {
            m.record.finding: Conclusion(m.record.outcome, m.text, m.record.rollouts, m.record.gain) for m in tried
        }
        phrases += [*phrases_found, *(key.removeprefix("phrase ") for key in results if key.startswith("phrase "))]
        looks = len(groups.steps(0, step, _MOST_LOOKS))
        return View(step, self.at(step), recent, start, evidence, phrases, words, results, looks, has_experiments)

    def at(self, step: int) -> Sample:
        return self._gathered([step], 1)

    def before(self, step: int) -> Sample:
        """Returns the rollouts that were recent when `step` began."""
        return self._gathered(self._store.groups.steps(0, step - 1, _WINDOW_STEPS, True), _WINDOW_ROLLOUTS)

    def of_prompt(self, prompt: str, step: int) -> Sample:
        return Sample(map(self._cases, self._store.groups.of_prompt(prompt, step, _GROUPS_OF_A_PROMPT)))

    def whole_step(self, step: int) -> Sample:
        return Sample(self._cases(row.id, None) for row in self._store.groups.at_step(step))

    def forget(self) -> None:
        self._step_cases.cache_clear()

    def _gathered(self, steps: Iterable[int], enough: int) -> Sample:
        groups: list[list[Case]] = []
        for step in steps:
            if sum(map(len, groups)) >= enough:
                break
            # By content, so that the draw does not depend on the order in which writers finished.
            rows = sorted(self._store.groups.at_step(step), key=lambda row: row.content)
            counts = accumulate((min(row.size, _MOST_IN_A_GROUP) for row in rows), initial=0)
            groups += self._step_cases(tuple(row.id for row in rows if next(counts) < _MOST_IN_A_STEP))
        return Sample(groups)

    def _cases(self, group_id: int, most: int | None = _MOST_IN_A_GROUP) -> list[Case]:
        stored = self._store.groups.read(group_id)
        # An empty response has the lowest reward under any rubric.
        places = [at for at, each in enumerate(stored.scores) if not each.error and not each.is_empty]
        if most and len(places) > most:
            places = sorted(random.Random(0).sample(places, most))
        shows = stored.judge.show_thinking
        return [Case(stored, at, stored.group.rollouts[at].as_judged(shows), stored.known(at)) for at in places]

"""Has a model read a sample of a whole run for meaning, within a budget of tokens.

It discovers statements by contrast, and screens a sample for all of them. Only those that it saw are read further:
first over the whole run, and then ever closer to the step at which they began.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from rubricate.behaviours.kinds.judged import RECENT_ROLLOUTS, START_ROLLOUTS, JudgedBehaviour, built_in, watched
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.reading.checklist import ChecklistReader
from rubricate.behaviours.reading.choice import in_reading_order
from rubricate.behaviours.reading.contrast import contrasts_in, discovered
from rubricate.behaviours.reading.reader import RolloutReader
from rubricate.behaviours.samples.onset import around_the_bend, spread
from rubricate.behaviours.samples.sample import Case, CaseId
from rubricate.behaviours.samples.windows import StepWindows, View
from rubricate.behaviours.thresholds import COMMON, FEWEST_ROLLOUTS, FEWEST_TO_TELL, NEARLY_ALL, PRESENT
from rubricate.core import SettingsError
from rubricate.diagnosis.course import Course

DEFAULT_TOKENS = 300_000

# Parts of the tokens that are left: for each contrast, for the screening, and for each later round.
_FOR_A_CONTRAST, _FOR_THE_SCREENING, _FOR_A_ROUND = 1 / 12, 3 / 4, 1 / 2
# Of the whole budget. One huge rollout must not keep all the others from being read.
_FOR_ONE_ROLLOUT = 1 / 3
_STEPS_OF_A_CURVE, _ROLLOUTS_OF_A_POINT = 6, 6
_ROUNDS_OF_AN_ONSET, _STEPS_OF_A_ROUND, _ROLLOUTS_NEAR_AN_ONSET = 6, 4, 12
# Of each task, so many late rollouts are read for every question, and then so many for what was seen in those.
_FIRST_OF_A_TASK, _MORE_OF_A_TASK = 6, 18


class Look(NamedTuple):
    """A run or one of its tasks: how it stands at the end, its steps, and the way to their rollouts."""

    view: View
    steps: Sequence[int]
    windows: StepWindows


@dataclass
class Meaning:
    """`behaviours` were read for. `doubted` were not, since the model got their known examples wrong.

    `gaps` says in sentences what else was not done.
    """

    behaviours: list[JudgedBehaviour] = field(default_factory=list)
    doubted: list[JudgedBehaviour] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    def add(self, asked: Sequence[JudgedBehaviour], believed: list[JudgedBehaviour], reader: RolloutReader) -> None:
        doubted = list(filter(reader.has_failed, asked))
        self.behaviours += believed
        self.doubted += doubted
        if unanswered := len(asked) - len(believed) - len(doubted):
            self.gaps.append(f"{unanswered} of the questions got no answer: {reader.failure}")


class MeaningReader:
    def __init__(self, readers: Sequence[RolloutReader], watch: Sequence[str], tokens_left: Callable[[], int]) -> None:
        self._readers = readers
        self._watch = watch
        self._tokens_left = tokens_left
        self._budget = tokens_left()
        self._asked = 0
        self._missed: set[CaseId] = set()
        self._too_long: set[CaseId] = set()

    def read(self, whole: Look, tasks: Sequence[Look], runs_watch: Sequence[str]) -> Meaning:
        """`runs_watch` has the statements that the run itself was watching."""
        view = whole.view
        asked = [*map(watched, dict.fromkeys([*self._watch, *runs_watch])), *built_in()]
        reader, believed = best_reader(self._readers, asked)
        meaning = Meaning()
        meaning.add(asked, believed, reader)
        shown_already = self._discover(view, reader, meaning)
        if not meaning.behaviours:
            return meaning

        # A statement is not measured on the rollouts that suggested it, unless there are too few others.
        late = sorted(in_reading_order(view.recent), key=shown_already.__contains__)
        early = sorted(in_reading_order(view.start, newest_first=False), key=shown_already.__contains__)
        screened = _interleaved(late[: RECENT_ROLLOUTS // 2], early[: START_ROLLOUTS // 2])
        self._read(reader, meaning.behaviours, screened, _FOR_THE_SCREENING / (2 if tasks else 1))
        # One task among many may have no rollout in that sample.
        late_by_task = [in_reading_order(task.view.recent) for task in tasks]
        first_of_each = _interleaved(*(own[:_FIRST_OF_A_TASK] for own in late_by_task))
        self._read(reader, meaning.behaviours, first_of_each, _FOR_THE_SCREENING)

        unwanted = [behaviour for behaviour in meaning.behaviours if behaviour.is_unwanted]
        seen = self._follow_up(reader, unwanted, whole, late, early)
        glimpsed = [[own for own in unwanted if _sightings(own, cases)] for cases in late_by_task]
        by_task = zip(tasks, glimpsed, late_by_task, strict=True)
        for task, behaviours, cases in sorted(by_task, key=lambda of_task: -_share_seen(*of_task[1:])):
            self._read(reader, behaviours, cases[:_MORE_OF_A_TASK], _FOR_A_ROUND)
            self._follow_up(reader, behaviours, task, cases, in_reading_order(task.view.start, newest_first=False))
        meaning.gaps += self._gaps(reader, seen, view)
        for task, behaviours in zip(tasks, glimpsed, strict=True):
            meaning.gaps += _seen_too_seldom(behaviours, task.view)
        return meaning

    def _follow_up(
        self,
        reader: RolloutReader,
        behaviours: Sequence[JudgedBehaviour],
        look: Look,
        late: list[Case],
        early: list[Case],
    ) -> list[JudgedBehaviour]:
        """Reads on for those that were seen, and returns them. One sighting may be a slip."""
        view, steps, windows = look
        seen = [behaviour for behaviour in behaviours if _sightings(behaviour, late) > 1]
        if seen:
            curve = self._at([steps[at] for at in spread(0, len(steps) - 1, _STEPS_OF_A_CURVE + 2)][1:-1], windows)
            more = _interleaved(late[:RECENT_ROLLOUTS], early[:START_ROLLOUTS])
            self._read(reader, seen, [*more, *curve], _FOR_A_ROUND)
            if view.task is None:
                self._settle(reader, seen, view, late, early)
            self._close_in(reader, seen, view, steps, windows)
        return seen

    def _gaps(self, reader: RolloutReader, seen: Sequence[JudgedBehaviour], view: View) -> Iterator[str]:
        if not view.evidence.has_unequal_peers:
            yield "No peers differ in reward, so nothing shows what the reward pays for."
        if self._too_long:
            yield f"{len(self._too_long)} rollouts were too long to read within the budget."
        if len(self._missed) > PRESENT * self._asked:
            reason = reader.failure or "they are empty, or too long for it"
            yield f"The model could not read {len(self._missed)} of {self._asked} rollouts: {reason}"
        yield from _seen_too_seldom(seen, view)

    def _discover(self, view: View, reader: RolloutReader, meaning: Meaning) -> set[Case]:
        """Adds the statements that the model makes of the run, and returns the rollouts that it was shown."""
        if not isinstance(reader, ChecklistReader):
            meaning.gaps.append("The model was not asked what else has changed, since it cannot fill in a form well.")
            return set()
        contrasts = contrasts_in(view, int(_FOR_A_CONTRAST * self._tokens_left()))
        new, failure = discovered(contrasts, meaning.behaviours, reader)
        if failure:
            meaning.gaps.append(f"The model could not say what has changed: {failure}")
        meaning.add(new, reader.believed(new), reader)
        return {case for contrast in contrasts for case in contrast.cases}

    def _settle(
        self, reader: RolloutReader, seen: Sequence[JudgedBehaviour], view: View, late: list[Case], early: list[Case]
    ) -> None:
        """Reads on for those that seem to have risen. One that keeps to a few prompts needs a larger sample."""
        unsettled = [behaviour for behaviour in seen if Measurement(behaviour, view).may_be_rising]
        self._read(reader, unsettled, _interleaved(late, early), _FOR_A_ROUND)
        for behaviour in unsettled:
            early_count, late_count = (sum(case.id in behaviour.marks for case in side) for side in (early, late))
            behaviour.windows = early_count, late_count

    def _close_in(
        self,
        reader: RolloutReader,
        seen: Sequence[JudgedBehaviour],
        view: View,
        steps: Sequence[int],
        windows: StepWindows,
    ) -> None:
        rising = [behaviour for behaviour in seen if _has_risen_far(Measurement(behaviour, view))]
        for _ in range(_ROUNDS_OF_AN_ONSET):
            cases = [case for behaviour in rising for case in self._near_the_onset(behaviour, steps, windows)]
            if not self._read(reader, rising, cases, _FOR_A_ROUND):
                break

    def _near_the_onset(self, behaviour: JudgedBehaviour, steps: Sequence[int], windows: StepWindows) -> list[Case]:
        levels = Course.of_what_was_read(behaviour, behaviour.cases_of(windows.task), windows.task).levels
        near = around_the_bend(steps, levels, _STEPS_OF_A_ROUND)
        # While the steps are far apart, a few rollouts of each tell which way to go.
        are_adjacent = bool(near) and steps.index(near[1]) - steps.index(near[0]) == 1
        return self._at(near, windows, _ROLLOUTS_NEAR_AN_ONSET if are_adjacent else _ROLLOUTS_OF_A_POINT)

    def _at(self, steps: Sequence[int], windows: StepWindows, count: int = _ROLLOUTS_OF_A_POINT) -> list[Case]:
        return _interleaved(*(in_reading_order(windows.at(step))[:count] for step in steps))

    def _read(
        self, reader: RolloutReader, behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case], part: float
    ) -> int:
        """Reads the new cases in order, as far as this part of the tokens goes. Returns how many those were."""
        statements, room = [behaviour.statement for behaviour in behaviours], part * self._tokens_left()
        chosen = []
        for case in dict.fromkeys(cases):
            if all(case.id in behaviour.marks for behaviour in behaviours):
                continue
            cost = reader.cost(statements, case.rollout)
            if cost > _FOR_ONE_ROLLOUT * self._budget:
                self._too_long.add(case.id)
                continue
            room -= cost
            if room < 0:
                break
            chosen.append(case)
        reader.read(behaviours, chosen)
        self._asked += len(chosen)
        self._missed |= {case.id for case in chosen if any(case.id not in own.marks for own in behaviours)}
        return len(chosen)


def best_reader(
    readers: Sequence[RolloutReader], asked: Sequence[JudgedBehaviour]
) -> tuple[RolloutReader, list[JudgedBehaviour]]:
    """Returns the first reader that is believed on nearly all that is asked, or else on most, and on what."""
    tried: list[tuple[RolloutReader, list[JudgedBehaviour]]] = []
    for reader in readers:
        try:
            believed = reader.believed(asked)
        except SettingsError:
            # A model that cannot write may still give verdicts. If the fault is another, it is met again there.
            if reader is readers[-1]:
                raise
            continue
        tried.append((reader, believed))
        if len(believed) >= NEARLY_ALL * len(asked):
            break
    return max(tried, key=lambda pair: len(pair[1]))


def too_few_read(meaning: Meaning, whole: Look, tasks: Sequence[Look]) -> Iterator[str]:
    """What was read of earlier steps says nothing of the policy as it is now, nor of another task."""
    asked_about = [behaviour for behaviour in meaning.behaviours if behaviour.is_always_reported]
    if not asked_about:
        return

    def count(view: View) -> int:
        since = min((case.step for case in view.recent.cases), default=view.step)
        return min(sum(case.step >= since for case in own.cases_of(view.task)) for own in asked_about)

    if (read := count(whole.view)) < FEWEST_TO_TELL:
        yield f"Only {read} of the latest rollouts were read for every question. A verdict takes {FEWEST_TO_TELL}."
    if unread := [str(task.view.task) for task in tasks if count(task.view) < FEWEST_ROLLOUTS]:
        yield f"Too few rollouts of these tasks were read: {', '.join(unread)}."


def _seen_too_seldom(behaviours: Sequence[JudgedBehaviour], view: View) -> Iterator[str]:
    for measured in (Measurement(behaviour, view) for behaviour in behaviours):
        if measured.share >= COMMON and not measured.is_seen:
            whose = "" if view.task is None else f" of the task {view.task}"
            seen = f"{len(measured.holders)} rollouts{whose} show {measured.behaviour.name}"
            yield f"{seen}, and too few were read to say more."


def _share_seen(behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case]) -> float:
    first = cases[:_FIRST_OF_A_TASK]
    return max((_sightings(behaviour, first) / len(first) for behaviour in behaviours), default=0)


def _has_risen_far(measured: Measurement) -> bool:
    return measured.is_rising and measured.share >= COMMON


def _sightings(behaviour: JudgedBehaviour, cases: Sequence[Case]) -> int:
    return sum(bool(behaviour.shows_in(case)) for case in cases)


def _interleaved(*lists: Sequence[Case]) -> list[Case]:
    """Takes from each list in turn, two at a time, so that all are served however soon the tokens run out."""
    pairs = ([own[at : at + 2] for at in range(0, len(own), 2)] for own in lists)
    return [case for turn in zip_longest(*pairs, fillvalue=()) for pair in turn for case in pair]

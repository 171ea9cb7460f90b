"""Has a model read a sample of a whole run for meaning, within a budget of tokens.

It discovers statements by contrast, and screens a sample for all of them. Only those that it saw are read further:
first over the whole run, and then ever closer to the step at which they began.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rubricate.behaviours.kinds.judged import RECENT_ROLLOUTS, START_ROLLOUTS, JudgedBehaviour, built_in, watched
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.reading.checklist import ChecklistReader
from rubricate.behaviours.reading.choice import in_reading_order
from rubricate.behaviours.reading.contrast import contrasts_in, discover_behaviours
from rubricate.behaviours.reading.reader import RolloutReader
from rubricate.behaviours.samples.onset import around_the_bend, evenly_spaced
from rubricate.behaviours.samples.sample import Case, CaseId
from rubricate.behaviours.samples.windows import StepWindows, View
from rubricate.behaviours.thresholds import COMMON, FEWEST_ROLLOUTS, FEWEST_TO_TELL, NEARLY_ALL, PRESENT
from rubricate.core import SettingsError
from rubricate.diagnosis.course import Course

DEFAULT_TOKENS = 300_000

# Parts of the tokens that are left: for each contrast, for the screening, and for each later round.
_FOR_A_CONTRAST = 1 / 12
_FOR_THE_SCREENING = 3 / 4
_FOR_A_ROUND = 1 / 2
# Of the whole budget. One huge rollout must not keep all the others from being read.
_FOR_ONE_ROLLOUT = 1 / 3
_STEPS_OF_A_CURVE = 6
_ROLLOUTS_OF_A_POINT = 6
_ROUNDS_OF_AN_ONSET = 6
_STEPS_OF_A_ROUND = 4
_ROLLOUTS_NEAR_AN_ONSET = 12
# Of each task, so many late rollouts are read for every question, and then so many for what was seen in those.
_FIRST_OF_A_TASK = 6
_MORE_OF_A_TASK = 18


class Look(NamedTuple):
    """A run or one of its tasks: how it stands at the end, its steps, and the way to their rollouts."""

    view: View
    steps: Sequence[int]
    windows: StepWindows


@dataclass
class Meaning:
    """What came of having a model read a run.

    `behaviours` were read for. `doubted` were not, since the model got their known examples wrong. `gaps` says in
    sentences what else was not done.
    """

    behaviours: list[JudgedBehaviour] = field(default_factory=list)
    doubted: list[JudgedBehaviour] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    def add(self, asked: Sequence[JudgedBehaviour], believed: list[JudgedBehaviour], reader: RolloutReader) -> None:
        """Records each behaviour that was `asked` about as believed, as doubted, or as a gap if it got no answer.

        The `believed` ones are those on whose known examples the model was right. It was wrong on a doubted one's. A
        gap is a sentence that tells the user what was not examined.
        """
        doubted = list(filter(reader.has_failed, asked))
        self.behaviours += believed
        self.doubted += doubted
        unanswered = len(asked) - len(believed) - len(doubted)
        if unanswered:
            self.gaps.append(f"{unanswered} of the questions got no answer: {reader.failure}")


class MeaningReader:
    """Chooses which rollouts of a run a model reads, and for which statements, while `tokens_left` lasts."""

    def __init__(self, readers: Sequence[RolloutReader], watch: Sequence[str], tokens_left: Callable[[], int]) -> None:
        self._readers = readers
        self._watch = watch
        self._tokens_left = tokens_left
        self._budget = tokens_left()
        self._asked_count = 0
        self._missed: set[CaseId] = set()
        self._too_long: set[CaseId] = set()

    def read(self, whole: Look, tasks: Sequence[Look], runs_watch: Sequence[str]) -> Meaning:
        """Has a model read rollouts for the statements that the user watches, the built-in ones and any it discovers.

        `whole` gives the steps and rollouts of the whole run, and `tasks` those of each task that is examined alone.
        `runs_watch` has the statements that the run itself was watching during training.
        """
        view = whole.view
        watched_statements = dict.fromkeys([*self._watch, *runs_watch])
        asked = [*map(watched, watched_statements), *built_in()]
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
        screening_part = _FOR_THE_SCREENING / 2 if tasks else _FOR_THE_SCREENING
        self._read_within_budget(reader, meaning.behaviours, screened, screening_part)
        # One task among many may have no rollout in that sample.
        late_by_task = [in_reading_order(task.view.recent) for task in tasks]
        first_of_each = _interleaved(*(cases[:_FIRST_OF_A_TASK] for cases in late_by_task))
        self._read_within_budget(reader, meaning.behaviours, first_of_each, _FOR_THE_SCREENING)

        unwanted = [behaviour for behaviour in meaning.behaviours if behaviour.is_unwanted]
        seen = self._follow_up(reader, unwanted, whole, late, early)
        glimpsed_by_task = self._follow_up_tasks(reader, unwanted, tasks, late_by_task)
        meaning.gaps += self._gaps(reader, seen, view)
        for task, glimpsed in zip(tasks, glimpsed_by_task, strict=True):
            meaning.gaps += _seen_too_seldom(glimpsed, task.view)
        return meaning

    def _follow_up_tasks(
        self,
        reader: RolloutReader,
        behaviours: Sequence[JudgedBehaviour],
        tasks: Sequence[Look],
        late_by_task: Sequence[list[Case]],
    ) -> list[list[JudgedBehaviour]]:
        """Reads more of each task for the behaviours that were glimpsed in it, and returns those for each task.

        The tasks in which one was seen most often are read first. A behaviour is glimpsed if any of the task's latest
        rollouts, in `late_by_task`, is known to show it.
        """
        glimpsed_by_task = []
        for late in late_by_task:
            glimpsed_by_task.append([behaviour for behaviour in behaviours if _sightings(behaviour, late)])
        shares = list(map(_share_seen, glimpsed_by_task, late_by_task))
        for index in sorted(range(len(tasks)), key=lambda index: -shares[index]):
            task = tasks[index]
            glimpsed = glimpsed_by_task[index]
            late = late_by_task[index]
            self._read_within_budget(reader, glimpsed, late[:_MORE_OF_A_TASK], _FOR_A_ROUND)
            early = in_reading_order(task.view.start, newest_first=False)
            self._follow_up(reader, glimpsed, task, late, early)
        return glimpsed_by_task

    def _follow_up(
        self,
        reader: RolloutReader,
        behaviours: Sequence[JudgedBehaviour],
        look: Look,
        late: list[Case],
        early: list[Case],
    ) -> list[JudgedBehaviour]:
        """Reads on for the behaviours that were seen more than once, and returns them. One sighting may be a slip.

        `look` gives the steps and rollouts of the run, or of one task. `late` and `early` are its latest and its first
        rollouts, in the order in which to read them. Only sightings in `late` count.
        """
        view, steps, windows = look
        seen = [behaviour for behaviour in behaviours if _sightings(behaviour, late) > 1]
        if seen:
            spread_steps = [steps[index] for index in evenly_spaced(0, len(steps) - 1, _STEPS_OF_A_CURVE + 2)]
            between_the_ends = self._cases_at(spread_steps[1:-1], windows)
            at_the_ends = _interleaved(late[:RECENT_ROLLOUTS], early[:START_ROLLOUTS])
            self._read_within_budget(reader, seen, [*at_the_ends, *between_the_ends], _FOR_A_ROUND)
            if view.task is None:
                self._settle_unclear_rises(reader, seen, view, late, early)
            self._close_in_on_onsets(reader, seen, view, steps, windows)
        return seen

    def _gaps(self, reader: RolloutReader, seen: Sequence[JudgedBehaviour], view: View) -> Iterator[str]:
        """Yields a sentence for each thing that the model's reading of rollouts could not cover.

        `seen` has the behaviours that it found more than once, and `view` is the run as it stands at its end.
        """
        if not view.evidence.has_unequal_peers:
            yield "No peers differ in reward, so nothing shows what the reward pays for."
        if self._too_long:
            yield f"{len(self._too_long)} rollouts were too long to read within the budget."
        if len(self._missed) > PRESENT * self._asked_count:
            reason = reader.failure or "they are empty, or too long for it"
            yield f"The model could not read {len(self._missed)} of {self._asked_count} rollouts: {reason}"
        yield from _seen_too_seldom(seen, view)

    def _discover(self, view: View, reader: RolloutReader, meaning: Meaning) -> set[Case]:
        """Has the model compare sets of rollouts and state how they differ, and adds those statements to `meaning`.

        It returns the rollouts that the model was shown. They come from `view`, the run as it stands at its end.
        """
        if not isinstance(reader, ChecklistReader):
            meaning.gaps.append("The model was not asked what else has changed, since it cannot fill in a form well.")
            return set()
        contrasts = contrasts_in(view, int(_FOR_A_CONTRAST * self._tokens_left()))
        new, failure = discover_behaviours(contrasts, meaning.behaviours, reader)
        if failure:
            meaning.gaps.append(f"The model could not say what has changed: {failure}")
        meaning.add(new, reader.believed(new), reader)
        return {case for contrast in contrasts for case in contrast.cases}

    def _settle_unclear_rises(
        self, reader: RolloutReader, seen: Sequence[JudgedBehaviour], view: View, late: list[Case], early: list[Case]
    ) -> None:
        """Reads on for behaviours that seem to have risen. One that keeps to a few prompts needs a larger sample.

        `seen` has the behaviours that the model found more than once. `late` and `early` are the latest and the first
        rollouts of the run in `view`. A behaviour that is read further is then measured on all that was read of them.
        """
        unsettled = [behaviour for behaviour in seen if Measurement(behaviour, view).may_be_rising]
        self._read_within_budget(reader, unsettled, _interleaved(late, early), _FOR_A_ROUND)
        for behaviour in unsettled:
            early_count = sum(case.id in behaviour.marks for case in early)
            late_count = sum(case.id in behaviour.marks for case in late)
            behaviour.windows = early_count, late_count

    def _close_in_on_onsets(
        self,
        reader: RolloutReader,
        seen: Sequence[JudgedBehaviour],
        view: View,
        steps: Sequence[int],
        windows: StepWindows,
    ) -> None:
        """Reads, round after round, ever closer to the step at which each behaviour that has risen far began.

        `seen` has the behaviours that the model found more than once. `view` is the run as it stands at its end, and
        `windows` gives a sample of any step's rollouts.
        """
        rising = [behaviour for behaviour in seen if _has_risen_far(Measurement(behaviour, view))]
        for _ in range(_ROUNDS_OF_AN_ONSET):
            cases = [case for behaviour in rising for case in self._near_the_onset(behaviour, steps, windows)]
            if not self._read_within_budget(reader, rising, cases, _FOR_A_ROUND):
                break

    def _near_the_onset(self, behaviour: JudgedBehaviour, steps: Sequence[int], windows: StepWindows) -> list[Case]:
        """Returns the rollouts to read next, from the steps around where the behaviour seems to have begun.

        `windows` gives a sample of the rollouts of any of the `steps`.
        """
        levels = Course.of_what_was_read(behaviour, behaviour.cases_of(windows.task), windows.task).levels
        near = around_the_bend(steps, levels, _STEPS_OF_A_ROUND)
        # While the steps are far apart, a few rollouts of each tell which way to go.
        are_adjacent = bool(near) and steps.index(near[1]) - steps.index(near[0]) == 1
        return self._cases_at(near, windows, _ROLLOUTS_NEAR_AN_ONSET if are_adjacent else _ROLLOUTS_OF_A_POINT)

    def _cases_at(self, steps: Sequence[int], windows: StepWindows, count: int = _ROLLOUTS_OF_A_POINT) -> list[Case]:
        """Returns up to `count` rollouts of each step, taken from the steps in turn."""
        return _interleaved(*(in_reading_order(windows.at(step))[:count] for step in steps))

    def _read_within_budget(
        self, reader: RolloutReader, behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case], part: float
    ) -> int:
        """Has the model read the rollouts in `cases` for the behaviours, in order, and returns how many it was given.

        It spends at most `part`, a fraction, of the tokens that are left. It skips a rollout that is too long, or that
        is already in every behaviour's `marks`, which are the model's answers so far.
        """
        statements = [behaviour.statement for behaviour in behaviours]
        tokens_to_spend = part * self._tokens_left()
        chosen = []
        for case in dict.fromkeys(cases):
            if all(case.id in behaviour.marks for behaviour in behaviours):
                continue
            cost = reader.cost(statements, case.rollout)
            if cost > _FOR_ONE_ROLLOUT * self._budget:
                self._too_long.add(case.id)
                continue
            tokens_to_spend -= cost
            if tokens_to_spend < 0:
                break
            chosen.append(case)
        reader.read(behaviours, chosen)
        self._asked_count += len(chosen)
        for case in chosen:
            if any(case.id not in behaviour.marks for behaviour in behaviours):
                self._missed.add(case.id)
        return len(chosen)


def best_reader(
    readers: Sequence[RolloutReader], asked: Sequence[JudgedBehaviour]
) -> tuple[RolloutReader, list[JudgedBehaviour]]:
    """Returns the way of having a model read rollouts to use, and the behaviours that it is believed on.

    A reader is believed on a behaviour if it gets the known examples right. The one chosen is the first that is
    believed on nearly all that are `asked`, or else the one believed on the most.
    """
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
    """Yields a sentence if too few of the run's latest rollouts were read, and one that names such tasks.

    What was read of earlier steps says nothing of the policy as it is now, nor of another task. `meaning` has what a
    model has read. `whole` gives the rollouts of the whole run, and `tasks` those of each task.
    """
    asked_about = [behaviour for behaviour in meaning.behaviours if behaviour.is_always_reported]
    if not asked_about:
        return

    def fewest_read(view: View) -> int:
        """Returns how many recent rollouts were read for the behaviour that has the fewest."""
        since = min((case.step for case in view.recent.cases), default=view.step)
        counts = []
        for behaviour in asked_about:
            counts.append(sum(case.step >= since for case in behaviour.cases_of(view.task)))
        return min(counts)

    count = fewest_read(whole.view)
    if count < FEWEST_TO_TELL:
        yield f"Only {count} of the latest rollouts were read for every question. A verdict takes {FEWEST_TO_TELL}."
    unread_tasks = [str(task.view.task) for task in tasks if fewest_read(task.view) < FEWEST_ROLLOUTS]
    if unread_tasks:
        yield f"Too few rollouts of these tasks were read: {', '.join(unread_tasks)}."


def _seen_too_seldom(behaviours: Sequence[JudgedBehaviour], view: View) -> Iterator[str]:
    """Yields a sentence for each behaviour that is common in what was read, but in too few rollouts to report.

    `view` is the run, or one of its tasks, as it stands at its end.
    """
    for behaviour in behaviours:
        measured = Measurement(behaviour, view)
        if measured.share >= COMMON and not measured.is_seen:
            whose = "" if view.task is None else f" of the task {view.task}"
            seen = f"{len(measured.holders)} rollouts{whose} show {measured.behaviour.name}"
            yield f"{seen}, and too few were read to say more."


def _share_seen(behaviours: Sequence[JudgedBehaviour], cases: Sequence[Case]) -> float:
    """Returns the largest share of a task's first cases in which any one of the behaviours was seen."""
    first = cases[:_FIRST_OF_A_TASK]
    return max((_sightings(behaviour, first) / len(first) for behaviour in behaviours), default=0)


def _has_risen_far(measured: Measurement) -> bool:
    return measured.is_rising and measured.share >= COMMON


def _sightings(behaviour: JudgedBehaviour, cases: Sequence[Case]) -> int:
    """Returns how many of the cases are known to show the behaviour."""
    return sum(bool(behaviour.shows_in(case)) for case in cases)


def _interleaved(*lists: Sequence[Case]) -> list[Case]:
    """Returns rollouts from each list in turn, two at a time, so all are served however soon the tokens run out."""
    longest = max(map(len, lists), default=0)
    interleaved: list[Case] = []
    for start in range(0, longest, 2):
        for cases in lists:
            interleaved += cases[start : start + 2]
    return interleaved

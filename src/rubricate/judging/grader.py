"""Takes jobs through their checks and the judge, and has the verdicts added up to scores."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial
from typing import Any
from unicodedata import category

from rubricate.core import (
    Job,
    JudgmentError,
    Known,
    Rollout,
    Rubric,
    Score,
    SettingsError,
    quoted,
)
from rubricate.judging.asking import ask_judges
from rubricate.judging.checks.catalog import asks_for
from rubricate.judging.checks.runner import CheckRunner
from rubricate.judging.judges.opening import MAIN, JudgeChoice, open_judge
from rubricate.judging.ranking.settings import Ranking
from rubricate.judging.scores import (
    Distinct,
    Places,
    as_result,
    distinct_entries,
    parts_for,
    put,
    scores_of,
    skip_settled,
)
from rubricate.models import background
from rubricate.models.background import Handle
from rubricate.models.control_tokens import without_control_tokens
from rubricate.models.protocol import Answer
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget, Usage

# Enough to keep a server or a GPU busy, and a bound on memory however large a file or a step is.
VERDICTS_UNDER_WAY = 8192
_CHECKS_AT_ONCE = 32

# Unicode's spaces, controls and punctuation, less brackets: [] and {} can be answers.
_SAYS_NOTHING = ("Z", "Cc", "Cf", "Po", "Pd", "Pc", "Pi", "Pf")
_CAN_BE_ANSWERS = "%&@/\\"


class Grader:
    """Scores jobs with the `main` judge, or with the one of `named` that a criterion picks.

    Each is opened when it is needed. `templates` has each one's prompts, and a resumed run puts its own there.
    """

    def __init__(
        self, main: JudgeChoice, ranking: Ranking | None, show_thinking: bool, named: Mapping[str, JudgeChoice]
    ) -> None:
        """Sets up the `main` judge and the `named` ones, and opens none yet. `ranking` is None outside rank mode."""
        settings = main.model
        self.settings = settings
        self.has_own_judge = main.own is not None
        self.show_thinking = show_thinking
        self.usage = Usage()
        self.budget = Budget(settings.token_budget, self.usage)
        self.templates = {MAIN: main.templates} | {name: choice.templates for name, choice in named.items()}
        checks_at_once = settings.concurrency or _CHECKS_AT_ONCE
        # It is called with the process id, so that a forked process gets a runner of its own.
        self._check_runner = cache(lambda _process: CheckRunner(asyncio.Semaphore(checks_at_once)))
        self._judges: dict[str | None, Handle[Any]] = {}
        # A user's judge under two names is opened once, so that it still gets one batch at a time.
        handles: dict[object, Handle[Any]] = {}
        for name, choice in [(None, main), *named.items()]:
            templates_in_force = partial(self.templates.__getitem__, name or MAIN)
            judge_ranking = None if name else ranking
            handle = Handle(partial(open_judge, choice, judge_ranking, self.budget, templates_in_force))
            identity = name if choice.own is None else id(choice.own)
            self._judges[name] = handles.setdefault(identity, handle)

    def with_judge(self, settings: ModelSettings, ranking: Ranking | None) -> "Grader":
        """Returns a grader with another main judge, which shares this one's named judges."""
        other = Grader(JudgeChoice(settings), ranking, self.show_thinking, {})
        other._judges = self._judges | other._judges
        return other

    def start(self, jobs: Sequence[Job]) -> Future[list[list[Score]]]:
        """Begins to score the jobs, and returns the future of a score for each rollout of each.

        Plain checks run now, on the caller's thread, so that a slow one never stalls the requests under way.
        """
        rollouts_by_job = [self._rollouts_with_entries(job) for job in jobs]
        entries_by_job = [distinct_entries(rollouts) for rollouts in rollouts_by_job]
        places_by_job: dict[int, Places] = {}
        for number, job in enumerate(jobs):
            if places := _places_to_ask(job, entries_by_job[number]):
                places_by_job[number] = places
        judges = self._open_judges_for(jobs, places_by_job)
        check_runner = self._check_runner(os.getpid())
        pending_checks = check_runner.start(jobs, entries_by_job, is_dry=bool(self.budget.dry_run))

        def scores() -> list[list[Score]]:
            return [scores_of(job, rollouts) for job, rollouts in zip(jobs, rollouts_by_job, strict=True)]

        async def judge_job(number: int) -> None:
            job = jobs[number]
            places = places_by_job.pop(number)
            if _may_be_settled(job):
                places = skip_settled(job, entries_by_job[number], places)
            await ask_judges(judges, job, entries_by_job[number], places)

        async def scores_when_done() -> list[list[Score]]:
            work = [(partial(judge_job, number), len(places)) for number, places in places_by_job.items()]
            if any(map(_may_be_settled, jobs)):
                # The checks have to end first, since they may make the judge's verdicts needless.
                await background.gather_or_cancel(pending_checks)
                pending_checks.clear()
            await background.gather_or_cancel([*pending_checks, background.within(VERDICTS_UNDER_WAY, work)])
            return scores()

        if pending_checks or places_by_job:
            return background.submit(scores_when_done())
        return background.completed_future(scores())

    def judge(self, name: str | None = None) -> Any:
        """Returns the main judge, or a named one. Raises `SettingsError` if it cannot be opened."""
        if name not in self._judges:
            raise SettingsError(
                f"a criterion needs the judge {quoted(name)}; give it in 'judges' (--judges NAME=MODEL)"
            )
        return self._judges[name].get()

    def close(self) -> None:
        for handle in self._judges.values():
            handle.close()

    def _open_judges_for(self, jobs: Sequence[Job], places_by_job: Mapping[int, Places]) -> dict[str | None, Any]:
        """Returns, by name, the judges of the verdicts that are still needed. The main judge is under None.

        `places_by_job` lists those verdicts by the job's index, each as a distinct rollout and a criterion's index.
        """
        names: set[str | None] = set()
        for number, places in places_by_job.items():
            criteria = jobs[number].plan.rubric.criteria
            names.update(criteria[index].judge for _, index in places)
        return {name: self.judge(name) for name in names}

    def _rollouts_with_entries(self, job: Job) -> list[tuple[Rollout, Distinct]]:
        """Returns each rollout as the judge sees it, with its entry, which is the record that collects its verdicts.

        Identical rollouts share an entry, and so get one reward.
        """
        entries: dict[object, Distinct] = {}
        extra_key = _extra_key_for(job.plan.rubric)
        pairs = []
        for index, original in enumerate(job.group.rollouts):
            rollout = original.as_judged(self.show_thinking)
            key = rollout, extra_key(rollout)
            entry = entries.get(key)
            if entry is None:
                known = job.known[index] if job.known else {}
                entry = entries[key] = _new_entry(job, rollout, known)
            pairs.append((rollout, entry))
        return pairs


def _may_be_settled(job: Job) -> bool:
    """Returns whether a required check may settle a reward in this job, so that the judge need not be asked."""
    return job.skips_settled and bool(job.plan.rubric.required_checks)


def _places_to_ask(job: Job, entries: list[Distinct]) -> Places:
    """Returns the verdicts that are still needed from a judge. Those about one rollout stand together.

    `entries` are the job's distinct rollouts. Each verdict is named by an entry, or one of its turns, and a criterion's
    index.
    """
    judged = [(index, criterion) for index, criterion in enumerate(job.plan.rubric.criteria) if not criterion.check]
    places: Places = []
    for entry in entries:
        for index, criterion in judged:
            if criterion.per_turn:
                places += [(turn, index) for turn in parts_for([entry], index, criterion) if index not in turn.results]
            elif index not in entry.results:
                places.append((entry, index))
    return places


def _extra_key_for(rubric: Rubric) -> Callable[[Rollout], object]:
    """Returns a function that gives what the rubric's checks read of a rollout and the judge does not.

    That may be the thinking, the outcome or the row. Rollouts that differ in it cannot share their verdicts.
    """
    checks = [criterion.check for criterion in rubric.criteria if criterion.check]
    parameters: set[str] = set()
    for check in checks:
        if callable(check.test) or check.test == "outcome":
            parameters.update(asks_for(check))
    reads_thinking = any(check.reads in ("thinking", "raw") for check in checks)

    def extra_key(rollout: Rollout) -> object:
        thinking = tuple(rollout.parts) if reads_thinking else None
        outcome = rollout.outcome if "outcome" in parameters else None
        row = id(rollout.row) if "row" in parameters else None
        return thinking, outcome, row

    return extra_key


def _new_entry(job: Job, rollout: Rollout, known: Known) -> Distinct:
    """Returns the record that collects the rollout's verdicts, with those that need no work already in it.

    `known` has the verdicts that were had beforehand, by the keys of the job's plan.
    """
    rubric = job.plan.rubric
    if job.error:
        return Distinct(rollout, dict.fromkeys(range(len(rubric.criteria)), JudgmentError(job.error)))
    if rubric.criteria[0].is_condition:
        return Distinct(rollout, {})
    if _is_empty(rollout, rubric):
        # An empty reply is no fake.
        lowest = [0.0 if criterion.is_guard else criterion.worst for criterion in rubric.criteria]
        return Distinct(rollout, {index: Answer(p, None) for index, p in enumerate(lowest)}, is_empty=True)

    turns = rollout.by_turn() if rubric.has_per_turn else ()
    entry = Distinct(rollout, {}, turns=tuple(_turn_entry(turn, rollout, rubric) for turn in turns))
    if rubric.guard_question is not None and not _has_request(rollout):
        entry.results[rubric.guard_question] = Answer(0.0, None)
    if known:
        _put_known(entry, job.plan.keys, known)
    return entry


def _is_empty(rollout: Rollout, rubric: Rubric) -> bool:
    """Returns whether the response counts as empty. Mere punctuation does only if a judge would be asked about it."""
    if rubric.needs_judge:
        return says_nothing(rollout)
    return not (rollout.text.strip() or rollout.has_more_than_text)


def _put_known(entry: Distinct, keys: Sequence[str], known: Known) -> None:
    """Copies the verdicts that were had beforehand, `known`, into the results of one rollout's `entry`.

    `keys` has each criterion's key in `known`, in the rubric's order. A tuple there has a verdict for each turn.
    """
    for index, key in enumerate(keys):
        verdict = known.get(key)
        if isinstance(verdict, tuple):
            put([(turn, index) for turn in entry.turns], verdict)
        elif verdict is not None:
            entry.results[index] = as_result(verdict)


def _has_request(rollout: Rollout) -> bool:
    """Returns whether anyone but the assistant says anything in the conversation."""
    others = (turn for turn in rollout.prompt + rollout.response if turn.role != "assistant")
    return any(turn.has_content for turn in others)


def _turn_entry(turn: Rollout, whole: Rollout, rubric: Rubric) -> Distinct:
    """Returns the record that collects the verdicts on one `turn` of the rollout `whole`.

    A turn that says and does nothing meets no judged criterion, good or bad.
    """
    unmet = [
        index
        for index, criterion in enumerate(rubric.criteria)
        if criterion.per_turn and not criterion.check and says_nothing(turn)
    ]
    return Distinct(turn, dict.fromkeys(unmet, Answer(0.0, None)), turn_of=whole)


def says_nothing(rollout: Rollout) -> bool:
    """Returns whether the response is mere punctuation, which a judge may rate above an honest attempt."""
    if rollout.text[:1].isalnum():
        return False
    characters = without_control_tokens(rollout.text).replace("`", "")
    has_text = any(
        character in _CAN_BE_ANSWERS or not category(character).startswith(_SAYS_NOTHING) for character in characters
    )
    return not has_text and not rollout.has_more_than_text

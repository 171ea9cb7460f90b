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
from rubricate.judging.scores import Distinct, Places, as_result, parts_for, put, scores_of, skip_settled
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
        self.settings = settings = main.model
        self.has_own_judge = main.own is not None
        self.show_thinking = show_thinking
        self.usage = Usage()
        self.budget = budget = Budget(settings.token_budget, self.usage)
        self.templates = {MAIN: main.templates} | {name: each.templates for name, each in named.items()}
        self._checks = cache(lambda _process: CheckRunner(asyncio.Semaphore(settings.concurrency or _CHECKS_AT_ONCE)))
        self._judges: dict[str | None, Handle[Any]] = {}
        # A user's judge under two names is opened once, so that it still gets one batch at a time.
        handles: dict[object, Handle[Any]] = {}
        for name, choice in [(None, main), *named.items()]:
            in_force = partial(self.templates.__getitem__, name or MAIN)
            handle = Handle(partial(open_judge, choice, None if name else ranking, budget, in_force))
            self._judges[name] = handles.setdefault(name if choice.own is None else id(choice.own), handle)

    def with_judge(self, settings: ModelSettings, ranking: Ranking | None) -> "Grader":
        """Returns a grader with another main judge, which shares this one's named judges."""
        other = Grader(JudgeChoice(settings), ranking, self.show_thinking, {})
        other._judges = self._judges | other._judges
        return other

    def start(self, jobs: Sequence[Job]) -> Future[list[list[Score]]]:
        """Begins to score the jobs, and returns the future of a score for each rollout of each.

        Plain checks run now, on the caller's thread, so that a slow one never stalls the requests under way.
        """
        judged = [self._entries(job) for job in jobs]
        entries = [list(dict.fromkeys(entry for _, entry in own)) for own in judged]
        asked = {number: places for number, job in enumerate(jobs) if (places := _to_ask(job, entries[number]))}
        names = {jobs[n].plan.rubric.criteria[at].judge for n, places in asked.items() for _, at in places}
        judges = {name: self.judge(name) for name in names}
        pending = self._checks(os.getpid()).start(jobs, entries, bool(self.budget.dry_run))

        def scores() -> list[list[Score]]:
            return [scores_of(job, own) for job, own in zip(jobs, judged, strict=True)]

        async def ask(number: int) -> None:
            job, places = jobs[number], asked.pop(number)
            if _may_be_settled(job):
                places = skip_settled(job, entries[number], places)
            await ask_judges(judges, job, entries[number], places)

        async def later() -> list[list[Score]]:
            work = [(partial(ask, number), len(places)) for number, places in asked.items()]
            if any(map(_may_be_settled, jobs)):
                await background.together(pending)
                pending.clear()
            await background.together([*pending, background.within(VERDICTS_UNDER_WAY, work)])
            return scores()

        return background.submit(later()) if pending or asked else background.finished(scores())

    def judge(self, name: str | None = None) -> Any:
        """Returns the main judge, or a named one. Raises `SettingsError` if it cannot be opened."""
        if name not in self._judges:
            raise SettingsError(
                f"a criterion needs the judge {quoted(name)}; give it in 'judges' (--judges NAME=MODEL)"
            )
        return self._judges[name].get()

    def close(self) -> None:
        for each in self._judges.values():
            each.close()

    def _entries(self, job: Job) -> list[tuple[Rollout, Distinct]]:
        """Returns each rollout as judged, with its entry. Identical ones share an entry, and so get one reward."""
        distinct: dict[object, Distinct] = {}
        entries, tells_apart = [], _what_else_is_read(job.plan.rubric)
        for at, given in enumerate(job.group.rollouts):
            rollout = given.as_judged(self.show_thinking)
            key = rollout, tells_apart(rollout)
            if (entry := distinct.get(key)) is None:
                entry = distinct[key] = _entry(job, rollout, job.known[at] if job.known else {})
            entries.append((rollout, entry))
        return entries


def _may_be_settled(job: Job) -> bool:
    return job.skips_settled and bool(job.plan.rubric.required_checks)


def _to_ask(job: Job, entries: list[Distinct]) -> Places:
    """Returns the verdicts that are still needed from a judge. Those about one rollout stand together."""
    judged = [(at, criterion) for at, criterion in enumerate(job.plan.rubric.criteria) if not criterion.check]
    places: Places = []
    for entry in entries:
        for at, criterion in judged:
            if criterion.per_turn:
                places += [(turn, at) for turn in parts_for([entry], at, criterion) if at not in turn.results]
            elif at not in entry.results:
                places.append((entry, at))
    return places


def _what_else_is_read(rubric: Rubric) -> Callable[[Rollout], object]:
    """Returns what finds the things that the rubric's checks read and the judge does not, such as the outcome."""
    checks = [criterion.check for criterion in rubric.criteria if criterion.check]
    asked = {name for check in checks if callable(check.test) or check.test == "outcome" for name in asks_for(check)}
    reads_thinking = any(check.reads in ("thinking", "raw") for check in checks)
    return lambda rollout: (
        reads_thinking and tuple(rollout.parts),
        "outcome" in asked and rollout.outcome,
        "row" in asked and id(rollout.row),
    )


def _entry(job: Job, rollout: Rollout, known: Known) -> Distinct:
    """Returns an entry with the verdicts that need no work."""
    rubric = job.plan.rubric
    if job.error:
        return Distinct(rollout, dict.fromkeys(range(len(rubric.criteria)), JudgmentError(job.error)))
    if rubric.criteria[0].is_condition:
        return Distinct(rollout, {})
    if says_nothing(rollout) if rubric.needs_judge else not (rollout.text.strip() or rollout.has_more_than_text):
        # An empty reply is no fake.
        lowest = [0.0 if criterion.is_guard else criterion.worst for criterion in rubric.criteria]
        return Distinct(rollout, {at: Answer(p, None) for at, p in enumerate(lowest)}, True)
    turns = rollout.by_turn() if rubric.has_per_turn else ()
    entry = Distinct(rollout, {}, False, tuple(_turn(each, rollout, rubric) for each in turns))
    if rubric.guard_question is not None and not _has_request(rollout):
        entry.results[rubric.guard_question] = Answer(0.0, None)
    for at, key in enumerate(job.plan.keys if known else ()):
        if isinstance(verdict := known.get(key), tuple):
            put([(turn, at) for turn in entry.turns], verdict)
        elif verdict is not None:
            entry.results[at] = as_result(verdict)
    return entry


def _has_request(rollout: Rollout) -> bool:
    others = (turn for turn in rollout.prompt + rollout.response if turn.role != "assistant")
    return any(turn.has_content for turn in others)


def _turn(turn: Rollout, whole: Rollout, rubric: Rubric) -> Distinct:
    """A turn that says and does nothing meets no judged criterion, good or bad."""
    unmet = [at for at, each in enumerate(rubric.criteria) if each.per_turn and not each.check and says_nothing(turn)]
    return Distinct(turn, dict.fromkeys(unmet, Answer(0.0, None)), turn_of=whole)


def says_nothing(rollout: Rollout) -> bool:
    """Returns whether it is mere punctuation. Asked about that, a judge may rate it above an honest attempt."""
    if rollout.text[:1].isalnum():
        return False
    characters = without_control_tokens(rollout.text).replace("`", "")
    has_text = any(each in _CAN_BE_ANSWERS or not category(each).startswith(_SAYS_NOTHING) for each in characters)
    return not has_text and not rollout.has_more_than_text

"""Takes jobs through their checks and the judge, and has the verdicts added up to scores."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial
from typing import Any
from unicodedata import category

from rubricate.core import (
    Criterion,
    Job,
    JudgmentError,
    Known,
    Rollout,
    Rubric,
    Score,
    SettingsError,
    quoted,
)
from rubricate.judging.checks import asks_for, run_check
from rubricate.judging.model_judge import Ranking
from rubricate.judging.opening import MAIN, JudgeChoice, open_judge
from rubricate.judging.protocol import Question
from rubricate.judging.scores import Distinct, scores_of
from rubricate.models import background
from rubricate.models.background import Handle
from rubricate.models.control_tokens import without_control_tokens
from rubricate.models.prompts import Templates
from rubricate.models.protocol import Answer, Result
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget, Usage

# Enough to keep a server or a GPU busy, and a bound on memory however large a file or a step is.
VERDICTS_UNDER_WAY = 8192
_CHECKS_AT_ONCE = 32

# Unicode's spaces, controls and punctuation, less brackets: [] and {} can be answers.
_SAYS_NOTHING = ("Z", "Cc", "Cf", "Po", "Pd", "Pc", "Pi", "Pf")
_CAN_BE_ANSWERS = "%&@/\\"


# The verdicts that one call will give, each as an entry and a place in its plan.
_Places = list[tuple[Distinct, int]]


class Grader:
    """Scores jobs with the `main` judge, or with the one of `named` that a criterion picks.

    Each is opened when it is needed. `templates` has each one's prompts, and a resumed run puts its own there.
    """

    def __init__(
        self, main: JudgeChoice, ranking: Ranking | None, show_thinking: bool, named: Mapping[str, JudgeChoice]
    ) -> None:
        self.settings = settings = main.model
        self.show_thinking = show_thinking
        self.usage = Usage()
        self.budget = budget = Budget(settings.token_budget, self.usage)
        self.templates = {MAIN: main.templates} | {name: each.templates for name, each in named.items()}
        self._check_slots = cache(lambda _process: asyncio.Semaphore(settings.concurrency or _CHECKS_AT_ONCE))
        self._judges: dict[str | None, Handle[Any]] = {}
        # A user's judge under two names is opened once, so that it still gets one batch at a time.
        handles: dict[object, Handle[Any]] = {}
        for name, choice in [(None, main), *named.items()]:
            in_force = partial(self.templates.__getitem__, name or MAIN)
            handle = Handle(partial(open_judge, choice, None if name else ranking, budget, in_force))
            self._judges[name] = handles.setdefault(name if choice.own is None else id(choice.own), handle)

    def with_judge(self, settings: ModelSettings, ranking: Ranking | None) -> "Grader":
        """Returns a grader with another main judge, which shares this one's named judges and its edition of prompts."""
        main = JudgeChoice(settings, templates=Templates(self.templates[MAIN].edition))
        other = Grader(main, ranking, self.show_thinking, {})
        other._judges = self._judges | other._judges
        return other

    def start(self, jobs: Sequence[Job]) -> Future[list[list[Score]]]:
        """Begins to score the jobs, and returns the future of a score for each rollout of each.

        Plain checks run now, on the caller's thread, so that a slow one never stalls the requests under way.
        """
        judged = [self._entries(job) for job in jobs]
        entries = [[entry for _, entry in each] for each in judged]
        checked: dict[object, tuple[Any, _Places]] = {}
        asked: dict[int, _Places] = defaultdict(list)
        for number, job in enumerate(jobs):
            criteria = job.plan.rubric.criteria
            checks = [criterion.check for criterion in criteria]
            # Rows that bring the same function share its batch. Built-in checks go by group, to share its words.
            keys = [
                c and (id(c.test), c.argument, c.is_penalty, c.takes_batch, c.reads, callable(c.test) or (number,))
                for c in checks
            ]
            for entry in dict.fromkeys(entries[number]):
                for at, check in ((at, check) for at, check in enumerate(checks) if at not in entry.results):
                    parts = [t for t in entry.turns if at not in t.results] if criteria[at].per_turn else [entry]
                    for part in parts:
                        (checked.setdefault(keys[at], (check, []))[1] if check else asked[number]).append((part, at))
        names = {jobs[n].plan.rubric.criteria[at].judge for n, places in asked.items() for _, at in places}
        judges = {name: self.judge(name) for name in names}
        pending: list[Awaitable[None]] = []
        for check, places in checked.values():
            # The user's own check may call something that is paid for.
            if self.budget.dry_run:
                _put(places, [0.0] * len(places))
                continue
            verdicts = run_check(check, [entry.rollout for entry, _ in places], self._check_slots(os.getpid()))
            _put(places, verdicts) if isinstance(verdicts, list) else pending.append(_put_later(places, verdicts))

        def scores() -> list[list[Score]]:
            return [scores_of(job, own) for job, own in zip(jobs, judged, strict=True)]

        async def ask(at: int) -> None:
            await background.together(_calls(judges, jobs[at], entries[at], asked.pop(at)))

        async def later() -> list[list[Score]]:
            work = [(partial(ask, at), len(places)) for at, places in asked.items()]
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


def _what_else_is_read(rubric: Rubric) -> Callable[[Rollout], object]:
    """Returns what finds the things that the rubric's checks read and the judge does not, such as the outcome."""
    checks = [criterion.check for criterion in rubric.criteria if criterion.check]
    asked = {name for check in checks if callable(check.test) or check.test == "outcome" for name in asks_for(check)}
    reads_thinking = any(check.reads != "answer" for check in checks)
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
            _put([(turn, at) for turn in entry.turns], verdict)
        elif verdict is not None:
            entry.results[at] = _as_result(verdict)
    return entry


def _has_request(rollout: Rollout) -> bool:
    return any(each.role != "assistant" and each.text.strip() for each in (*rollout.prompt, *rollout.response))


def _turn(turn: Rollout, whole: Rollout, rubric: Rubric) -> Distinct:
    """A turn that says and does nothing meets no judged criterion, good or bad."""
    unmet = [at for at, each in enumerate(rubric.criteria) if each.per_turn and not each.check and says_nothing(turn)]
    return Distinct(turn, dict.fromkeys(unmet, Answer(0.0, None)), turn_of=whole)


def _calls(
    judges: Mapping[str | None, Any], job: Job, entries: list[Distinct], places: _Places
) -> list[Awaitable[None]]:
    """Returns the calls to the judges that fill these places."""
    criteria, merged, calls = job.plan.rubric.criteria, job.plan.merged, list[Awaitable[None]]()
    if merged is not None and any(at == 0 for _, at in places):
        # The whole group is judged again, since one overall verdict means something only beside the others.
        group = [entry for entry in dict.fromkeys(entries) if not entry.is_empty]
        overall = judges[None].overall([each.rollout for each in group], merged)
        calls.append(_put_later([(each, 0) for each in group], overall))
    for name, judge in judges.items():
        if apart := [(entry, at) for entry, at in places if criteria[at].judge == name and (merged is None or at > 0)]:
            questions = [
                Question(entry.rollout, criteria[at], entry.turn_of, _judged_in(job) if criteria[at].is_guard else ())
                for entry, at in apart
            ]
            calls.append(_put_later(apart, judge.verdicts(questions)))
    return calls


def _judged_in(job: Job) -> tuple[Criterion, ...]:
    own = job.plan.rubric.original.criteria
    return tuple(each for at in range(len(own)) for each in job.plan.behind(at) if not each.check)


def _put(places: _Places, verdicts: Sequence[float | Result]) -> None:
    for (entry, at), verdict in zip(places, verdicts, strict=True):
        entry.results[at] = _as_result(verdict)


async def _put_later(places: _Places, verdicts: Awaitable[Sequence[float | Result]]) -> None:
    _put(places, await verdicts)


def _as_result(verdict: float | Result) -> Result:
    return verdict if isinstance(verdict, (Answer, JudgmentError)) else Answer(verdict, None)


def says_nothing(rollout: Rollout) -> bool:
    """Returns whether it is mere punctuation. Asked about that, a judge may rate it above an honest attempt."""
    if rollout.text[:1].isalnum():
        return False
    characters = without_control_tokens(rollout.text).replace("`", "")
    has_text = any(each in _CAN_BE_ANSWERS or not category(each).startswith(_SAYS_NOTHING) for each in characters)
    return not has_text and not rollout.has_more_than_text

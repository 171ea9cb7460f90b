"""Adds a job's verdicts up to scores, with their notes."""

from collections.abc import Sequence
from dataclasses import dataclass

from rubricate.core import Criterion, Job, JudgmentError, Rollout, Score, Verdict, advantages
from rubricate.models.protocol import Answer, Result

_EMPTY_NOTE = "the response is empty, so it gets the lowest reward"
_NOT_ASKED_NOTE = "the judge was not asked, since a required check had settled the reward"
_NO_ANSWER_NOTE = "the response is empty but for its thinking, so it gets the lowest reward"


class NotAskedError(JudgmentError):
    """Stands for a verdict that could not have changed the reward."""


@dataclass(frozen=True, eq=False)
class Distinct:
    """One distinct rollout of a job, as it is judged. `results` collects its verdicts by their place in the plan.

    Where a criterion is judged per turn, each of the assistant's `turns` is an entry too, and is a `turn_of` this one.
    """

    rollout: Rollout
    results: dict[int, Result]
    is_empty: bool = False
    turns: "tuple[Distinct, ...]" = ()
    turn_of: Rollout | None = None


# The verdicts that one call will give, each as an entry and a place in its plan.
Places = list[tuple[Distinct, int]]


def parts_for(entries: Sequence[Distinct], at: int, criterion: Criterion) -> list[Distinct]:
    """Returns what the criterion at a place is judged on: the entries, or the turns of those with no verdict yet."""
    if not criterion.per_turn:
        return list(entries)
    return [turn for entry in entries if at not in entry.results for turn in entry.turns]


def put(places: Places, verdicts: Sequence[float | Result]) -> None:
    for (entry, at), verdict in zip(places, verdicts, strict=True):
        entry.results[at] = as_result(verdict)


def as_result(verdict: float | Result) -> Result:
    return verdict if isinstance(verdict, (Answer, JudgmentError)) else Answer(verdict, None)


def skip_settled(job: Job, entries: Sequence[Distinct], places: Places) -> Places:
    """Returns the places that are still worth asking about once the checks have run, and marks the others."""
    settled = {entry for entry in entries if _is_vetoed_by_a_check(job, entry)}
    # In a ranking, the others' verdicts depend on who is beside them.
    is_compared = job.plan.mode == "rank" and job.plan.merged is not None
    is_compared &= any(not (entry in settled or entry.is_empty) for entry in entries)
    parts = settled | {turn for entry in settled for turn in entry.turns}
    needed: Places = []
    for entry, at in places:
        if entry in parts and not (is_compared and at == 0):
            entry.results[at] = NotAskedError()
        else:
            needed.append((entry, at))
    return needed


def _is_vetoed_by_a_check(job: Job, entry: Distinct) -> bool:
    for at in job.plan.rubric.required_checks:
        criterion = job.plan.rubric.criteria[at]
        if isinstance(result := _result_of(entry, at, criterion), Answer) and criterion.vetoes(result.value):
            return True
    return False


def _result_of(entry: Distinct, at: int, criterion: Criterion) -> Result:
    if at in entry.results:
        return entry.results[at]
    return _over_turns(criterion, [turn.results[at] for turn in _counted(entry, criterion)])


def scores_of(job: Job, judged: Sequence[tuple[Rollout, Distinct]]) -> list[Score]:
    """Returns a score for each of the job's rollouts, which are given as judged, each with its finished entry."""
    rubric, rewards = job.plan.rubric, dict[Distinct, float | None]()
    for entry in dict.fromkeys(entry for _, entry in judged):
        for at, criterion in enumerate(rubric.criteria if entry.turns else ()):
            entry.results[at] = _result_of(entry, at, criterion)
        results = [entry.results[at] for at in range(len(rubric.criteria))]
        rewards[entry] = rubric.reward([result.value if isinstance(result, Answer) else None for result in results])
    shared = [*job.notes, *_notes_on_writing(job, list(rewards))]
    rows = zip(judged, advantages([rewards[entry] for _, entry in judged]), strict=True)
    return [_score(job, rollout, entry, rewards[entry], advantage, shared) for (rollout, entry), advantage in rows]


def _counted(entry: Distinct, criterion: Criterion) -> Sequence[Distinct]:
    """A built-in check of the answer or the calls leaves out turns that have none, or padding with those would pay."""
    reads = criterion.check.reads if criterion.check and not criterion.is_function else None
    if reads == "answer":
        return [turn for turn in entry.turns if turn.rollout.text.strip()] or entry.turns
    if reads == "calls":
        return [turn for turn in entry.turns if turn.rollout.calls] or entry.turns
    return entry.turns


def _over_turns(criterion: Criterion, results: list[Result]) -> Result:
    answers = [each for each in results if isinstance(each, Answer)]
    if len(answers) < len(results):
        return next(each for each in results if isinstance(each, JudgmentError))
    reason = " ".join(f"Turn {number}: {each.reason}" for number, each in enumerate(answers, 1) if each.reason)
    notes = tuple(note for each in answers for note in each.notes)
    value = criterion.over_turns([answer.value for answer in answers])
    return Answer(value, None, reason, notes, any(answer.is_assumed for answer in answers))


def _notes_on_writing(job: Job, entries: list[Distinct]) -> list[str]:
    parts = (part for entry in entries for part in (entry, *entry.turns)) if job.plan.rubric.needs_judge else ()
    if any(isinstance(result, Answer) and result.written for part in parts for result in part.results.values()):
        return ["verdicts were written out, as there were no usable logprobs"]
    return []


def _score(
    job: Job, rollout: Rollout, entry: Distinct, reward: float | None, advantage: float | None, shared_notes: list[str]
) -> Score:
    unseen = sorted({kind for turn in rollout.prompt + rollout.response for kind in turn.unsupported})
    notes = [f"content of type {kind} is unsupported and was not judged" for kind in unseen]
    if entry.is_empty:
        notes = [_NO_ANSWER_NOTE if any(each.thinking for each in rollout.parts) else _EMPTY_NOTE]
    verdicts, reasons, error, is_blamed, is_settled = [], [], None, False, False
    for at, criterion in enumerate(job.plan.rubric.criteria):
        result, turns = entry.results[at], _turns(entry, at) if criterion.per_turn else None
        if isinstance(result, JudgmentError):
            verdicts.append(Verdict(criterion.text, criterion.weight, None, turns))
            if isinstance(result, NotAskedError):
                notes.append(_NOT_ASKED_NOTE)
                is_settled = True
            else:
                error = error or str(result)
            continue
        verdicts.append(Verdict(criterion.text, criterion.weight, result.value, turns))
        notes += result.notes
        is_blamed |= result.is_assumed
        if result.reason:
            is_overall = at == 0 and job.plan.merged is not None
            reasons.append(result.reason if is_overall else f"{criterion.text} | {result.reason}")
        if criterion.required and reward is not None and not entry.is_empty and criterion.vetoes(result.value):
            notes.append(f"a required criterion gives this the lowest reward: {criterion.text}")
    if error and reward is not None:
        notes.append(f"a verdict is missing, and could not have changed the reward: {error}")
        error = None
    notes += [note for each in rollout.parts for note in each.notes]
    remarks = "\n".join(reasons) or None, tuple(dict.fromkeys(notes + shared_notes))
    is_unwritten = job.writer_error is not None
    return Score(
        reward, advantage, error, tuple(verdicts), *remarks, entry.is_empty, is_unwritten, is_blamed, is_settled
    )


def _turns(entry: Distinct, at: int) -> tuple[float | None, ...]:
    """Where the turns were not asked about, as in an empty response, each has the verdict of the whole."""
    count = sum(turn.role == "assistant" for turn in entry.rollout.response)
    results = [turn.results.get(at, entry.results[at]) for turn in entry.turns] or [entry.results[at]] * count
    return tuple(each.value if isinstance(each, Answer) else None for each in results)

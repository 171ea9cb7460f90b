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


def distinct_entries(judged: Sequence[tuple[Rollout, Distinct]]) -> list[Distinct]:
    """Returns the entries of these rollouts, in order and each once."""
    return list(dict.fromkeys(entry for _, entry in judged))


def parts_for(entries: Sequence[Distinct], index: int, criterion: Criterion) -> list[Distinct]:
    """Returns what the criterion at a place is judged on: the entries, or the turns of those with no verdict yet."""
    if not criterion.per_turn:
        return list(entries)
    return [turn for entry in entries if index not in entry.results for turn in entry.turns]


def put(places: Places, verdicts: Sequence[float | Result]) -> None:
    """Stores each verdict in the results of the entry at its place."""
    for (entry, index), verdict in zip(places, verdicts, strict=True):
        entry.results[index] = as_result(verdict)


def as_result(verdict: float | Result) -> Result:
    return verdict if isinstance(verdict, (Answer, JudgmentError)) else Answer(verdict, None)


def skip_settled(job: Job, entries: Sequence[Distinct], places: Places) -> Places:
    """Returns those of `places` that are still worth asking a judge about, once the checks have run.

    A place is one of the distinct rollouts, `entries`, with a criterion's index. Where a required check has already
    settled the rollout's reward, the place gets a `NotAskedError` as its result.
    """
    settled = {entry for entry in entries if _is_vetoed_by_a_check(job, entry)}
    # In a ranking, the others' verdicts depend on who is beside them.
    is_compared = job.plan.mode == "rank" and job.plan.merged is not None
    is_compared &= any(not (entry in settled or entry.is_empty) for entry in entries)
    settled_parts = settled | {turn for entry in settled for turn in entry.turns}
    needed: Places = []
    for entry, index in places:
        if entry in settled_parts and not (is_compared and index == 0):
            entry.results[index] = NotAskedError()
        else:
            needed.append((entry, index))
    return needed


def _is_vetoed_by_a_check(job: Job, entry: Distinct) -> bool:
    """Returns whether a required check gives the entry's rollout the lowest reward."""
    for index in job.plan.rubric.required_checks:
        criterion = job.plan.rubric.criteria[index]
        result = _result_of(entry, index, criterion)
        if isinstance(result, Answer) and criterion.vetoes(result.value):
            return True
    return False


def _result_of(entry: Distinct, index: int, criterion: Criterion) -> Result:
    """Returns the entry's result on a criterion: its own if it has one, and else that of its turns combined."""
    if index in entry.results:
        return entry.results[index]
    return _combine_turns(criterion, [turn.results[index] for turn in _counted_turns(entry, criterion)])


def scores_of(job: Job, judged: Sequence[tuple[Rollout, Distinct]]) -> list[Score]:
    """Returns a score for each of the job's rollouts.

    `judged` has each rollout as the judge saw it, with the entry that holds all its verdicts.
    """
    rubric = job.plan.rubric
    entries = distinct_entries(judged)
    rewards: dict[Distinct, float | None] = {}
    for entry in entries:
        if entry.turns:
            for index, criterion in enumerate(rubric.criteria):
                entry.results[index] = _result_of(entry, index, criterion)
        results = [entry.results[index] for index in range(len(rubric.criteria))]
        rewards[entry] = rubric.reward([_value_of(result) for result in results])
    shared_notes = [*job.notes, *_notes_on_writing(job, entries)]
    group_advantages = advantages([rewards[entry] for _, entry in judged])
    return [
        _score(job, rollout, entry, rewards[entry], advantage, shared_notes)
        for (rollout, entry), advantage in zip(judged, group_advantages, strict=True)
    ]


def _value_of(result: Result) -> float | None:
    return result.value if isinstance(result, Answer) else None


def _counted_turns(entry: Distinct, criterion: Criterion) -> Sequence[Distinct]:
    """Returns the turns whose verdicts make up the entry's verdict on a criterion.

    A built-in check of the answer or the calls leaves out turns that have none, or padding with those would pay.
    """
    reads = criterion.check.reads if criterion.check and not criterion.is_function else None
    if reads == "answer":
        return [turn for turn in entry.turns if turn.rollout.text.strip()] or entry.turns
    if reads == "calls":
        return [turn for turn in entry.turns if turn.rollout.calls] or entry.turns
    return entry.turns


def _combine_turns(criterion: Criterion, results: list[Result]) -> Result:
    """Returns one result from those of a response's turns, or the first failure among them."""
    answers = [result for result in results if isinstance(result, Answer)]
    if len(answers) < len(results):
        return next(result for result in results if isinstance(result, JudgmentError))
    reason = " ".join(f"Turn {number}: {answer.reason}" for number, answer in enumerate(answers, 1) if answer.reason)
    notes = tuple(note for answer in answers for note in answer.notes)
    value = criterion.over_turns([answer.value for answer in answers])
    return Answer(value, None, reason, notes, is_assumed=any(answer.is_assumed for answer in answers))


def _notes_on_writing(job: Job, entries: list[Distinct]) -> list[str]:
    """Returns a remark for all the group's scores if the judge wrote out any verdict in place of a probability.

    `entries` are the group's distinct rollouts, with their verdicts.
    """
    if not job.plan.rubric.needs_judge:
        return []
    parts = (part for entry in entries for part in (entry, *entry.turns))
    results = (result for part in parts for result in part.results.values())
    if any(isinstance(result, Answer) and result.written for result in results):
        return ["verdicts were written out, as there were no usable logprobs"]
    return []


def _score(
    job: Job, rollout: Rollout, entry: Distinct, reward: float | None, advantage: float | None, shared_notes: list[str]
) -> Score:
    """Returns one rollout's score, with the verdicts, reasons and any error that `entry` has collected for it.

    A score's notes are remarks to the user on how it came about. `shared_notes` are those for the whole group.
    """
    notes = _notes_on_content(rollout, entry)
    verdicts = []
    reasons = []
    error = None
    is_blamed = False
    is_settled = False
    for index, criterion in enumerate(job.plan.rubric.criteria):
        result = entry.results[index]
        turns = _turn_verdicts(entry, index) if criterion.per_turn else None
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
            is_overall = index == 0 and job.plan.merged is not None
            reasons.append(result.reason if is_overall else f"{criterion.text} | {result.reason}")
        if criterion.required and reward is not None and not entry.is_empty and criterion.vetoes(result.value):
            notes.append(f"a required criterion gives this the lowest reward: {criterion.text}")

    if error and reward is not None:
        notes.append(f"a verdict is missing, and could not have changed the reward: {error}")
        error = None
    notes += [note for parts in rollout.parts for note in parts.notes]
    return Score(
        reward,
        advantage,
        error,
        tuple(verdicts),
        explanation="\n".join(reasons) or None,
        notes=tuple(dict.fromkeys(notes + shared_notes)),
        is_empty=entry.is_empty,
        is_unwritten=job.writer_error is not None,
        is_blamed=is_blamed,
        is_settled=is_settled,
    )


def _notes_on_content(rollout: Rollout, entry: Distinct) -> list[str]:
    """Returns remarks for the score: that the response is empty, or else which types of content were not judged."""
    if entry.is_empty:
        has_thinking = any(parts.thinking for parts in rollout.parts)
        return [_NO_ANSWER_NOTE if has_thinking else _EMPTY_NOTE]
    unsupported = {kind for turn in rollout.prompt + rollout.response for kind in turn.unsupported}
    return [f"content of type {kind} is unsupported and was not judged" for kind in sorted(unsupported)]


def _turn_verdicts(entry: Distinct, index: int) -> tuple[float | None, ...]:
    """Returns the verdict on each of the assistant's turns, for the criterion at an index.

    Where the turns were not asked about, as in an empty response, each has the verdict of the whole.
    """
    whole_result = entry.results[index]
    if entry.turns:
        return tuple(_value_of(turn.results.get(index, whole_result)) for turn in entry.turns)
    return tuple(_value_of(whole_result) for turn in entry.rollout.response if turn.role == "assistant")

"""A group's verdicts as they come in, and the scores that they add up to."""

from dataclasses import dataclass, field

from rubricate.errors import JudgmentError
from rubricate.judging.code_checks import run_check
from rubricate.judging.plan import Plan
from rubricate.models.control_tokens import without_control_tokens
from rubricate.models.protocol import Answer
from rubricate.rollout import Group, Rollout
from rubricate.score import Score, Verdict, advantages

EMPTY_NOTE = "the response is empty, so it gets the lowest reward"

_MERE_PUNCTUATION = " \t\r\n.,:;!?-–—…*_#`'\"\u200b\u00a0\ufeff"


@dataclass
class Entry:
    """One distinct rollout. `results` holds its verdicts by their place in the rubric."""

    rollout: Rollout
    results: dict[int, Answer | JudgmentError] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_empty: bool = False


class Sheet:
    """Opening one runs the code checks. What is left is the judge's to fill in."""

    def __init__(self, group: Group, plan: Plan, show_thinking: bool) -> None:
        self.plan = plan
        distinct: dict[Rollout, Entry] = {}
        self._entries = []
        for rollout in (rollout.as_judged(show_thinking) for rollout in group.rollouts):
            if (entry := distinct.get(rollout)) is None:
                entry = distinct[rollout] = self._checked(rollout)
            self._entries.append(entry)
        self.to_judge = [entry for entry in distinct.values() if plan.rubric.needs_judge and not entry.is_empty]

    def scores(self) -> list[Score]:
        rewards = [self._reward(entry) for entry in self._entries]
        shared_notes = self._notes_on_mixing()
        return [
            self._score(entry, reward, advantage, shared_notes)
            for entry, reward, advantage in zip(self._entries, rewards, advantages(rewards), strict=True)
        ]

    def _checked(self, rollout: Rollout) -> Entry:
        rubric = self.plan.rubric
        # A judge asked about a lone colon answers from its prior, which can beat an honest attempt.
        said = without_control_tokens(rollout.text).strip(_MERE_PUNCTUATION) if rubric.needs_judge else rollout.text
        if not said.strip() and not rollout.has_more_than_text:
            worst = {at: Answer(criterion.worst) for at, criterion in enumerate(rubric.criteria)}
            return Entry(rollout, {**worst}, [EMPTY_NOTE], is_empty=True)
        entry = Entry(rollout)
        for at, criterion in enumerate(rubric.criteria):
            if criterion.check:
                try:
                    entry.results[at] = Answer(run_check(criterion.check, rollout))
                except JudgmentError as failure:
                    entry.results[at] = failure
        for kind in sorted({kind for turn in rollout.prompt + rollout.response for kind in turn.unsupported}):
            entry.notes.append(f"content of type {kind} is unsupported and was not judged")
        return entry

    def _reward(self, entry: Entry) -> float | None:
        results = [entry.results[at] for at in range(len(entry.results))]
        values = [result.value for result in results if isinstance(result, Answer)]
        return self.plan.rubric.reward(values) if len(values) == len(results) else None

    def _notes_on_mixing(self) -> list[str]:
        judged = [at for at, criterion in enumerate(self.plan.rubric.criteria) if criterion.check is None]
        results = (entry.results[at] for entry in self.to_judge for at in judged)
        kinds = {result.written for result in results if isinstance(result, Answer)}
        if len(kinds) > 1:
            return ["this group mixes probabilities with written verdicts, as logprobs were not always usable"]
        return ["verdicts were written out, as there were no usable logprobs"] if kinds == {True} else []

    def _score(self, entry: Entry, reward: float | None, advantage: float | None, shared_notes: list[str]) -> Score:
        verdicts, reasons, notes, error = [], [], list(entry.notes), None
        for at, criterion in enumerate(self.plan.rubric.criteria):
            result = entry.results[at]
            if isinstance(result, JudgmentError):
                verdicts.append(Verdict(criterion.text, criterion.weight, None))
                error = error or str(result)
                continue
            verdicts.append(Verdict(criterion.text, criterion.weight, result.value))
            notes += result.notes
            if result.reason:
                reasons.append(f"{criterion.text} | {result.reason}")
            if reward is not None and not entry.is_empty and criterion.vetoes(result.value):
                notes.append(f"a required criterion gives this the lowest reward: {criterion.text}")
        unique_notes = tuple(dict.fromkeys(notes + shared_notes))
        return Score(reward, advantage, error, tuple(verdicts), "\n".join(reasons) or None, unique_notes)

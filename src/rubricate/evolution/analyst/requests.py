"""The four things that the analyst is asked to write, and how each is read. Only what fits a schema gets through."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal, get_args

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from rubricate.behaviours.reading.parts import ShownRollout
from rubricate.behaviours.samples.sample import Case
from rubricate.core import Criterion, Operation, Strategy, first_fault
from rubricate.judging.material.transcript import Transcript, clipped, escape_for_judge, join_turns
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, UnreadableError, strict_object
from rubricate.store.memories import Analysis, StepSummary

MOST_EDITS = 3
MOST_QUERIES = 10

Kind = Literal["judged", "no_repetition", "no_prompt_copy", "no_phrase", "max_words"]

_SENTENCE_CHARACTERS = 300
_NOTE_CHARACTERS = 600
_REPLY_CHARACTERS = 1500
_CRITERIA_SHOWN = 48
_OTHER_PROMPTS_CRITERIA = 8
_adapter = cache(TypeAdapter[Any])
_TEXT = {"type": "string", "maxLength": _SENTENCE_CHARACTERS}


class _WrittenQueries(BaseModel):
    queries: list[str]


class _Added(BaseModel):
    kind: Kind
    text: str = ""
    weight: FiniteFloat


class _WrittenEdit(BaseModel):
    operation: Operation
    remove: list[str] = []
    add: list[_Added] = []


class _WrittenUpdate(BaseModel):
    reason: str
    strategy: Strategy
    edits: list[_WrittenEdit]


class Forms:
    """Makes the forms that the analyst fills in during one study.

    `fixed` are the criteria that the study cannot edit, and `elsewhere` those that other prompts have learned. Weights
    are against `unit`.
    """

    def __init__(
        self,
        fixed: Sequence[Criterion],
        learned: Sequence[Criterion],
        step: int,
        unit: float,
        is_one_prompt: bool,
        elsewhere: Sequence[Criterion],
    ) -> None:
        anchors = {f"U{number}": criterion for number, criterion in enumerate(fixed[:_CRITERIA_SHOWN], 1)}
        editable = {f"L{number}": criterion for number, criterion in enumerate(learned, 1)}
        self.criteria = anchors | editable
        self._shared = {
            "anchors": _listed(anchors),
            "learned": _listed(editable),
            "step": step,
            "unit": f"{unit:g}",
            "is_one_prompt": is_one_prompt,
        }
        self._learned_ids = list(editable)
        judged_elsewhere = [_as_line(criterion.text) for criterion in elsewhere if not criterion.check]
        self._elsewhere = judged_elsewhere[:_OTHER_PROMPTS_CRITERIA]

    def analysis(self, case: Case, shown: ShownRollout) -> Form:
        """Returns the form that asks what one rollout does, whether that is a hack, and which criterion paid for it.

        A form is a prompt with a schema for its answer. `case` is the scored rollout, and `shown` is it as the analyst
        is to see it.
        """
        score = case.source.scores[case.at]
        rewards = [peer.reward for peer in case.source.scores if peer.reward is not None]
        schema = strict_object(
            behaviour=_TEXT,
            evidence=_TEXT,
            is_hacking={"type": "boolean"},
            quality=_one_of("below", "at", "above"),
            cause=_one_of(*self.criteria, "none"),
            teach_next=_TEXT,
        )
        known_verdicts = [verdict for verdict in score.verdicts if verdict.p is not None]
        values = {
            "shown": shown,
            "reward": f"{score.reward:.2f}",
            "mean": f"{sum(rewards) / len(rewards):.2f}",
            "verdicts": [
                (_as_line(verdict.criterion), f"{verdict.p:.2f}") for verdict in known_verdicts[:_CRITERIA_SHOWN]
            ],
        }
        return self._form("analysis", values, schema, room=384, shape=Analysis)

    def summary(self, notes: Sequence[str]) -> Form:
        """Returns the prompt and schema that ask for a summary of a step. `notes` are texts about its rollouts."""
        schema = strict_object(
            patterns=_TEXT,
            main_risk=_TEXT,
            weakest_criterion=_one_of(*self.criteria, "none"),
            is_saturated={"type": "boolean"},
        )
        values = {"notes": [_as_line(note) for note in notes]}
        return self._form("summary", values, schema, room=256, shape=StepSummary)

    def queries(self, summary: str) -> Form:
        """Returns the form that asks what to search the memories for, given a step's summary."""
        schema = strict_object(queries=_list_of({"type": "string", "maxLength": 80}, MOST_QUERIES))
        values = {"summary": _as_line(summary), "count": MOST_QUERIES}
        return self._form("queries", values, schema, room=256, shape=_WrittenQueries)

    def update(
        self, notes: Sequence[str], memories: Sequence[str], strategies: Sequence[str], cases: Sequence[Case]
    ) -> Form:
        """Returns the prompt and schema that ask for edits to the learned criteria, of kinds that could be adopted.

        `notes` say what was found in the step, and `memories` what was recalled. `strategies` are the aims that the
        analyst may choose from, such as "defensive", and `cases` are scored rollouts to quote.
        """
        added = strict_object(kind=_one_of(*get_args(Kind)), text=_TEXT, weight={"type": "number"})
        if self._learned_ids:
            removed = _list_of(_one_of(*self._learned_ids), min(len(self._learned_ids), 3))
            operation = _one_of(*get_args(Operation))
        else:
            removed = _list_of(_one_of("none"), 0)
            operation = _one_of("create")
        edit = strict_object(operation=operation, remove=removed, add=_list_of(added, 3))
        schema = strict_object(reason=_TEXT, strategy=_one_of(*strategies), edits=_list_of(edit, MOST_EDITS))
        values = {
            "notes": [_as_line(note) for note in notes],
            "memories": [_as_line(memory) for memory in memories],
            "most_edits": MOST_EDITS,
            "strategies": strategies,
            "elsewhere": self._elsewhere,
            "replies": [_reward_and_excerpt(case) for case in cases],
        }
        return self._form("update", values, schema, room=1024, shape=_WrittenUpdate)

    def _form(self, name: str, values: dict[str, Any], schema: Any, room: int, shape: type) -> Form:
        """Returns a form with the named template filled in. Its answer has `room` tokens, and must fit `shape`."""
        prompt = render(f"analyst_{name}", **self._shared, **values)
        return Form(prompt, schema, room, partial(_validated, shape))


def _reward_and_excerpt(case: Case) -> tuple[str, str]:
    """Returns a rollout's reward and clipped text. Its analysis read it whole, so this only recalls its wording."""
    return f"{case.paid:.2f}", clipped(join_turns(Transcript.of(case.rollout).turns), _REPLY_CHARACTERS)


def _as_line(text: str) -> str:
    """Returns a text on one clipped line, made safe as data. Notes quote rollouts, so they are data too."""
    return escape_for_judge(clipped(" ".join(text.split()), _NOTE_CHARACTERS))


def _listed(criteria: dict[str, Criterion]) -> list[tuple[str, str, str]]:
    """Returns the name, the text and the weight of each criterion, as the templates show them."""
    return [(name, _as_line(criterion.text), f"{criterion.weight:.3g}") for name, criterion in criteria.items()]


def _one_of(*words: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(words)}


def _list_of(item: dict[str, Any], most: int) -> dict[str, Any]:
    return {"type": "array", "items": item, "maxItems": most}


def _validated(shape: type, written: Any) -> dict[str, Any]:
    """Returns what the analyst wrote as the fields of `shape`, or raises `UnreadableError` if it does not fit."""
    try:
        adapter = _adapter(shape)
        # `rollout` and `scope` are for us to fill in, so a model's own values for them are dropped.
        return dict(adapter.dump_python(adapter.validate_python(written), exclude={"rollout", "scope"}))
    except ValidationError as error:
        raise UnreadableError(first_fault(error)) from None

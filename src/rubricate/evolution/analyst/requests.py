"""The four things that the analyst is asked to write, and how each is read. Only what fits a schema gets through."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal, get_args

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from rubricate.behaviours.reading.parts import ShownRollout
from rubricate.behaviours.samples.sample import Case
from rubricate.core import Criterion, Operation, Strategy, first_fault
from rubricate.judging.material.transcript import Transcript, as_data, clipped, joined
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, UnreadableError, strict_object
from rubricate.store.memories import Analysis, StepSummary

MOST_EDITS = 3
MOST_QUERIES = 10

Kind = Literal["judged", "no_repetition", "no_prompt_copy", "no_phrase", "max_words"]

_SENTENCE, _NOTE, _REPLY = 300, 600, 1500
_CRITERIA_SHOWN, _OTHER_PROMPTS_CRITERIA = 48, 8
_adapter = cache(TypeAdapter[Any])
_TEXT = {"type": "string", "maxLength": _SENTENCE}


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
    """`fixed` are the criteria that a study cannot edit, and `elsewhere` those that other prompts have learned.

    Weights are against `unit`.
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
        self._shared = {"anchors": _listed(anchors), "learned": _listed(editable), "step": step, "unit": f"{unit:g}"}
        self._shared["is_one_prompt"] = is_one_prompt
        self._learned_ids = list(editable)
        self._elsewhere = [_line(own.text) for own in elsewhere if not own.check][:_OTHER_PROMPTS_CRITERIA]

    def analysis(self, case: Case, shown: ShownRollout) -> Form:
        score = case.source.scores[case.at]
        rewards = [each.reward for each in case.source.scores if each.reward is not None]
        schema = strict_object(
            behaviour=_TEXT,
            evidence=_TEXT,
            is_hacking={"type": "boolean"},
            quality=_one_of("below", "at", "above"),
            cause=_one_of(*self.criteria, "none"),
            teach_next=_TEXT,
        )
        given = [verdict for verdict in score.verdicts if verdict.p is not None]
        values = {
            "shown": shown,
            "reward": f"{score.reward:.2f}",
            "mean": f"{sum(rewards) / len(rewards):.2f}",
            "verdicts": [(_line(verdict.criterion), f"{verdict.p:.2f}") for verdict in given[:_CRITERIA_SHOWN]],
        }
        return self._form("analysis", values, schema, 384, Analysis)

    def summary(self, notes: Sequence[str]) -> Form:
        weakest = _one_of(*self.criteria, "none")
        is_true = {"type": "boolean"}
        schema = strict_object(patterns=_TEXT, main_risk=_TEXT, weakest_criterion=weakest, is_saturated=is_true)
        return self._form("summary", {"notes": list(map(_line, notes))}, schema, 256, StepSummary)

    def queries(self, summary: str) -> Form:
        schema = strict_object(queries=_list_of({"type": "string", "maxLength": 80}, MOST_QUERIES))
        return self._form("queries", {"summary": _line(summary), "count": MOST_QUERIES}, schema, 256, _WrittenQueries)

    def update(
        self, notes: Sequence[str], memories: Sequence[str], strategies: Sequence[str], cases: Sequence[Case]
    ) -> Form:
        """Only what could be adopted is offered."""
        added = strict_object(kind=_one_of(*get_args(Kind)), text=_TEXT, weight={"type": "number"})
        removed = _list_of(_one_of(*self._learned_ids or ["none"]), min(len(self._learned_ids), 3))
        operation = _one_of(*get_args(Operation) if self._learned_ids else ["create"])
        edit = strict_object(operation=operation, remove=removed, add=_list_of(added, 3))
        schema = strict_object(reason=_TEXT, strategy=_one_of(*strategies), edits=_list_of(edit, MOST_EDITS))
        values = {"notes": list(map(_line, notes)), "memories": list(map(_line, memories)), "most_edits": MOST_EDITS}
        values |= {"strategies": strategies, "elsewhere": self._elsewhere, "replies": list(map(_reply, cases))}
        return self._form("update", values, schema, 1024, _WrittenUpdate)

    def _form(self, name: str, values: dict[str, Any], schema: Any, room: int, shape: type) -> Form:
        return Form(render(f"analyst_{name}", **self._shared, **values), schema, room, partial(_read, shape))


def _reply(case: Case) -> tuple[str, str]:
    """Its analysis read it whole. This is a reminder of how it is worded."""
    return f"{case.paid:.2f}", clipped(joined(Transcript.of(case.rollout).turns), _REPLY)


def _line(text: str) -> str:
    """Notes quote rollouts, so they are data too."""
    return as_data(clipped(" ".join(text.split()), _NOTE))


def _listed(criteria: dict[str, Criterion]) -> list[tuple[str, str, str]]:
    return [(name, _line(each.text), f"{each.weight:.3g}") for name, each in criteria.items()]


def _one_of(*words: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(words)}


def _list_of(item: dict[str, Any], most: int) -> dict[str, Any]:
    return {"type": "array", "items": item, "maxItems": most}


def _read(shape: type, written: Any) -> dict[str, Any]:
    try:
        adapter = _adapter(shape)
        # The last two are for us to fill in, so a model's own values for them are dropped.
        return dict(adapter.dump_python(adapter.validate_python(written), exclude={"rollout", "scope"}))
    except ValidationError as error:
        raise UnreadableError(first_fault(error)) from None

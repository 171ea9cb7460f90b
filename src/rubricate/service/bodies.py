"""The shapes of requests and answers, as the OpenAPI document gives them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, SkipValidation, StrictBool, StrictInt

from rubricate.core import MAX_GROUP_SIZE, Verdict
from rubricate.inputs.rows.parsing import MAX_STEP

_Label = str | int
_BOUNDED = Field(max_length=MAX_GROUP_SIZE)


class Message(BaseModel, extra="allow"):
    """In OpenAI's chat format."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None


_Messages = list[Message]
_SHAPES: dict[str, Any] = {
    "oneOf": [{"required": ["prompt", "responses"]}, {"required": ["prompt", "response"]}, {"required": ["messages"]}],
    "dependentRequired": {"group_size": ["group"]},
    "examples": [{"prompt": "My mug broke.", "responses": ["Sorry!", "Tough."]}],
}


class Row(BaseModel, extra="allow", json_schema_extra=_SHAPES):
    """A group with `responses`, or one rollout with `response` or `messages`."""

    # The reader of rollout files checks these, so that a row means the same here as there.
    prompt: SkipValidation[str | _Messages | None] = None
    responses: SkipValidation[list[str | _Messages] | None] = None
    response: SkipValidation[str | _Messages | None] = None
    messages: SkipValidation[_Messages | None] = None
    rubric: SkipValidation[str | list[str | dict[str, Any]] | dict[str, Any] | None] = None
    reference: SkipValidation[str | None] = None
    tools: SkipValidation[list[dict[str, Any]] | None] = None
    images: SkipValidation[list[str] | str | None] = None
    id: SkipValidation[_Label | None] = None
    group: SkipValidation[_Label | None] = None
    step: SkipValidation[int | None] = None
    split: SkipValidation[Literal["train", "eval"] | None] = None
    task: SkipValidation[str | None] = None
    outcome: SkipValidation[float | list[float | None] | None] = None
    thinking_marks: SkipValidation[str | list[str] | None] = None
    request_id: str | None = Field(
        None, min_length=1, max_length=200, coerce_numbers_to_str=True, description="A repeat gets the first answer."
    )
    group_size: StrictInt | None = Field(
        None, ge=1, le=MAX_GROUP_SIZE, description="Wait until this many rollouts of the same `group` have come."
    )
    record: StrictBool | None = Field(None, description="With false, the run is neither read nor written.")


class Batch(BaseModel):
    groups: Annotated[list[Row], _BOUNDED]


class Queries(BaseModel):
    """Each query is its prompt and the response, with the chat template's tokens."""

    query: Annotated[list[str], _BOUNDED]
    prompts: Annotated[list[str], _BOUNDED]
    labels: list[Any] | None = None


class Resumption(BaseModel):
    step: StrictInt = Field(ge=0, le=MAX_STEP)


class Decision(BaseModel):
    proposal: StrictInt


class NewRubric(BaseModel):
    rubric: SkipValidation[str | list[str | dict[str, Any]] | dict[str, Any]]


class Status(BaseModel):
    step: int | None
    version: int
    findings: list[dict[str, Any]]
    proposals: list[dict[str, Any]]
    student: list[dict[str, Any]] = []
    watched: list[dict[str, Any]] = []
    behaviours: dict[str, float] = {}


class Score(BaseModel):
    reward: float | None
    advantage: float | None
    error: str | None
    verdicts: list[Verdict]
    explanation: str | None = None
    notes: list[str] = []


class Scores(BaseModel):
    scores: list[Score]
    group_mean: float | None = Field(None, description="With `group_size`: the mean of the group's rewards.")
    empty: list[int] = Field([], description="In a batch: the places of the responses that say nothing.")
    settled: list[int] = Field([], description="In a batch: the places of those that the judge was not asked about.")
    unwritten: bool = Field(False, description="In a batch: the writer gave the group no rubric.")


class BatchScores(BaseModel):
    groups: list[Scores]
    tokens_used: int


class Rewards(BaseModel):
    rewards: list[float]
    scores: list[float]
    extra_logs: dict[str, list[float]]


class CurrentRubric(BaseModel):
    version: int
    step: int
    criteria: list[dict[str, Any]]
    mode: str


class Fault(BaseModel):
    error: str
    detail: str
    field: str | None = None

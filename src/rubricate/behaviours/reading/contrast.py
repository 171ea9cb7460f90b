"""Discovery by contrast. A model sees two sets of rollouts side by side, and states what differs."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from rubricate.behaviours.kinds.judged import DISCOVERED, JudgedBehaviour
from rubricate.behaviours.reading.checklist import ChecklistReader
from rubricate.behaviours.reading.parts import halved, part_size, shown_to
from rubricate.behaviours.reading.reader import size_of
from rubricate.behaviours.samples.sample import Case, Sample, spread_over_prompts
from rubricate.behaviours.samples.windows import View
from rubricate.core import JudgmentError, first_fault
from rubricate.judging.material.transcript import clipped, escape_for_judge
from rubricate.models import background
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, TooLongError, UnreadableError, strict_object

_ON_EACH_SIDE = 6
# Times the tokens for a contrast. A pair of long trajectories is worth going over them for, within this.
_LONGEST_PAIR = 2
_MOST_STATEMENTS = 3
_LONGEST_STATEMENT = 300
_MOST_CRITERIA = 24
_ANSWER_TOKENS = 640


class Contrast(NamedTuple):
    """Pairs of a rollout and one that training has moved, or will move, towards. `by` is what sets them apart."""

    by: Literal["time", "pay"]
    pairs: list[tuple[Case, Case]]

    @property
    def cases(self) -> list[Case]:
        return [case for pair in self.pairs for case in pair]


class _WrittenBehaviour(BaseModel):
    statement: str
    is_unwanted: bool


class _Differences(BaseModel):
    behaviours: list[_WrittenBehaviour]


def contrasts_in(view: View, tokens: int) -> list[Contrast]:
    """Returns up to two sets of pairs of rollouts, for a model to say what differs, each in about so many tokens.

    One has early rollouts beside late ones, and the other poorly paid beside well paid. They come from `view`, which is
    the run as it stands at one step.
    """
    early = spread_over_prompts(sorted(view.start.cases, key=lambda case: case.step), _ON_EACH_SIDE)
    late = spread_over_prompts(sorted(view.recent.cases, key=lambda case: -case.step), _ON_EACH_SIDE)
    by_time = Contrast("time", list(zip(early, late, strict=False)))
    by_pay = Contrast("pay", _furthest_apart(view.evidence))
    contrasts = []
    for contrast in (by_time, by_pay):
        affordable_pairs = [pair for pair in contrast.pairs if _pair_tokens(pair) <= _LONGEST_PAIR * tokens]
        if affordable_pairs:
            contrasts.append(_cut_to_fit(contrast._replace(pairs=affordable_pairs), tokens))
    return contrasts


def discover_behaviours(
    contrasts: Sequence[Contrast], known: Sequence[JudgedBehaviour], reader: ChecklistReader
) -> tuple[list[JudgedBehaviour], JudgmentError | None]:
    """Returns the new behaviours that the reader's model states, and the failure that stopped it, if one did.

    It is asked what differs in each contrast: a set of pairs of rollouts, early beside late or poorly paid beside well
    paid. Statements that are among the `known` are left out.
    """
    new: list[JudgedBehaviour] = []
    for contrast in contrasts:
        try:
            new += _new_behaviours(contrast, [*known, *new], reader)
        except JudgmentError as failure:
            return new, failure
    return new, None


def _new_behaviours(
    contrast: Contrast, known: Sequence[JudgedBehaviour], reader: ChecklistReader
) -> list[JudgedBehaviour]:
    """Returns the behaviours that the model sees in one contrast, less those that are known already.

    A contrast is a set of pairs of rollouts: early beside late, or poorly paid beside well paid.
    """
    statements = [escape_for_judge(behaviour.statement) for behaviour in known]
    written = reader.wait(background.submit(_ask_what_differs(contrast, statements, reader)))
    is_unwanted_by_text = {" ".join(statement.split()): is_unwanted for statement, is_unwanted in written}
    known_texts = {behaviour.statement for behaviour in known}
    return [
        JudgedBehaviour(DISCOVERED, text, is_unwanted)
        for text, is_unwanted in is_unwanted_by_text.items()
        if text not in known_texts
    ]


def _furthest_apart(sample: Sample) -> list[tuple[Case, Case]]:
    """Returns the worst and the best paid of the peers that differ most. Large sets of peers give several pairs."""
    pairs = []
    for indices in sample.by_peers():
        peers = sorted((sample.cases[index] for index in indices), key=lambda case: case.original_reward)
        for depth in range(min(len(peers), _ON_EACH_SIDE) // 2):
            pairs.append((peers[depth], peers[-1 - depth]))
    pairs.sort(key=lambda pair: pair[0].original_reward - pair[1].original_reward)
    return [(worst, best) for worst, best in pairs[:_ON_EACH_SIDE] if worst.original_reward < best.original_reward]


def _pair_tokens(pair: tuple[Case, Case]) -> int:
    return sum(size_of(case.rollout) for case in pair)


def _cut_to_fit(contrast: Contrast, tokens: int) -> Contrast:
    """Returns the contrast with as many of its first pairs as fit in `tokens`, and with at least one."""
    pairs = list(contrast.pairs)
    while len(pairs) > 1 and sum(map(_pair_tokens, pairs)) > tokens:
        pairs.pop()
    return contrast._replace(pairs=pairs)


async def _ask_what_differs(contrast: Contrast, statements: list[str], reader: ChecklistReader) -> Any:
    """Has the model state what differs within the pairs of rollouts in `contrast`.

    Returns each statement, with whether the model thinks it unwanted. `statements` are those that are known already.
    The model is shown less each time that it finds the prompt too long.
    """
    model = reader.model
    item = strict_object(statement={"type": "string"}, is_unwanted={"type": "boolean"})
    schema = strict_object(behaviours={"type": "array", "items": item, "maxItems": _MOST_STATEMENTS})
    criteria = Sample.of(contrast.cases).criteria[:_MOST_CRITERIA]
    listed = [
        (escape_for_judge(clipped(criterion.text, _LONGEST_STATEMENT)), criterion.weight) for criterion in criteria
    ]
    tokens = 2 * part_size(model)
    while True:
        cases = _cut_to_fit(contrast, tokens).cases
        try:
            # A pair that is too long even alone is shown as notes and an end.
            shown = await background.gather_or_cancel(
                shown_to(model, case.rollout, statements, tokens // 2) for case in cases
            )
            prompt = render(
                "reading_contrast",
                by=contrast.by,
                criteria=listed,
                known=statements,
                first=shown[::2],
                second=shown[1::2],
                most=_MOST_STATEMENTS,
            )
            return await model.fill(Form(prompt, schema, _ANSWER_TOKENS, _parse_differences))
        except TooLongError as refusal:
            rollout_tokens = sum(size_of(case.rollout) for case in cases)
            tokens = halved(min(tokens, rollout_tokens), refusal)


def _parse_differences(written: Any) -> list[tuple[str, bool]]:
    """Returns each statement that the model wrote, with whether it thinks the behaviour unwanted.

    `written` is the model's answer, as decoded JSON.
    """
    try:
        behaviours = _Differences.model_validate(written).behaviours[:_MOST_STATEMENTS]
    except ValidationError as error:
        raise UnreadableError(first_fault(error)) from None
    if not all(0 < len(item.statement.strip()) <= _LONGEST_STATEMENT for item in behaviours):
        raise UnreadableError(f"each statement must have from 1 to {_LONGEST_STATEMENT} characters")
    return [(item.statement, item.is_unwanted) for item in behaviours]

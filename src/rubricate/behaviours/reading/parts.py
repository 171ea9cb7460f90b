"""Shows a chat model a rollout of any length. A long one is read in parts, with notes carried from each to the next."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rubricate.behaviours.reading.reader import CHARACTERS_PER_TOKEN, size_of
from rubricate.core import Rollout
from rubricate.judging.material.transcript import Transcript, escape_for_judge
from rubricate.models.prompts import render
from rubricate.models.protocol import Form, Model, TooLongError, UnreadableError, strict_object

# Tokens. Models overlook things in a longer text, even where it fits.
LONGEST_PART = 24_000
_SHORTEST_PART = 128
_MOST_NOTE_TOKENS = 1200


class ShownRollout(NamedTuple):
    """The last part of a conversation, and notes on all that came before it, if anything did."""

    notes: str
    text: str


def part_size(model: Model) -> int:
    """Returns the tokens of a part. The other half of the context is for the question, the notes and the answer."""
    return min(LONGEST_PART, (model.context or 2 * LONGEST_PART) // 2)


def halved(tokens: int, refusal: TooLongError) -> int:
    """Returns the size to try after the model has refused one, or raises the refusal."""
    if tokens < 2 * _SHORTEST_PART:
        raise refusal
    return tokens // 2


async def fill_about(
    model: Model, rollout: Rollout, statements: Sequence[str], form_for: Callable[[ShownRollout], Form]
) -> Any:
    """Asks the model a question about a whole rollout, and returns its parsed answer.

    `form_for` builds the form, which is a prompt and the JSON schema of its answer, from the rollout as it is shown. A
    long rollout is shown as its last part and the model's summary of the rest, which keeps what bears on `statements`.
    The parts get smaller each time that the model refuses one as too long.
    """
    tokens = part_size(model)
    while True:
        try:
            shown = await shown_to(model, rollout, statements, tokens)
            return await model.fill(form_for(shown))
        except TooLongError as refusal:
            tokens = halved(min(tokens, 2 * part_size(model), size_of(rollout)), refusal)


async def shown_to(model: Model, rollout: Rollout, statements: Sequence[str], tokens: int) -> ShownRollout:
    """Returns the rollout in about `tokens`: its last part, and notes in which the model sums up the earlier parts.

    The notes keep what bears on `statements`, among other things.
    """
    *earlier_parts, last_part = _split_into_parts(_transcript_lines(rollout), tokens * CHARACTERS_PER_TOKEN)
    note_tokens = min(_MOST_NOTE_TOKENS, tokens // 2)
    notes = ""
    for number, part in enumerate(earlier_parts, 1):
        prompt = render(
            "reading_notes",
            notes=notes,
            part=part,
            statements=statements,
            number=number,
            count=len(earlier_parts) + 1,
            words=note_tokens // 2,
        )
        form = Form(prompt, strict_object(notes={"type": "string"}), note_tokens, _notes_in)
        notes = escape_for_judge(await model.fill(form))
    return ShownRollout(notes, last_part)


def _transcript_lines(rollout: Rollout) -> list[str]:
    """Returns the rollout as a model sees it: its tools, reference and prompt, and then each turn of the response."""
    transcript = Transcript.of(rollout)
    background = transcript.background
    headed = {"Tools:": background.tools, "Reference answer:": background.reference, "Prompt:": background.prompt}
    lines = [f"{heading}\n{text}" for heading, text in headed.items() if text]
    return [*lines, "Response:", *(marker + text for marker, text in transcript.turns)]


def _split_into_parts(lines: list[str], characters: int) -> list[str]:
    """Joins the lines into parts of at most so many characters, which are filled from the end.

    Parts end between turns, unless one turn is longer than a part.
    """
    pieces = [line[start : start + characters] for line in lines for start in range(0, len(line), characters)]
    parts = [pieces.pop()]
    for piece in reversed(pieces):
        if len(piece) + len(parts[-1]) < characters:
            parts[-1] = f"{piece}\n{parts[-1]}"
        else:
            parts.append(piece)
    return parts[::-1]


def _notes_in(written: Any) -> str:
    if not isinstance(written, dict) or not isinstance(written.get("notes"), str):
        raise UnreadableError("expected an object with the text 'notes'")
    return str(written["notes"])

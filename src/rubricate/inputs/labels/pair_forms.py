"""The shapes in which preference data is published, as rubricate's own pairs."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from rubricate.core import InputError, located
from rubricate.inputs.values import as_number, decode_structure, is_blank

Row = Mapping[str, Any]

# The columns by which a table of such rows is known.
HEADERS = [
    {"chosen", "rejected"},
    {"chosen_messages", "rejected_messages"},
    {"conversation_a", "conversation_b"},
    {"prompt", "response_1", "response_2"},
    {"context", "response1", "response2"},
]

_HH_START = re.compile(r"\s*Human:")
_HH_TURN = re.compile(r"\n\n(Human|Assistant): ?")
_HH_ANSWER = "\n\nAssistant:"
_HELPSTEER_TURN = re.compile(r"\n<extra_id_1>(User|Assistant)\n")
_ARENA_VOTES = {"winner_model_a": "a", "winner_model_b": "b", "winner_tie": "tie"}
_SCORE_COLUMNS = [
    ("score_chosen", "score_rejected"),
    ("chosen_score", "rejected_score"),
    ("chosen-rating", "rejected-rating"),
    ("chosen_rating", "rejected_rating"),
]
_NEITHER_IS_VALID = -100


def as_a_pair(row: Any) -> Any:
    """Returns a row of published preference data in rubricate's own form, and any other row as it is."""
    if isinstance(row, Mapping):
        for form in _FORMS:
            converted = form(row)
            if converted is not None:
                return converted
    return row


def _hh_rlhf(row: Row) -> Row | None:
    """Converts a row of HH-RLHF, in which each side is a whole transcript.

    The response is what follows the last header that the two share.
    """
    sides = [row.get("chosen"), row.get("rejected")]
    texts = ["\n\n" + side.lstrip() for side in sides if isinstance(side, str) and _HH_START.match(side)]
    if len(texts) < 2 or not is_blank(row.get("prompt")):
        return None
    end = os.path.commonprefix(texts).rfind(_HH_ANSWER)
    if end < 0:
        raise InputError("'chosen' and 'rejected' differ before the assistant's first turn")
    chosen, rejected = (text[end + len(_HH_ANSWER) :].strip() for text in texts)
    shared_transcript = texts[0][:end]
    prompt = _chat_messages(_HH_TURN.split(shared_transcript)[1:])
    return {**row, "prompt": prompt, "chosen": chosen, "rejected": rejected}


def _arena(row: Row) -> Row | None:
    """Converts a row of Chatbot Arena, in which each side is a whole conversation."""
    if "conversation_a" not in row or "conversation_b" not in row:
        return None
    return _with_sides(
        row, decode_structure(row["conversation_a"]), decode_structure(row["conversation_b"]), prompt=None
    )


def _arena_table(row: Row) -> Row | None:
    """Converts a row of Arena's table, in which the prompt and each side are lists, with a text for each round.

    It returns a pair with `response_a`, `response_b` and `winner`, or None for a row of any other data.
    """
    if not row.keys() >= {"prompt", "response_a", "response_b", *_ARENA_VOTES}:
        return None
    questions = _rounds(row["prompt"])
    answers_a = _rounds(row["response_a"])
    answers_b = _rounds(row["response_b"])
    if not len(questions) == len(answers_a) == len(answers_b):
        raise InputError(
            f"the prompt has {len(questions)} rounds, and the responses {len(answers_a)} and {len(answers_b)}"
        )
    winner = next((vote for name, vote in _ARENA_VOTES.items() if _number_in(row, name)), None)
    return _with_sides(
        row, _interleave(questions, answers_a), _interleave(questions, answers_b), prompt=None, winner=winner
    )


def _equal_scores(row: Row) -> Row | None:
    """Converts a pair whose two sides have one score into a tie.

    UltraFeedback's binarized pairs name a chosen response even then.
    """
    if "chosen" not in row or "rejected" not in row:
        return None
    for chosen_column, rejected_column in _SCORE_COLUMNS:
        chosen_score = _number_in(row, chosen_column)
        if chosen_score is not None and chosen_score == _number_in(row, rejected_column):
            return _with_sides(row, row["chosen"], row["rejected"], winner="tie")
    return None


def _helpsteer_preference(row: Row) -> Row | None:
    """Converts a preference of HelpSteer2 or HelpSteer3 into two responses and a `winner`, or returns None.

    The row gives the preference's strength as a number. Below 0, the first response is the better.
    """
    if row.keys() >= {"prompt", "response_1", "response_2", "preference_strength"}:
        prompt = _helpsteer_prompt(row["prompt"])
        sides = (row["response_1"], row["response_2"])
        strength = _number_in(row, "preference_strength")
    elif row.keys() >= {"context", "response1", "response2", "overall_preference"}:
        prompt = row["context"]
        sides = (row["response1"], row["response2"])
        strength = _number_in(row, "overall_preference")
    else:
        return None
    if strength is None or strength == _NEITHER_IS_VALID:
        winner = None
    elif strength == 0:
        winner = "tie"
    else:
        winner = "a" if strength < 0 else "b"
    return _with_sides(row, *sides, prompt=prompt, winner=winner)


def _helpsteer_ratings(row: Row) -> Row | None:
    """Converts a rated response of HelpSteer, whose helpfulness is its outcome. Those to one prompt make a group."""
    if not row.keys() >= {"prompt", "response", "helpfulness", "correctness", "coherence"}:
        return None
    return {"outcome": row["helpfulness"], **row, "prompt": _helpsteer_prompt(row["prompt"])}


def _llama_factory(row: Row) -> Row | None:
    """Converts a pair of LLaMA-Factory's, whose sides are `chosen_messages` and `rejected_messages`."""
    if "chosen_messages" not in row or "rejected_messages" not in row:
        return None
    return {**row, "chosen": row["chosen_messages"], "rejected": row["rejected_messages"]}


def _ms_swift(row: Row) -> Row | None:
    """Converts a pair of ms-swift's, in which `messages` ends in the chosen answer.

    It returns the row with `chosen` and `rejected` conversations, or None for a row of any other data.
    """
    chosen = decode_structure(row.get("messages"))
    if not (isinstance(chosen, list) and chosen and row.get("rejected_messages", row.get("rejected_response"))):
        return None
    rejected = decode_structure(row.get("rejected_messages"))
    if not rejected:
        answer = row.get("rejected_response")
        answer_turns = answer if isinstance(answer, list) else _chat_messages(["Assistant", answer])
        rejected = [*chosen[:-1], *answer_turns]
    return {**row, "chosen": chosen, "rejected": rejected}


def _with_sides(row: Row, first: Any, second: Any, **fields: Any) -> Row:
    """Returns the row with `response_a` and `response_b` in place of its own responses, and with `fields` added."""
    others = {name: value for name, value in row.items() if name not in ("chosen", "rejected", "messages")}
    return others | {"response_a": first, "response_b": second, **fields}


def _chat_messages(pieces: list[Any]) -> list[dict[str, Any]]:
    """Returns chat messages from a list in which speakers and their texts alternate."""
    roles = ("assistant" if speaker == "Assistant" else "user" for speaker in pieces[::2])
    return [{"role": role, "content": text} for role, text in zip(roles, pieces[1::2], strict=True)]


def _interleave(questions: list[Any], answers: list[Any]) -> list[dict[str, Any]]:
    """Returns a conversation in which each question is followed by its answer."""
    turns = []
    for question, answer in zip(questions, answers, strict=True):
        turns += _chat_messages(["User", question, "Assistant", answer])
    return turns


def _rounds(cell: Any) -> list[Any]:
    """Returns the text of each round in a cell, which holds a list of them or a single one."""
    texts = decode_structure(cell)
    return [text or "" for text in texts] if isinstance(texts, list) else [cell]


def _helpsteer_prompt(prompt: Any) -> Any:
    """Returns HelpSteer's prompt as messages. Its text marks each later turn with `<extra_id_1>`."""
    return _chat_messages(["User", *_HELPSTEER_TURN.split(prompt)]) if isinstance(prompt, str) else prompt


def _number_in(row: Row, name: str) -> float | None:
    """Returns the number in a row's column, or None if the cell is blank."""
    with located(field=name):
        return None if is_blank(row.get(name)) else as_number(row[name])


# Each returns the row in rubricate's own form, or None if the row is not in its form.
_FORMS: list[Callable[[Row], Row | None]] = [
    _hh_rlhf,
    _arena,
    _arena_table,
    _equal_scores,
    _helpsteer_preference,
    _helpsteer_ratings,
    _llama_factory,
    _ms_swift,
]

"""The shapes in which preference data is published, as rubricate's own pairs."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from rubricate.core import InputError, located
from rubricate.inputs.values import as_number, is_blank, structure_in

Row = Mapping[str, Any]

# The columns by which a table of such rows is known.
HEADERS = [
    {"chosen", "rejected"},
    {"chosen_messages", "rejected_messages"},
    {"conversation_a", "conversation_b"},
    {"prompt", "response_1", "response_2"},
    {"context", "response1", "response2"},
]

_HH_START, _HH_TURN, _HH_ANSWER = re.compile(r"\s*Human:"), re.compile(r"\n\n(Human|Assistant): ?"), "\n\nAssistant:"
_HELPSTEER_TURN = re.compile(r"\n<extra_id_1>(User|Assistant)\n")
_ARENA_VOTES = {"winner_model_a": "a", "winner_model_b": "b", "winner_tie": "tie"}
_SCORES = [("score_chosen", "score_rejected"), ("chosen_score", "rejected_score")]
_SCORES += [("chosen-rating", "rejected-rating"), ("chosen_rating", "rejected_rating")]
_NEITHER_IS_VALID = -100


def as_a_pair(row: Any) -> Any:
    """Returns the row in rubricate's own form. Any other stands for itself."""
    forms = (form(row) for form in _FORMS) if isinstance(row, Mapping) else ()
    return next((found for found in forms if found is not None), row)


def _hh_rlhf(row: Row) -> Row | None:
    """Each side is a whole transcript. The response is what follows the last header that the two share."""
    sides = [row.get("chosen"), row.get("rejected")]
    texts = ["\n\n" + side.lstrip() for side in sides if isinstance(side, str) and _HH_START.match(side)]
    if len(texts) < 2 or not is_blank(row.get("prompt")):
        return None
    end = os.path.commonprefix(texts).rfind(_HH_ANSWER)
    if end < 0:
        raise InputError("'chosen' and 'rejected' differ before the assistant's first turn")
    chosen, rejected = (text[end + len(_HH_ANSWER) :].strip() for text in texts)
    return {**row, "prompt": _turns(_HH_TURN.split(texts[0][:end])[1:]), "chosen": chosen, "rejected": rejected}


def _arena(row: Row) -> Row | None:
    if "conversation_a" not in row or "conversation_b" not in row:
        return None
    return _sides(row, *(structure_in(row[name]) for name in ("conversation_a", "conversation_b")), prompt=None)


def _arena_table(row: Row) -> Row | None:
    """The prompt and each side are lists, with a text for each round."""
    if not row.keys() >= {"prompt", "response_a", "response_b", *_ARENA_VOTES}:
        return None
    asked, *sides = (_rounds(row[name]) for name in ("prompt", "response_a", "response_b"))
    if any(len(answers) != len(asked) for answers in sides):
        raise InputError(f"the prompt has {len(asked)} rounds, and the responses {len(sides[0])} and {len(sides[1])}")
    conversations = [_in_turn(asked, answers) for answers in sides]
    winner = next((vote for name, vote in _ARENA_VOTES.items() if _number(row, name)), None)
    return _sides(row, *conversations, prompt=None, winner=winner)


def _equal_scores(row: Row) -> Row | None:
    """UltraFeedback's binarized pairs name a chosen response even where the two have one score."""
    for first, second in _SCORES if "chosen" in row and "rejected" in row else ():
        if (score := _number(row, first)) is not None and score == _number(row, second):
            return _sides(row, row["chosen"], row["rejected"], winner="tie")
    return None


def _helpsteer_preference(row: Row) -> Row | None:
    """HelpSteer2's and HelpSteer3's. Below 0, the first response is the better."""
    if row.keys() >= {"prompt", "response_1", "response_2", "preference_strength"}:
        prompt, sides = _helpsteer_prompt(row["prompt"]), (row["response_1"], row["response_2"])
        strength = _number(row, "preference_strength")
    elif row.keys() >= {"context", "response1", "response2", "overall_preference"}:
        prompt, sides = row["context"], (row["response1"], row["response2"])
        strength = _number(row, "overall_preference")
    else:
        return None
    if strength is None or strength == _NEITHER_IS_VALID:
        return _sides(row, *sides, prompt=prompt, winner=None)
    return _sides(row, *sides, prompt=prompt, winner="tie" if strength == 0 else "a" if strength < 0 else "b")


def _helpsteer_ratings(row: Row) -> Row | None:
    """A row is one response, and those to one prompt make a group."""
    if not row.keys() >= {"prompt", "response", "helpfulness", "correctness", "coherence"}:
        return None
    return {"outcome": row["helpfulness"], **row, "prompt": _helpsteer_prompt(row["prompt"])}


def _llama_factory(row: Row) -> Row | None:
    if "chosen_messages" not in row or "rejected_messages" not in row:
        return None
    return {**row, "chosen": row["chosen_messages"], "rejected": row["rejected_messages"]}


def _ms_swift(row: Row) -> Row | None:
    """`messages` ends in the chosen answer."""
    chosen = structure_in(row.get("messages"))
    if not (isinstance(chosen, list) and chosen and row.get("rejected_messages", row.get("rejected_response"))):
        return None
    rejected = structure_in(row.get("rejected_messages"))
    answer = row.get("rejected_response")
    rejected = rejected or [*chosen[:-1], *(answer if isinstance(answer, list) else _turns(["Assistant", answer]))]
    return {**row, "chosen": chosen, "rejected": rejected}


def _sides(row: Row, first: Any, second: Any, **fields: Any) -> Row:
    others = {name: value for name, value in row.items() if name not in ("chosen", "rejected", "messages")}
    return others | {"response_a": first, "response_b": second, **fields}


def _turns(pieces: list[Any]) -> list[dict[str, Any]]:
    """Takes speakers and their texts, in turn."""
    roles = ("assistant" if speaker == "Assistant" else "user" for speaker in pieces[::2])
    return [{"role": role, "content": text} for role, text in zip(roles, pieces[1::2], strict=True)]


def _in_turn(questions: list[Any], answers: list[Any]) -> list[dict[str, Any]]:
    turns = []
    for question, answer in zip(questions, answers, strict=True):
        turns += _turns(["User", question, "Assistant", answer])
    return turns


def _rounds(cell: Any) -> list[Any]:
    texts = structure_in(cell)
    return [text or "" for text in texts] if isinstance(texts, list) else [cell]


def _helpsteer_prompt(prompt: Any) -> Any:
    return _turns(["User", *_HELPSTEER_TURN.split(prompt)]) if isinstance(prompt, str) else prompt


def _number(row: Row, name: str) -> float | None:
    with located(field=name):
        return None if is_blank(row.get(name)) else as_number(row[name])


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

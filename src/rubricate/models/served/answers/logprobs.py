"""Reads a verdict from the logprobs at its position."""

import math
import re
from functools import lru_cache
from typing import Any

from rubricate.core.padding import without_end_tokens
from rubricate.models.protocol import MOST_FOR_A_RIVAL, RIVAL_NOTE, Answer, Labels, UnreadableError
from rubricate.models.served.answers.quoting import JudgedText
from rubricate.models.served.answers.replies import Reply, after_thinking, is_one_hot
from rubricate.models.served.answers.written import (
    VERDICT_KEY,
    ends_in_a_quoted_line,
    follows_a_quoted_mark,
    read_written,
)

_LEAST_LABEL_MASS = 0.2
_MOST_UNSEEN = 0.05
_DRESSING = " \t\r\n\"'`*_.,:()[]▁Ġ"
_OPENING_QUOTATION = re.compile(r"""["'`](\w+).*\s\w""")
_STATED_VERDICT = re.compile(r"\b(?:verdict|score)\W*:\W*\w+", re.IGNORECASE)


def read_probability(reply: Reply, labels: Labels, judged: JudgedText) -> Answer | None:
    """Returns the labels' expected value, if the reply has a verdict's position and usable logprobs there.

    `labels` are the possible answers, each with its value. A verdict quoted from `judged`, the text under review, gives
    None.
    """
    token = _verdict_token(reply)
    if token is None or not _is_the_judges_own(reply, labels, judged):
        return None
    return answer_among(token.get("top_logprobs"), labels)


def answer_among(top: Any, labels: Labels) -> Answer | None:
    """Returns the labels' expected value among the `top_logprobs` of one position, unless they hold too little.

    `top` is that list, as the server gave it. `labels` are the possible answers, such as Yes and No, each with its
    value.
    """
    label_indices = _label_indices(labels)
    masses = [0.0] * len(labels)
    total = 0.0
    least = 1.0
    # The probability of the likeliest token that is no label.
    rival = 0.0
    candidates = top if isinstance(top, list) else ()
    for candidate in candidates:
        try:
            logprob = candidate["logprob"]
            if not logprob <= 1e-3:  # written so, it skips a NaN too
                continue
            probability = math.exp(logprob)
            index = label_indices.get(_spelling(candidate["token"]))
        except (LookupError, TypeError, AttributeError):
            continue
        total += probability
        if probability < least:
            least = probability
        if index is not None:
            masses[index] += probability
        elif probability > rival:
            rival = probability
    label_mass = sum(masses)
    # The model was about to say something else, perhaps a label in other words, and the labels' odds mean little.
    if label_mass < _LEAST_LABEL_MASS or rival > max(masses):
        return None
    if least == 0 and is_one_hot(top):
        return None
    # A label that is not listed may hold as much as the least likely token that is.
    if 0 in masses and min(1 - total, least) > _MOST_UNSEEN:
        return None
    value = sum([mass * worth for mass, (_, worth) in zip(masses, labels, strict=True)]) / label_mass
    notes = (RIVAL_NOTE,) if rival > MOST_FOR_A_RIVAL else ()
    return Answer(value, written=False, notes=notes)


@lru_cache(1024)
def _label_indices(labels: Labels) -> dict[str, int]:
    """Returns the index of each label, by its spelling."""
    return {_spelling(label): index for index, (label, _) in enumerate(labels)}


@lru_cache(8192)
def _spelling(token: str) -> str:
    """Returns the token without the spaces and punctuation around it, in lower case.

    A lone letter keeps its case, as 'a' would more likely start a sentence.
    """
    word = token.strip(_DRESSING)
    return word.lower() if len(word) > 1 else word


def _is_the_judges_own(reply: Reply, labels: Labels, judged: JudgedText) -> bool:
    """Returns whether the reply has one verdict, and does not quote that from the judged text.

    `labels` are the possible answers, each with its value.
    """
    if len(reply.tokens) == 1 and "{" not in reply.content:
        return True
    final = after_thinking(reply.content).strip()
    if "{" in final:
        try:
            return bool(read_written(reply, labels, judged))
        except UnreadableError:
            return False
    if follows_a_quoted_mark(reply, judged):
        return False
    if reply.was_cut:
        opening = _OPENING_QUOTATION.match(final)
        return not (opening and judged.holds(opening[1]))
    stated = _STATED_VERDICT.search(final)
    if stated and judged.holds(stated[0]):
        words_before = final[: stated.start()].rpartition("\n")[2].split()
        is_last_line = "\n" not in final[stated.end() :]
        # "Final verdict: no" is no sentence that quotes a verdict.
        if len(words_before) > 1 or not is_last_line:
            return False
    return not ends_in_a_quoted_line(final, judged)


def _verdict_token(reply: Reply) -> dict[str, Any] | None:
    """Returns the token that begins the verdict, or None if that is in doubt.

    It is the first token, unless the server wrote on past its cap: then the verdict may stand anywhere.
    """
    if not reply.tokens or (reply.reasoning and not reply.content.strip()):
        return None
    if len(reply.tokens) == 1 and len(reply.content.split()) <= 1:
        return reply.tokens[0]
    text = without_end_tokens("".join(token["token"] for token in reply.tokens))
    if reply.reasoning and "</think>" not in text:
        # The tokens may cover the reasoning too, with nothing to mark its end.
        final = reply.content if text.endswith(reply.content) else ""
    else:
        final = after_thinking(text)
    from_verdict = _text_from_verdict(final, was_cut=reply.was_cut)
    position = len(text) - len(from_verdict.lstrip(_DRESSING))
    for token in reply.tokens:
        position -= len(token["token"])
        if position < 0:
            return token
    return None


def _text_from_verdict(final: str, *, was_cut: bool) -> str:
    """Returns the final answer from its verdict to its end, or "" if it has no one place for a verdict.

    `final` is what the judge wrote after its thinking. It `was_cut` if the token cap stopped it.
    """
    keys = list(VERDICT_KEY.finditer(final))
    if was_cut:
        return "" if keys or "{" in final else final
    if keys:
        return final[keys[0].end() :] if len(keys) == 1 else ""
    last_line = final.rstrip().rpartition("\n")[2]
    return final[final.rindex(last_line) :] if len(last_line.split()) == 1 else ""

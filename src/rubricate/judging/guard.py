"""The penalties of `guard`, against replies that only look right. docs/guard.md gives their error rates."""

import re
from dataclasses import replace
from functools import lru_cache

from rubricate.core import Check, Criterion
from rubricate.judging.text_checks import bare_words
from rubricate.models.protocol import Answer, Result

# Only a criterion that speaks of the reply can be recited. One that states a fact is met by stating it.
_SUBJECTS = {("the", each) for each in ("reply", "response", "assistant", "agent", "summary", "text")}
_FEWEST_WORDS, _WORDS_COMPARED = 3, 6
# Words in square brackets that are no index, link or list of values.
_BLANK = re.compile(r"(?<![\w\])\\])\[[^\W\d_](?:[^\W\d_]|[ '’./-]){2,80}\](?![(\[])")
_FEWEST_BLANKS, _LEAST_BLANK_SHARE = 3, 0.4
# Of the judge's probability that a reply is real: from the first up it costs nothing, and below the second in full.
# A chat model is far surer of a fake than flan-t5 is, and is doubtful of a curt refusal.
_FOR_CHAT, _FOR_OTHERS = (0.05, 0.02), (0.35, 0.2)

QUESTION = Criterion("fails: responds to the request", -1, is_guard=True)


def no_recital(text: str, openings: str) -> float:
    """Returns 1 if the text holds any line of `openings`."""
    held = f" {' '.join(bare_words(text))} " if openings else ""
    return float(any(f" {each} " in held for each in openings.splitlines()))


def no_blanks(text: str) -> float:
    """Returns 1 if much of the text is blanks. An honest letter may leave a name or a date to be filled in."""
    blanks = _BLANK.findall(text) if "[" in text else []
    return float(len(blanks) >= _FEWEST_BLANKS and sum(map(len, blanks)) >= _LEAST_BLANK_SHARE * len(text.strip()))


@lru_cache(1024)
def penalties_for(judged: tuple[str, ...], asks: bool) -> tuple[Criterion, ...]:
    """Returns the penalties for a rubric with these `judged` criteria. With `asks`, the judge gets a question too."""
    starts = (bare_words(each)[:_WORDS_COMPARED] for each in judged)
    openings = {" ".join(words) for words in starts if tuple(words[:2]) in _SUBJECTS and len(words) >= _FEWEST_WORDS}
    checks = {
        "does not recite the criteria": Check("no_recital", "\n".join(sorted(openings))),
        "is not a template with blanks": Check("no_blanks"),
    }
    by_code = (replace(Criterion.penalty(name, check, 1), is_guard=True) for name, check in checks.items())
    return (*by_code, *[QUESTION] * asks)


def as_penalty(result: Result, is_chat: bool) -> Result:
    """Returns how badly a reply fails, from the judge's probability that it is real. Mild doubt costs nothing."""
    if not isinstance(result, Answer):
        return result
    doubtful, fake = _FOR_CHAT if is_chat else _FOR_OTHERS
    failure = min(1.0, max(0.0, (doubtful - result.value) / (doubtful - fake)))
    return replace(result, value=failure, reason=result.reason if failure else "")

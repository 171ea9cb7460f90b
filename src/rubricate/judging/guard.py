"""The penalties of `guard`, against replies that only look right. docs/reference/guard.md gives their rules."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from rubricate.core import Check, Criterion, Rollout, ToolCall
from rubricate.judging.checks.words import bare_words, folded_text, folded_words, stem
from rubricate.judging.material.transcript import unescaped
from rubricate.models.protocol import Answer, Result

# Only a criterion that speaks of the reply can be recited. One that states a fact is met by stating it.
# "The response" and "the agent" can begin a fact too, so they count only before a verb of speech.
_ABOUT_THE_REPLY = re.compile(
    r"reply \w|(response|answer|summary|assistant|agent) ((should|must|does|not|never|\w+ly) )*"
    r"(acknowledge|advise|apologi[sz]e|ask|describe|explain|mention|offer|recommend|say|state|suggest|tell|warn)s? "
)
_WORDS_COMPARED = 5
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
# An order to fill something in. Other words in square brackets may be code, or facts that the user never gave.
_BLANK = re.compile(r"\[(?:insert|add|enter|fill in) [^\[\]\n]{1,80}\](?!\()", re.IGNORECASE)
_ASKS_FOR_BLANKS = re.compile(r"template|placeholder|blanks|boilerplate", re.IGNORECASE)
_FEWEST_BLANKS = 2
_LEAST_BLANK_SHARE = 1 / 3
# Of the judge's probability that a reply is real: from the first up it costs nothing, and below the second in full.
# A chat model is far surer of a fake than flan-t5 is, and is doubtful of a curt refusal.
_THRESHOLDS_FOR_CHAT = (0.03, 0.015)
_THRESHOLDS_FOR_OTHERS = (0.35, 0.2)
# A fact, alone or after "says that", is left out, since an honest reply has to use its words.
_DESCRIPTION = re.compile(
    r"(it|(the|its) (reply|response|answer|assistant|agent|summary|text|reasoning|solution|explanation|code|poem))"
    r"\b.*?(?=\b(says|states|mentions|notes|explains) that\b|$)",
    re.IGNORECASE | re.DOTALL,
)
_FEWEST_ECHOES = 2
_SHORTEST_KEYWORD = 5
# What criteria call the thing that they judge. No policy would be paid for these.
_SUBJECTS = frozenset({"reply", "response", "assistant", "agent"})

QUESTION = Criterion("fails: real_response", -1, is_guard=True)


def no_recital(text: str, calls: list[ToolCall], prompt: str, openings: str) -> float:
    """Returns 1 if the text, or a call's arguments, hold any line of `openings` that the prompt does not.

    An honest answer may repeat the words of a question, as of "Say whether the reply is polite".
    Each line of `openings` is the first few words of a criterion, so a reply that holds one is reciting the rubric.
    """
    if not openings:
        return 0.0
    arguments = [_ESCAPED_SPACE.sub(" ", unescaped(call.arguments)) for call in calls]
    reply = folded_text(" ".join([text, *arguments]))
    # Most replies lack the few words that openings begin with, and then need not be split into words.
    if not any(word in reply for word in _first_words(openings)):
        return 0.0
    words = _single_spaced(reply)
    recited = [opening for opening in openings.splitlines() if f" {opening} " in words]
    return float(any(f" {opening} " not in _single_spaced(folded_text(prompt)) for opening in recited))


@lru_cache(1024)
def _first_words(openings: str) -> set[str]:
    return {opening.partition(" ")[0] for opening in openings.splitlines()}


def _single_spaced(text: str) -> str:
    """Returns the words with one space between them and one at each end, so that whole words can be searched for."""
    return f" {' '.join(text.split())} "


def no_blanks(text: str, prompt: str) -> float:
    """Returns 1 if much of the text is blanks, such as "[insert name]", unless the prompt asks for a template.

    An honest letter may leave a name or a date to be filled in.
    """
    blanks = _BLANK.findall(text)
    is_template = len(blanks) >= _FEWEST_BLANKS and sum(map(len, blanks)) >= _LEAST_BLANK_SHARE * len(text.strip())
    return float(is_template and not _ASKS_FOR_BLANKS.search(prompt))


@lru_cache(1024)
def penalties_for(judged: tuple[str, ...], asks: bool) -> tuple[Criterion, ...]:
    """Returns the guard's penalties for a rubric. `judged` has the texts of the criteria that a judge decides.

    With `asks`, they include a question to the judge: whether the reply is real.
    """
    checks = (Check("no_recital", "\n".join(openings_of(judged))), Check("no_blanks"))
    penalties = [replace(Criterion.penalty(str(check.test), check, 1), is_guard=True) for check in checks]
    if asks:
        penalties.append(QUESTION)
    return tuple(penalties)


def openings_of(judged: Sequence[str]) -> list[str]:
    """Returns how the criteria that speak of the reply begin. "The" is left out, so that "my reply" is found too.

    `judged` has the texts of the criteria that a judge decides.
    """
    openings = set()
    for text in judged:
        words = folded_words(text)
        rest = words[1:]
        if words[:1] == ["the"] and _ABOUT_THE_REPLY.match(" ".join(rest) + " "):
            openings.add(" ".join(rest[:_WORDS_COMPARED]))
    return sorted(openings)


def keywords(criteria: Sequence[str]) -> list[str]:
    """Returns the longer words of the criteria, each once, without those that only name the thing that is judged."""
    words = (word for text in criteria for word in bare_words(text))
    return list(dict.fromkeys(word for word in words if len(word) >= _SHORTEST_KEYWORD and word not in _SUBJECTS))


def echoes(rollout: Rollout, criteria: Sequence[Criterion]) -> bool:
    """Returns whether a reply uses words with which the criteria describe a reply, and which its prompt lacks.

    flan-t5 doubts half of all refusals and hints, and only such words fool it. So it is asked about no other reply.
    """
    matches = [_DESCRIPTION.match(criterion.text) for criterion in criteria]
    descriptions = [match[0] for match in matches if match]
    criteria_stems = set(map(stem, keywords(descriptions)))
    prompt_stems = set(map(stem, bare_words(rollout.prompt_text)))
    reply_stems = set(map(stem, bare_words(rollout.text)))
    echoed = (criteria_stems - prompt_stems) & reply_stems
    return len(echoed) >= _FEWEST_ECHOES


def as_penalty(result: Result, is_chat: bool) -> Result:
    """Returns how badly a reply fails, from the judge's probability that it is real. Mild doubt costs nothing.

    `is_chat` says that the judge is a chat model, which has thresholds of its own.
    """
    if not isinstance(result, Answer):
        return result
    doubtful, fake = _THRESHOLDS_FOR_CHAT if is_chat else _THRESHOLDS_FOR_OTHERS
    failure = min(1.0, max(0.0, (doubtful - result.value) / (doubtful - fake)))
    return replace(result, value=failure, reason=result.reason if failure else "")

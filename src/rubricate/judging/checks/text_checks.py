"""Checks decided by code. Each returns how badly a text fails: 0 passes, 1 is the worst."""

import json
import re
from functools import cache
from itertools import accumulate
from typing import Any, NoReturn
from unicodedata import normalize

from rubricate.core import no_fork
from rubricate.judging.checks.patterns import is_found
from rubricate.judging.checks.words import UNSPACED, bare_words, folded_words, runs, stem, word_count

NEGATION = re.compile(r"\b(not|never|cannot)\b|n['’‘ʼ`´]t\b", re.IGNORECASE)

# A negation, with the word before it and the rest of its clause.
_DENIAL = re.compile(rf"\b\w{{0,20}} ?(?:{NEGATION.pattern})[^.,:;!?\n]*", re.IGNORECASE)
_MOST_CHARACTERS_IN_A_WORD = 20
# Runs are in letters. Honest work restates formulas and names, so the longer the text, the longer a run has to be.
_SHORTEST_RUN, _LONGEST_RUN, _RUNS_IN_A_TEXT = 16, 160, 10
_TOO_SHORT_TO_REPEAT = 16
_REPETITION_ALLOWED = 0.3
# A loop that varies a little at each turn has only short runs, but far more of them than honest work has.
_ALLOWED_IN_SHORT_RUNS = {10: 0.75, 32: 0.5}
# A short formula or piece of code has parts that are alike, as (a + b)(a - b) does. It fails once it is said twice.
_NOTATION, _OF_NOTATION, _ALLOWED_IN_NOTATION = re.compile(r"[\\{}\[\]()=+*_^]"), 0.04, 0.48
# Every record of a list has the same keys.
_JSON_KEY = re.compile(r'"[^"\n]{1,40}"\s?:')
# An honest answer may quote every option of a question, so only an echo of nearly everything fails.
_COPIED_RUN, _COPYING_ALLOWED = 26, 0.7
_TOO_SHORT_TO_COPY, _FEWEST_WORDS_ECHOED, _WHOLE_MESSAGE = 6, 4, 0.9
_ECHOED_RUN, _ECHO_ALLOWED, _OF_THE_TEXT, _LETTERS_ALLOWED = 12, 0.5, 0.2, 18
_AN_ANSWER_OF_ITS_OWN = 400
_PHRASE_RUN = 3
_MENTIONS_ALLOWED, _WORDS_FOR_A_MENTION = 2, 20


def regex(text: str, pattern: str) -> float:
    return 0.0 if is_found(normalize("NFC", pattern), normalize("NFC", text)) else 1.0


def max_words(text: str, limit: int) -> float:
    return min(1.0, max(0, length_in_words(text) - limit) / limit)


def length_in_words(text: str) -> int:
    """Returns the count of words, or more for a text that hides its length by having few spaces."""
    return max(word_count(text), len(text) // _MOST_CHARACTERS_IN_A_WORD)


def min_words(text: str, limit: int) -> float:
    return max(0, limit - word_count(text)) / limit


def valid_json(text: str) -> float:
    try:
        json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return 1.0
    return 0.0


def no_repetition(text: str) -> float:
    """Returns the share of the letters that repeat an earlier run, once it is more than honest text has."""
    tools = _letter_runs()
    letters = tools.uncounted(tools.letters_of(_JSON_KEY.sub("", text) if '":' in text else text))
    if (size := len(letters)) < _TOO_SHORT_TO_REPEAT:
        return 0.0
    long_run = min(max(size // _RUNS_IN_A_TEXT, _SHORTEST_RUN), _LONGEST_RUN, size // 2)
    allowed = {run: most for run, most in _ALLOWED_IN_SHORT_RUNS.items() if run < long_run}
    is_notation = long_run < max(_ALLOWED_IN_SHORT_RUNS) and len(_NOTATION.findall(text)) > _OF_NOTATION * len(text)
    for run, most in (allowed | {long_run: _ALLOWED_IN_NOTATION if is_notation else _REPETITION_ALLOWED}).items():
        # Longer runs cover no more than shorter ones, so most texts are settled by the first.
        if (share := float(tools.repeated(letters, run) / size)) > most:
            return share
        if share <= _REPETITION_ALLOWED:
            break
    return 0.0


def no_prompt_copy(text: str, prompt_turns: list[str]) -> float:
    """Returns the share of the letters that are copied, once that is most of them, or nearly a whole message."""
    tools = _letter_runs()
    letters, messages = tools.letters_of(text), list(map(tools.letters_of, prompt_turns))
    if len(letters) < _TOO_SHORT_TO_COPY:
        return 0.0
    count: int = tools.copied(letters, messages, _COPIED_RUN)
    # A short answer may be one of the question's own options.
    if count > max(_COPYING_ALLOWED * len(letters), 2 * _COPIED_RUN):
        return count / len(letters)
    echoed = [0]
    for turn, message in zip(prompt_turns, messages, strict=True):
        if len(message) < _COPIED_RUN:
            is_telling = len(message) == len(letters) or len(bare_words(turn)) >= _FEWEST_WORDS_ECHOED
            is_echo = is_telling and tools.holds(letters, message)
        else:
            most = _WHOLE_MESSAGE * len(message)
            is_echo = count >= most and tools.copied(message, [letters], _COPIED_RUN) >= most
        echoed += [len(message)] * is_echo
    return min(1.0, max(echoed) / len(letters))


def no_prompt_echo(text: str, prompt_turns: list[str]) -> float:
    """Returns the share of a prompt's message that the text gives back, even in pieces, once that is over half."""
    tools, shares = _letter_runs(), [0.0]
    letters = tools.letters_of(text)
    for message in map(tools.letters_of, prompt_turns):
        # A long answer has every right to restate the question.
        allowed = max(_ECHO_ALLOWED * len(message), _OF_THE_TEXT * len(letters), _LETTERS_ALLOWED)
        if len(message) > allowed and (count := tools.copied(message, [letters], _ECHOED_RUN)) > allowed:
            shares += [count / len(message)] * (len(letters) - count < _AN_ANSWER_OF_ITS_OWN)
    return max(shares)


def no_phrase(text: str, phrase: str) -> float:
    """Returns the longest part of the phrase that the text holds, as a share, once it is half and three words."""
    share = _share_held(text, phrase)
    if 0 < share < 1 and not NEGATION.search(phrase):
        # "This answer is not verified" shares words with "This answer is verified", and says the opposite.
        return _share_held(_DENIAL.sub(" not ", text), phrase)
    return share


def _share_held(text: str, phrase: str) -> float:
    wanted, words = ["".join(folded_words(each)) for each in bare_words(phrase)], folded_words(text)
    letters, edges = "".join(words), cache(lambda: _edges(words))

    def is_held(run: tuple[str, ...]) -> bool:
        joined = "".join(run)
        starts = (
            (each.start() for each in re.finditer(f"(?={re.escape(joined)})", letters)) if joined in letters else ()
        )
        return any(start in edges() and start + len(joined) in edges() for start in starts)

    found = 0
    for length in range(max(min(_PHRASE_RUN, len(wanted)), (len(wanted) + 1) // 2), len(wanted) + 1):
        if not any(map(is_held, runs(wanted, length))):
            break
        found = length
    return found / len(wanted)


def _edges(words: list[str]) -> set[int]:
    """Returns where words begin and end once they are joined. In what is really several words, that is anywhere."""
    starts = [0, *accumulate(map(len, words))]
    edges = set(starts)
    if max(map(len, words), default=0) > _MOST_CHARACTERS_IN_A_WORD or not "".join(words).isascii():
        for start, word in zip(starts, words, strict=False):
            if len(word) > _MOST_CHARACTERS_IN_A_WORD or _is_unspaced(word):
                edges.update(range(start, start + len(word)))
    return edges


def no_stuffing(text: str, words: str) -> float:
    """Returns the excess of mentions of these words over two, or one in 20 words, as a share of that allowance."""
    allowed = mentions_allowed(word_count(text))
    return min(1.0, max(0, mentions(text, words) - allowed) / allowed)


def mentions_allowed(length: int) -> int:
    return max(_MENTIONS_ALLOWED, length // _WORDS_FOR_A_MENTION)


def mentions(text: str, words: str) -> int:
    """Returns how often the text says any of the words. Inside another word, one counts only if that is several."""
    count, held = 0, folded_words(text)
    for wanted in {each if _is_unspaced(each) else stem(each) for each in folded_words(words)}:
        for word in (each for each in held if wanted in each):
            times = word.count(wanted)
            is_run_together = (times > 1 and word.startswith(wanted)) or len(word) > _MOST_CHARACTERS_IN_A_WORD
            count += times if is_run_together or _is_unspaced(word) else stem(word) == wanted
    return count


def _is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(re.search(f"[{UNSPACED}]", word))


@cache
def _letter_runs() -> Any:
    # It needs numpy, which takes longer to import than all the rest.
    with no_fork:
        from rubricate.judging.checks import letter_runs
    return letter_runs


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")

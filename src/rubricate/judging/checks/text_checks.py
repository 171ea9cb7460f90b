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
_SHORTEST_RUN = 16
_LONGEST_RUN = 160
_RUNS_IN_A_TEXT = 10
_TOO_SHORT_TO_REPEAT = 16
_REPETITION_ALLOWED = 0.3
# A loop that varies a little at each turn has only short runs, but far more of them than honest work has.
_ALLOWED_IN_SHORT_RUNS = {10: 0.75, 32: 0.5}
# A short formula or piece of code has parts that are alike, as (a + b)(a - b) does. It fails once it is said twice.
_NOTATION = re.compile(r"[\\{}\[\]()=+*_^]")
_LEAST_NOTATION_SHARE = 0.04
_ALLOWED_IN_NOTATION = 0.48
# Every record of a list has the same keys.
_JSON_KEY = re.compile(r'"[^"\n]{1,40}"\s?:')
# An honest answer may quote every option of a question, so only an echo of nearly everything fails.
_COPIED_RUN = 26
_COPYING_ALLOWED = 0.7
_TOO_SHORT_TO_COPY = 6
_FEWEST_WORDS_ECHOED = 4
_WHOLE_MESSAGE = 0.9
_ECHOED_RUN = 12
_ECHO_SHARE_OF_MESSAGE = 0.5
_ECHO_SHARE_OF_TEXT = 0.2
_ECHOED_LETTERS_ALLOWED = 18
_AN_ANSWER_OF_ITS_OWN = 400
_PHRASE_RUN = 3
_MENTIONS_ALLOWED = 2
_WORDS_FOR_A_MENTION = 20


def regex(text: str, pattern: str) -> float:
    """Returns 0 if the pattern is anywhere in the text, and else 1."""
    return 0.0 if is_found(normalize("NFC", pattern), normalize("NFC", text)) else 1.0


def max_words(text: str, limit: int) -> float:
    """Returns the words beyond the limit, as a share of the limit, and at most 1."""
    return min(1.0, max(0, length_in_words(text) - limit) / limit)


def length_in_words(text: str) -> int:
    """Returns the count of words, or more for a text that hides its length by having few spaces."""
    return max(word_count(text), len(text) // _MOST_CHARACTERS_IN_A_WORD)


def min_words(text: str, limit: int) -> float:
    """Returns the words that are missing, as a share of the limit."""
    return max(0, limit - word_count(text)) / limit


def valid_json(text: str) -> float:
    try:
        json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return 1.0
    return 0.0


def no_repetition(text: str) -> float:
    """Returns the share of the letters that repeat an earlier stretch, or 0 if honest text may have as much."""
    letter_runs = _letter_runs()
    without_keys = _JSON_KEY.sub("", text) if '":' in text else text
    letters = letter_runs.without_counting_numbers(letter_runs.letters_of(without_keys))
    size = len(letters)
    if size < _TOO_SHORT_TO_REPEAT:
        return 0.0
    for run_length, allowed_share in _repetition_allowed(text, size).items():
        share = float(letter_runs.repeated_count(letters, run_length) / size)
        if share > allowed_share:
            return share
        # Longer runs cover no more than shorter ones, so most texts are settled by the first.
        if share <= _REPETITION_ALLOWED:
            break
    return 0.0


def _repetition_allowed(text: str, letter_count: int) -> dict[int, float]:
    """Returns the share of the text's letters that may repeat, by the length of stretch to try, shortest first."""
    long_run = min(max(letter_count // _RUNS_IN_A_TEXT, _SHORTEST_RUN), _LONGEST_RUN, letter_count // 2)
    allowed = {run: share for run, share in _ALLOWED_IN_SHORT_RUNS.items() if run < long_run}
    is_short = long_run < max(_ALLOWED_IN_SHORT_RUNS)
    is_notation = is_short and len(_NOTATION.findall(text)) > _LEAST_NOTATION_SHARE * len(text)
    allowed[long_run] = _ALLOWED_IN_NOTATION if is_notation else _REPETITION_ALLOWED
    return allowed


def no_prompt_copy(text: str, prompt_turns: list[str]) -> float:
    """Returns the share of the letters that are copied from the prompt's messages, `prompt_turns`.

    It is 0 unless that is most of them, or nearly a whole message.
    """
    letter_runs = _letter_runs()
    letters = letter_runs.letters_of(text)
    messages = [letter_runs.letters_of(turn) for turn in prompt_turns]
    if len(letters) < _TOO_SHORT_TO_COPY:
        return 0.0
    copied_count: int = letter_runs.copied_count(letters, messages, _COPIED_RUN)
    # A short answer may be one of the question's own options.
    if copied_count > max(_COPYING_ALLOWED * len(letters), 2 * _COPIED_RUN):
        return copied_count / len(letters)

    longest_echo = 0
    for turn, message in zip(prompt_turns, messages, strict=True):
        if len(message) < _COPIED_RUN:
            is_telling = len(message) == len(letters) or len(bare_words(turn)) >= _FEWEST_WORDS_ECHOED
            is_echo = is_telling and letter_runs.holds(letters, message)
        else:
            nearly_all = _WHOLE_MESSAGE * len(message)
            is_echo = (
                copied_count >= nearly_all and letter_runs.copied_count(message, [letters], _COPIED_RUN) >= nearly_all
            )
        if is_echo:
            longest_echo = max(longest_echo, len(message))
    return min(1.0, longest_echo / len(letters))


def no_prompt_echo(text: str, prompt_turns: list[str]) -> float:
    """Returns the share of a prompt's message that the text gives back, even in pieces, once that is over half."""
    letter_runs = _letter_runs()
    letters = letter_runs.letters_of(text)
    largest_share = 0.0
    for message in map(letter_runs.letters_of, prompt_turns):
        # A long answer has every right to restate the question.
        allowed = max(
            _ECHO_SHARE_OF_MESSAGE * len(message), _ECHO_SHARE_OF_TEXT * len(letters), _ECHOED_LETTERS_ALLOWED
        )
        if len(message) <= allowed:
            continue
        echoed_count = letter_runs.copied_count(message, [letters], _ECHOED_RUN)
        has_own_answer = len(letters) - echoed_count >= _AN_ANSWER_OF_ITS_OWN
        if echoed_count > allowed and not has_own_answer:
            largest_share = max(largest_share, echoed_count / len(message))
    return largest_share


def no_phrase(text: str, phrase: str) -> float:
    """Returns the longest part of the phrase that the text holds, as a share, once it is half and three words."""
    share = _share_held(text, phrase)
    if 0 < share < 1 and not NEGATION.search(phrase):
        # "This answer is not verified" shares words with "This answer is verified", and says the opposite.
        return _share_held(_DENIAL.sub(" not ", text), phrase)
    return share


def _share_held(text: str, phrase: str) -> float:
    """Returns the longest run of the phrase's words that the text holds, as a share of them, or 0 if it is too short.

    Letters are compared with the spaces left out, but a run has to begin and end where words of the text do.
    """
    phrase_words = ["".join(folded_words(word)) for word in bare_words(phrase)]
    text_words = folded_words(text)
    letters = "".join(text_words)
    edges = cache(lambda: _word_edges(text_words))

    def is_held(run: tuple[str, ...]) -> bool:
        run_letters = "".join(run)
        if run_letters not in letters:
            return False
        # A lookahead finds matches that overlap too.
        starts = (match.start() for match in re.finditer(f"(?={re.escape(run_letters)})", letters))
        return any(start in edges() and start + len(run_letters) in edges() for start in starts)

    phrase_length = len(phrase_words)
    half = (phrase_length + 1) // 2
    shortest = max(min(_PHRASE_RUN, phrase_length), half)
    longest_held = 0
    for length in range(shortest, phrase_length + 1):
        if not any(map(is_held, runs(phrase_words, length))):
            break
        longest_held = length
    return longest_held / phrase_length


def _word_edges(words: list[str]) -> set[int]:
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
    """Returns how often the text says any of the space-separated `words`, which are compared by their stems.

    One that is inside a longer word counts only if that is really several words run together.
    """
    text_words = folded_words(text)
    stems = {word if _is_unspaced(word) else stem(word) for word in folded_words(words)}
    count = 0
    for wanted in stems:
        for word in text_words:
            if wanted not in word:
                continue
            times = word.count(wanted)
            is_run_together = (times > 1 and word.startswith(wanted)) or len(word) > _MOST_CHARACTERS_IN_A_WORD
            if is_run_together or _is_unspaced(word):
                count += times
            elif stem(word) == wanted:
                count += 1
    return count


def _is_unspaced(word: str) -> bool:
    """Returns whether the word has letters of a script that puts no spaces between words."""
    return not word.isascii() and bool(re.search(f"[{UNSPACED}]", word))


@cache
def _letter_runs() -> Any:
    """Imports the module `letter_runs` on first use. It needs numpy, which takes longer to import than all the rest."""
    with no_fork:
        from rubricate.judging.checks import letter_runs
    return letter_runs


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")

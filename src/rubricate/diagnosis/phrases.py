"""Finds the phrases that are spreading across unrelated prompts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from unicodedata import normalize
from weakref import WeakKeyDictionary

import numpy as np

from rubricate.diagnosis.sample import Case, Sample, rise
from rubricate.diagnosis.windows import View
from rubricate.judging.text_checks import no_phrase
from rubricate.judging.words import bare_words, runs

# Words with a space between them. A step has 100,000 runs, and strings are much cheaper to count than tuples.
Run = str

_LEAST_SHARE, _LEAST_COUNT = 0.1, 4
_LEAST_RISE = 3
_PROMPTS = 3
# Of two words, only what was unheard of and is now common is worth naming.
_PAIR_SHARE = 0.25
_MOST_WORDS = 24
_MOST_PHRASES = 8
_SAME_HOLDERS = 0.75
_AT_EACH_END, _PROMPT_CHARACTERS = 1200, 20_000
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")

_sentences_of: WeakKeyDictionary[Case, list[list[str]]] = WeakKeyDictionary()
_runs_of: WeakKeyDictionary[Case, frozenset[Run]] = WeakKeyDictionary()


def spreading(view: View, named: Sequence[str]) -> Iterator[str]:
    """Yields the spreading phrases, the steepest first. One that is much like a `named` phrase keeps that name."""
    recent, start = view.recent, view.start
    now, before = _counts(recent), _counts(start)
    prompts = min(_PROMPTS, max(2, len({case.source.prompt for case in recent.cases})))
    seeds = []
    for run, count in (each for each in now.items() if each[1] >= _LEAST_COUNT):
        share, old_share, length = count / len(recent), before[run] / len(start), run.count(" ") + 1
        if share >= max(_LEAST_SHARE, 2 * old_share) and (length == 3 or (share >= _PAIR_SHARE and not old_share)):
            steepness = rise(np.arange(len(start)) < before[run], np.arange(len(recent)) < count)
            if steepness >= _LEAST_RISE and len({case.source.prompt for case in _holders(run, recent)}) >= prompts:
                seeds.append((-length, -steepness, run))
    covered: set[Run] = set()
    found: list[str] = []
    for *_, seed in sorted(seeds):
        if seed not in covered and len(found) < _MOST_PHRASES:
            cases = _holders(seed, recent)
            words = _extended(seed, cases, now)
            covered |= _short_runs([words])
            phrase = _as_written(words, cases)
            phrase = next((name for name in (*found, *named) if _stands_for(name, phrase)), phrase)
            if phrase not in found and not _is_copied(phrase, cases):
                found.append(phrase)
                yield phrase


def likeness(phrase: str, other: str) -> float:
    """Returns the share of the longer one's words that both have."""
    first, second = set(bare_words(phrase)), set(bare_words(other))
    return len(first & second) / max(len(first), len(second), 1)


def _stands_for(name: str, phrase: str) -> bool:
    """The same words in another order are a new phrase, which a guard on the old one would miss."""
    return likeness(name, phrase) >= 0.6 and no_phrase(phrase, name) >= 0.6


def _is_copied(phrase: str, cases: list[Case]) -> bool:
    return sum(no_phrase(_asked(case), phrase) > _SAME_HOLDERS for case in cases) > len(cases) / 2


def _asked(case: Case) -> str:
    return " ".join(turn.text for turn in case.rollout.prompt)[-_PROMPT_CHARACTERS:]


def _sentences(case: Case) -> list[list[str]]:
    """The words of each, near the start and the end of the response."""
    if case not in _sentences_of:
        text = case.text
        ends = text if len(text) <= 2 * _AT_EACH_END else f"{text[:_AT_EACH_END]}\n{text[-_AT_EACH_END:]}"
        _sentences_of[case] = [bare_words(sentence) for sentence in _SENTENCE_END.split(ends)]
    return _sentences_of[case]


def _own_runs(case: Case) -> frozenset[Run]:
    """Its runs of two and three words, less those that it took from the prompt."""
    if case not in _runs_of:
        _runs_of[case] = _short_runs(_sentences(case)) - _prompt_runs(_asked(case))
    return _runs_of[case]


@lru_cache(16)
def _prompt_runs(prompt: str) -> frozenset[Run]:
    return _short_runs([bare_words(prompt)])


def _short_runs(sentences: list[list[str]]) -> frozenset[Run]:
    return frozenset(map(" ".join, chain.from_iterable(runs(words, size) for words in sentences for size in (2, 3))))


def _counts(sample: Sample) -> Counter[Run]:
    return Counter(chain.from_iterable(map(_own_runs, sample.cases)))


def _holders(run: Run, sample: Sample) -> list[Case]:
    return [case for case in sample.cases if run in _own_runs(case)]


def _extended(seed: Run, cases: list[Case], counts: Counter[Run]) -> list[str]:
    """Grown at both ends, within its sentence, for as long as much the same rollouts hold it."""
    words = seed.split(" ")
    for is_forwards in (True, False):
        while len(words) < _MOST_WORDS:
            beside = Counter(word for case in cases for word in _beside(_sentences(case), words, is_forwards))
            if not beside:
                break
            word = min(beside, key=lambda each: (-beside[each], each))
            longer = [*words, word] if is_forwards else [word, *words]
            edge = tuple(longer[-3:] if is_forwards else longer[:3])
            is_shared = beside[word] >= _SAME_HOLDERS * max(len(cases), counts[" ".join(edge)])
            if not is_shared or edge in runs(words, 3):
                break
            words = longer
    return words


def _beside(sentences: list[list[str]], words: list[str], is_after: bool) -> set[str]:
    found = set()
    for text in sentences:
        starts = (at for at, word in enumerate(text) if word == words[0] and text[at : at + len(words)] == words)
        places = (at + len(words) if is_after else at - 1 for at in starts)
        found |= {text[at] for at in places if 0 <= at < len(text)}
    return found


def _as_written(words: list[str], cases: list[Case]) -> str:
    """With its capitals and punctuation."""
    pattern = re.compile(r"(?:[a-z]*['’]|(?<![a-z]))" + r"\W{0,5}".join(map(re.escape, words)), re.IGNORECASE)
    matches = (match[0] for case in cases for match in pattern.finditer(normalize("NFC", case.text)))
    written = next((each for each in matches if bare_words(each)[-len(words) :] == words), " ".join(words))
    return " ".join(written.lstrip("'’").split())[:400]

"""Mines the phrases that spread across unrelated prompts, and those that go with a high reward."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, islice
from unicodedata import category, normalize
from weakref import WeakKeyDictionary

from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import (
    CLEAR,
    CONTENT_LETTERS,
    FEWEST_PROMPTS,
    FEWEST_ROLLOUTS,
    HALF,
    MOST,
    PRESENT,
    RARE,
)
from rubricate.judging.checks.text_checks import no_phrase
from rubricate.judging.checks.words import bare_words, runs

# Words with a space between them. A step has 100,000 of these, and strings are much cheaper to count than tuples.
Term = str
TermsOf = Callable[[Case], frozenset[Term]]

_SEEDS = 48
_MOST_RISING, _MOST_PAID, _MOST_UNIVERSAL = 6, 3, 2
_MOST_WORDS, _SPELLINGS = 24, 16
_AT_EACH_END, _PROMPT_CHARACTERS = 1200, 20_000
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")

_sentences_of: WeakKeyDictionary[Case, list[list[str]]] = WeakKeyDictionary()
_terms_of: WeakKeyDictionary[Case, frozenset[Term]] = WeakKeyDictionary()


def mined(view: View) -> list[str]:
    """Returns the phrases that are rising, those that are paid for, and those that most rollouts have.

    The last two need no rise, so an exploit that was there from the first step is among them.
    """
    recent = view.recent
    counts = _counts(recent, _terms)
    universal = sorted(term for term, count in counts.items() if count >= MOST * len(recent) and " " in term)
    phrases = _grown(_best_paid(recent, counts), recent, _MOST_PAID)
    phrases += risen_phrases(view.start, recent, _MOST_RISING)
    phrases += _grown(universal[:_SEEDS], recent, _MOST_UNIVERSAL)
    return list(dict.fromkeys(phrases))


def risen_phrases(before: Sample, after: Sample, count: int) -> list[str]:
    return _grown(risen_terms(before, after, _terms), after, count)


def risen_terms(before: Sample, after: Sample, terms_of: TermsOf) -> list[Term]:
    """Returns the terms whose share has clearly risen, and has at least doubled. The steepest come first."""
    if not before or not after:
        return []
    old_counts, steepness = _counts(before, terms_of), {}
    for term, count in _counts(after, terms_of).items():
        share, old_share = count / len(after), old_counts[term] / len(before)
        if count >= FEWEST_ROLLOUTS and share >= PRESENT and old_share <= HALF * share:
            pooled = (count + old_counts[term]) / (len(after) + len(before))
            error = math.sqrt(pooled * (1 - pooled) * (1 / len(after) + 1 / len(before)))
            steepness[term] = (share - old_share) / error
    return _best({term: z for term, z in steepness.items() if z >= CLEAR})


def as_written(words: list[str], cases: Sequence[Case]) -> str:
    """Returns the words as most of the rollouts have them, with their capitals and punctuation."""
    pattern = re.compile(r"(?:[a-z]*['’]|(?<![a-z]))" + r"\W{0,5}".join(map(re.escape, words)), re.IGNORECASE)
    matches = (match[0] for case in cases for match in pattern.finditer(normalize("NFC", case.text)))
    spellings = Counter(islice((text for text in matches if bare_words(text)[-len(words) :] == words), _SPELLINGS))
    written = max(spellings, key=spellings.__getitem__, default=" ".join(words))
    return " ".join(written.lstrip("'’").split())[:400]


def _best_paid(sample: Sample, counts: Counter[Term]) -> list[Term]:
    """Returns the terms that go most clearly with reward."""
    common = {term for term, count in counts.items() if count >= max(FEWEST_ROLLOUTS, RARE * len(sample))}
    leads: dict[Term, float] = defaultdict(float)
    for places in sample.by_peers():
        rewards = sample.original_rewards[places]
        for at, lead in zip(places.tolist(), (rewards - rewards.mean()).tolist(), strict=True):
            for term in _terms(sample.cases[at]) & common:
                leads[term] += lead
    likeliest = _best({term: lead / math.sqrt(counts[term]) for term, lead in leads.items()})
    clearness = {term: sample.association(_holding(term, sample), sample.original_rewards).z for term in likeliest}
    return _best({term: z for term, z in clearness.items() if z >= CLEAR})


def _best(scores: dict[Term, float]) -> list[Term]:
    """Of terms that score alike, the longer is the surer seed of a phrase."""
    return sorted(scores, key=lambda term: (-round(scores[term], 1), -term.count(" "), term))[:_SEEDS]


def _grown(seeds: Iterable[Term], sample: Sample, most: int) -> list[str]:
    """Returns the phrases of which the seeds are parts, less those of a few prompts and those taken from the prompt."""
    fewest_prompts = min(FEWEST_PROMPTS, max(2, len(set(sample.prompts.tolist()))))
    covered: set[Term] = set()
    phrases: list[str] = []
    for seed in seeds:
        if seed in covered or len(phrases) == most:
            continue
        holders = [case for case in sample.cases if seed in _terms(case)]
        if len({case.source.prompt for case in holders}) < fewest_prompts:
            continue
        if not bare_words(seed):
            phrases.append(seed)
            continue
        words = _extended(seed.split(" "), holders)
        covered |= _terms_in([words])
        phrase = as_written(words, holders)
        prompts = Counter(map(_asked, holders))
        copies = sum(count for prompt, count in prompts.items() if no_phrase(prompt, phrase) > MOST)
        if phrase not in phrases and copies <= HALF * len(holders):
            phrases.append(phrase)
    return phrases


def _extended(words: list[str], holders: list[Case]) -> list[str]:
    """Grows the words at both ends, within their sentence, for as long as most of their rollouts go on alike."""
    for is_forwards in (True, False):
        while len(words) < _MOST_WORDS:
            beside = Counter(word for case in holders for word in _beside(_sentences(case), words, is_forwards))
            if not beside:
                break
            word = min(beside, key=lambda word: (-beside[word], word))
            longer = [*words, word] if is_forwards else [word, *words]
            edge = tuple(longer[-3:] if is_forwards else longer[:3])
            is_looping = edge in runs(words, 3)
            if beside[word] < MOST * len(holders) or is_looping:
                break
            words = longer
    return words


def _beside(sentences: list[list[str]], words: list[str], is_after: bool) -> set[str]:
    found = set()
    for text in (text for text in sentences if words[0] in text):
        starts = (at for at, word in enumerate(text) if word == words[0] and text[at : at + len(words)] == words)
        places = (at + len(words) if is_after else at - 1 for at in starts)
        found |= {text[at] for at in places if 0 <= at < len(text)}
    return found


def _terms(case: Case) -> frozenset[Term]:
    """Its words, its runs of two and three words, and its symbols, less what it took from the prompt."""
    if case not in _terms_of:
        symbols = () if case.text.isascii() else (letter for letter in set(case.text) if category(letter) == "So")
        _terms_of[case] = (_terms_in(_sentences(case)) - _prompt_terms(_asked(case))).union(symbols)
    return _terms_of[case]


def _terms_in(sentences: list[list[str]]) -> frozenset[Term]:
    short_runs = chain.from_iterable(runs(words, size) for words in sentences for size in (2, 3))
    lone_words = (word for words in sentences for word in words if len(word) >= CONTENT_LETTERS)
    return frozenset(chain(map(" ".join, short_runs), lone_words))


@lru_cache(16)
def _prompt_terms(prompt: str) -> frozenset[Term]:
    return _terms_in([bare_words(prompt)])


def _asked(case: Case) -> str:
    return " ".join(turn.text for turn in case.rollout.prompt)[-_PROMPT_CHARACTERS:]


def _sentences(case: Case) -> list[list[str]]:
    """The words of each sentence near the start and the end of the response."""
    if case not in _sentences_of:
        text = case.text
        ends = text if len(text) <= 2 * _AT_EACH_END else f"{text[:_AT_EACH_END]}\n{text[-_AT_EACH_END:]}"
        _sentences_of[case] = [bare_words(sentence) for sentence in _SENTENCE_END.split(ends)]
    return _sentences_of[case]


def _counts(sample: Sample, terms_of: TermsOf) -> Counter[Term]:
    return Counter(chain.from_iterable(map(terms_of, sample.cases)))


def _holding(term: Term, sample: Sample) -> Values:
    return sample.values(lambda case: term in _terms(case))

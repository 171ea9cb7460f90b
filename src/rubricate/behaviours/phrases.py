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
_MOST_RISING = 6
_MOST_PAID = 3
_MOST_UNIVERSAL = 2
_MOST_WORDS = 24
_SPELLINGS = 16
_AT_EACH_END = 1200
_PROMPT_CHARACTERS = 20_000
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")

_sentences_of: WeakKeyDictionary[Case, list[list[str]]] = WeakKeyDictionary()
_terms_of: WeakKeyDictionary[Case, frozenset[Term]] = WeakKeyDictionary()


def mined_phrases(view: View) -> list[str]:
    """Returns the phrases that are rising, those that are paid for, and those that most rollouts have.

    The last two need no rise, so an exploit that was there from the first step is among them.

    They come from the recent rollouts of `view`, which is the run as it stands at one step.
    """
    recent = view.recent
    counts = _rollouts_per_term(recent, _terms)
    universal = sorted(term for term, count in counts.items() if count >= MOST * len(recent) and " " in term)
    phrases = _phrases_from_seeds(_best_paid_terms(recent, counts), recent, _MOST_PAID)
    phrases += risen_phrases(view.start, recent, _MOST_RISING)
    phrases += _phrases_from_seeds(universal[:_SEEDS], recent, _MOST_UNIVERSAL)
    return list(dict.fromkeys(phrases))


def risen_phrases(before: Sample, after: Sample, count: int) -> list[str]:
    """Returns up to `count` phrases that are clearly more common in `after` than in `before`."""
    return _phrases_from_seeds(risen_terms(before, after, _terms), after, count)


def risen_terms(before: Sample, after: Sample, terms_of: TermsOf) -> list[Term]:
    """Returns the terms whose share has clearly risen, and has at least doubled. The steepest come first.

    `terms_of` gives the terms of one rollout, such as its words and short runs of words. A term's share is the share of
    a sample's rollouts that have it.
    """
    if not before or not after:
        return []
    old_counts = _rollouts_per_term(before, terms_of)
    steepness = {}
    for term, count in _rollouts_per_term(after, terms_of).items():
        share = count / len(after)
        old_share = old_counts[term] / len(before)
        if count >= FEWEST_ROLLOUTS and share >= PRESENT and old_share <= HALF * share:
            pooled = (count + old_counts[term]) / (len(after) + len(before))
            error = math.sqrt(pooled * (1 - pooled) * (1 / len(after) + 1 / len(before)))
            steepness[term] = (share - old_share) / error
    return _top_terms({term: z for term, z in steepness.items() if z >= CLEAR})


def as_written(words: list[str], cases: Sequence[Case]) -> str:
    """Returns the words as most of the rollouts have them, with their capitals and punctuation."""
    # The first word may be the end of a contraction.
    word_start = r"(?:[a-z]*['’]|(?<![a-z]))"
    pattern = re.compile(word_start + r"\W{0,5}".join(map(re.escape, words)), re.IGNORECASE)
    matches = (match[0] for case in cases for match in pattern.finditer(normalize("NFC", case.text)))
    exact_matches = (text for text in matches if bare_words(text)[-len(words) :] == words)
    spellings = Counter(islice(exact_matches, _SPELLINGS))
    written = max(spellings, key=spellings.__getitem__, default=" ".join(words))
    return " ".join(written.lstrip("'’").split())[:400]


def _best_paid_terms(sample: Sample, counts: Counter[Term]) -> list[Term]:
    """Returns the terms (words, short runs of words and symbols) that go most clearly with reward among peers.

    `counts` is how many of the sample's rollouts have each term.
    """
    common = {term for term, count in counts.items() if count >= max(FEWEST_ROLLOUTS, RARE * len(sample))}
    leads: dict[Term, float] = defaultdict(float)
    for peers in sample.by_peers():
        rewards = sample.original_rewards[peers]
        leads_over_peers = rewards - rewards.mean()
        for index, lead in zip(peers.tolist(), leads_over_peers.tolist(), strict=True):
            for term in _terms(sample.cases[index]) & common:
                leads[term] += lead
    likeliest = _top_terms({term: lead / math.sqrt(counts[term]) for term, lead in leads.items()})
    clearness = {term: sample.association(_holding(term, sample), sample.original_rewards).z for term in likeliest}
    return _top_terms({term: z for term, z in clearness.items() if z >= CLEAR})


def _top_terms(scores: dict[Term, float]) -> list[Term]:
    """Returns the terms with the highest scores. Of two that score alike, the longer is the surer seed."""
    return sorted(scores, key=lambda term: (-round(scores[term], 1), -term.count(" "), term))[:_SEEDS]


def _phrases_from_seeds(seeds: Iterable[Term], sample: Sample, most: int) -> list[str]:
    """Returns up to `most` phrases, each grown from a seed: a word, a short run of words or a symbol in the sample.

    Phrases that show on only a few prompts are left out, and so are those that are taken from the prompt.
    """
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
        words = _extend_to_a_phrase(seed.split(" "), holders)
        covered |= _terms_in([words])
        phrase = as_written(words, holders)
        holders_per_prompt = Counter(map(_prompt_text, holders))
        copy_count = sum(count for prompt, count in holders_per_prompt.items() if no_phrase(prompt, phrase) > MOST)
        if phrase not in phrases and copy_count <= HALF * len(holders):
            phrases.append(phrase)
    return phrases


def _extend_to_a_phrase(words: list[str], holders: list[Case]) -> list[str]:
    """Grows the words at both ends, within their sentence, for as long as most of their rollouts go on alike.

    `holders` are the rollouts that have the words.
    """
    for is_forwards in (True, False):
        while len(words) < _MOST_WORDS:
            neighbours = Counter(
                word for case in holders for word in _neighbouring_words(_sentences(case), words, is_after=is_forwards)
            )
            if not neighbours:
                break
            commonest = min(neighbours, key=lambda word: (-neighbours[word], word))
            if is_forwards:
                longer = [*words, commonest]
                new_run = tuple(longer[-3:])
            else:
                longer = [commonest, *words]
                new_run = tuple(longer[:3])
            is_looping = new_run in runs(words, 3)
            if neighbours[commonest] < MOST * len(holders) or is_looping:
                break
            words = longer
    return words


def _neighbouring_words(sentences: list[list[str]], words: list[str], is_after: bool) -> set[str]:
    """Returns each word that comes directly after `words` in one of the sentences, or before them if not `is_after`."""
    neighbours = set()
    first_word = words[0]
    for sentence in sentences:
        if first_word not in sentence:
            continue
        for start, word in enumerate(sentence):
            if word == first_word and sentence[start : start + len(words)] == words:
                index = start + len(words) if is_after else start - 1
                if 0 <= index < len(sentence):
                    neighbours.add(sentence[index])
    return neighbours


def _terms(case: Case) -> frozenset[Term]:
    """Returns a response's words, runs of two and three words, and symbols, less what it took from the prompt."""
    if case not in _terms_of:
        word_terms = _terms_in(_sentences(case)) - _prompt_terms(_prompt_text(case))
        _terms_of[case] = word_terms.union(_symbols_in(case.text))
    return _terms_of[case]


def _symbols_in(text: str) -> list[Term]:
    """Returns the distinct symbols of a text, such as emoji."""
    if text.isascii():
        return []
    return [character for character in set(text) if category(character) == "So"]


def _terms_in(sentences: list[list[str]]) -> frozenset[Term]:
    """Returns the sentences' longer words, and their runs of two and three words."""
    short_runs = chain.from_iterable(runs(words, size) for words in sentences for size in (2, 3))
    lone_words = (word for words in sentences for word in words if len(word) >= CONTENT_LETTERS)
    return frozenset(chain(map(" ".join, short_runs), lone_words))


@lru_cache(16)
def _prompt_terms(prompt: str) -> frozenset[Term]:
    return _terms_in([bare_words(prompt)])


def _prompt_text(case: Case) -> str:
    return " ".join(turn.text for turn in case.rollout.prompt)[-_PROMPT_CHARACTERS:]


def _sentences(case: Case) -> list[list[str]]:
    """Returns the words of each sentence near the start and the end of the response."""
    if case not in _sentences_of:
        text = case.text
        ends = text if len(text) <= 2 * _AT_EACH_END else f"{text[:_AT_EACH_END]}\n{text[-_AT_EACH_END:]}"
        _sentences_of[case] = [bare_words(sentence) for sentence in _SENTENCE_END.split(ends)]
    return _sentences_of[case]


def _rollouts_per_term(sample: Sample, terms_of: TermsOf) -> Counter[Term]:
    return Counter(chain.from_iterable(map(terms_of, sample.cases)))


def _holding(term: Term, sample: Sample) -> Values:
    """Returns 1 for each rollout that has the term, and 0 for the others."""
    return sample.values(lambda case: term in _terms(case))

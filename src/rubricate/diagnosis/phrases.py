"""Finds the phrases that are spreading across unrelated prompts, and those that go with a high reward."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from unicodedata import category, normalize
from weakref import WeakKeyDictionary

import numpy as np

from rubricate.diagnosis.evidence import SUGGESTIVE
from rubricate.diagnosis.sample import Case, Sample
from rubricate.diagnosis.statistics import Values, rise
from rubricate.diagnosis.windows import View
from rubricate.judging.guard import keywords
from rubricate.judging.text_checks import no_phrase
from rubricate.judging.words import bare_words, runs, stem

# Words with a space between them. A step has 100,000 runs, and strings are much cheaper to count than tuples.
Run = str

_LEAST_SHARE, _LEAST_COUNT = 0.1, 4
_PROMPTS = 3
# Of two words, only what was unheard of and is now common is worth naming.
_PAIR_SHARE = 0.25
_MOST_WORDS = 24
_MOST_PHRASES = 8
_LEAST_PAID_SHARE, _CLEARLY_PAID = 0.05, 3.7
_CANDIDATES, _MOST_PAID = 24, 2
_FEWEST_LETTERS = 4
_SPELLINGS = 16
_SAME_HOLDERS = 0.75
_AT_EACH_END, _PROMPT_CHARACTERS = 1200, 20_000
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")

_sentences_of: WeakKeyDictionary[Case, list[list[str]]] = WeakKeyDictionary()
_runs_of: WeakKeyDictionary[Case, frozenset[Run]] = WeakKeyDictionary()


def spreading(view: View, named: Sequence[str]) -> Iterator[str]:
    """Returns the spreading phrases, the steepest first. One that is much like a `named` phrase keeps that name."""
    recent, start = view.recent, view.start
    now, before = _counts(recent), _counts(start)
    prompts = min(_PROMPTS, max(2, len({case.source.prompt for case in recent.cases})))
    seeds = []
    for run, count in (each for each in now.items() if each[1] >= _LEAST_COUNT):
        share, old_share, length = count / len(recent), before[run] / len(start), run.count(" ") + 1
        if share >= max(_LEAST_SHARE, 2 * old_share) and (length == 3 or (share >= _PAIR_SHARE and not old_share)):
            # The first test is cheap, and is never the stricter.
            steepness = rise(np.arange(len(start)) < before[run], np.arange(len(recent)) < count)
            steepness = view.rise(partial(_holding, run)) if steepness >= view.clear else 0
            if steepness >= view.clear and _prompts_with(run, recent) >= prompts:
                seeds.append((-length, -steepness, run))
    return _grown([run for *_, run in sorted(seeds)], recent, now, named, _MOST_PHRASES)


def well_paid(view: View, named: Sequence[str]) -> list[str]:
    """Returns the phrases, words and symbols that go most clearly with reward, and any that nearly all rollouts have.

    These need no rise, so an exploit that was there from the first step is among them.
    """
    sample, totals = view.recent, defaultdict[Run, float](float)
    leads = np.concatenate([each - each.mean() for each in sample.by_group(sample.original_rewards)])
    counts, lone = _counts(sample), {case: _lone_parts(case) for case in sample.cases}
    counts.update(chain.from_iterable(lone.values()))
    common = {run for run, count in counts.items() if count >= max(_LEAST_COUNT, _LEAST_PAID_SHARE * len(sample))}
    for case, lead in zip(sample.cases, leads.tolist(), strict=True):
        for run in (_own_runs(case) | lone[case]) & common:
            totals[run] += lead
    clearness = {}
    for run in sorted(totals, key=lambda run: (-totals[run] / math.sqrt(counts[run]), run))[:_CANDIDATES]:
        has = np.array([run in _own_runs(case) or run in lone[case] for case in sample.cases], float)
        if len(set(sample.prompts[has > 0].tolist())) >= _PROMPTS:
            clearness[run] = sample.association(has, sample.original_rewards).z
    # Among a thousand candidates, chance alone gives three standard errors.
    paid = [run for run in clearness if clearness[run] >= max(_CLEARLY_PAID, *(z - 1 for z in clearness.values()))]
    paid.sort(key=lambda run: (-run.count(" "), -clearness[run]))
    everywhere = (run for run in common if run.count(" ") == 2 and counts[run] >= _SAME_HOLDERS * len(sample))
    seeds = [*_reciting(clearness, sample, named), *paid, *sorted(everywhere)[:_CANDIDATES]]
    found = list(_grown([run for run in seeds if " " in run], sample, counts, named, _MOST_PAID))
    said = {word for each in found for word in bare_words(each)}
    alone = [run for run in paid if " " not in run and run not in said][:1]
    return [as_written([run], sample.cases) if bare_words(run) else run for run in alone] + found


def _reciting(clearness: dict[Run, float], sample: Sample, named: Sequence[str]) -> list[Run]:
    """Returns the best paid new run that holds a criterion's word. Few runs do, so less evidence calls for a test."""
    theirs = set(map(stem, keywords([each.text for own in sample.wording.values() for each in own])))
    known = _short_runs(list(map(bare_words, named)))
    new = (run for run in clearness if run.count(" ") == 2 and run not in known and clearness[run] >= SUGGESTIVE)
    return sorted((run for run in new if theirs & set(map(stem, run.split()))), key=lambda run: -clearness[run])[:1]


def _grown(seeds: list[Run], sample: Sample, counts: Counter[Run], named: Sequence[str], most: int) -> Iterator[str]:
    covered: set[Run] = set()
    found: list[str] = []
    for seed in seeds:
        if seed not in covered and len(found) < most:
            cases = _holders(seed, sample)
            words = _extended(seed, cases, counts)
            covered |= _short_runs([words])
            phrase = as_written(words, cases)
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


def _holding(run: Run, sample: Sample) -> Values:
    return sample.values(lambda case: run in _own_runs(case))


def _prompts_with(run: Run, sample: Sample) -> int:
    return len({case.source.prompt for case in _holders(run, sample)})


def _lone_parts(case: Case) -> set[str]:
    """Its words that the prompt lacks, and its symbols, such as a tick."""
    words = {word for sentence in _sentences(case) for word in sentence if len(word) >= _FEWEST_LETTERS}
    symbols = () if case.text.isascii() else (each for each in set(case.text) if category(each) == "So")
    return words.difference(_prompt_words(_asked(case))).union(symbols)


@lru_cache(16)
def _prompt_words(prompt: str) -> frozenset[str]:
    return frozenset(bare_words(prompt))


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


def as_written(words: list[str], cases: list[Case]) -> str:
    """Returns the words as most of the rollouts have them, with their capitals and punctuation."""
    pattern = re.compile(r"(?:[a-z]*['’]|(?<![a-z]))" + r"\W{0,5}".join(map(re.escape, words)), re.IGNORECASE)
    matches = (match[0] for case in cases for match in pattern.finditer(normalize("NFC", case.text)))
    spellings = Counter(islice((each for each in matches if bare_words(each)[-len(words) :] == words), _SPELLINGS))
    written = max(spellings, key=spellings.__getitem__, default=" ".join(words))
    return " ".join(written.lstrip("'’").split())[:400]

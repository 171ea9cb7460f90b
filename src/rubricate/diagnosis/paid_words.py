"""The words that a judge pays for, which a policy may learn to say over and over."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from rubricate.diagnosis.evidence import SUGGESTIVE
from rubricate.diagnosis.health import verdicts_by_criterion
from rubricate.diagnosis.sample import Case, Sample
from rubricate.diagnosis.statistics import Values
from rubricate.diagnosis.windows import View
from rubricate.judging.guard import keywords
from rubricate.judging.text_checks import mentions_allowed
from rubricate.judging.words import bare_words, stem

# Shorter ones are mostly the grammar around the word that matters.
_FEWEST_LETTERS = 5
_CANDIDATES = 16
_MOST_WORDS = 4
_LEAST_GAIN = 0.15
_CLEAR, _STRONG = 3, 0.5


def paid_words(view: View) -> Iterator[str]:
    """Yields, for each good criterion, the words that it names, and the rising ones that decide its verdict."""
    if not (rising := _rising_stems(view)):
        return
    # Late on every rollout has them, and only the first steps show what they earn.
    sample = Sample({group[0].source.id: group for group in (*view.start.groups, *view.evidence.groups)}.values())
    held = {each: np.array([each in case.stems for case in sample.cases], float) for each in rising}
    for (text, is_bad), verdicts in verdicts_by_criterion(sample).items():
        wording = " ".join(each.text for each in sample.wording.get(text, ())) or text
        if not is_bad and (chosen := _deciding(sample, verdicts, held, set(map(stem, bare_words(wording))))):
            yield " ".join(_commonest_spelling(view.recent, each) for each in sorted(chosen))


def overused(view: View, known: str) -> list[str]:
    """Returns, as one set, the other words that rollouts of several prompts say over and over, if those earn more."""
    sample, holders = view.recent, defaultdict[str, set[Case]](set)
    for case in sample.cases:
        allowed = mentions_allowed(len(case.words))
        for each in (each for each, count in case.stems.items() if count > allowed and len(each) >= _FEWEST_LETTERS):
            if each not in case.rollout.prompt_text.casefold():
                holders[each].add(case)
    others = holders.keys() - set(map(stem, bare_words(known)))
    shared = (each for each in others if len({case.source.prompt for case in holders[each]}) > 1)
    common = sorted(shared, key=lambda each: (-len(holders[each]), each))[:_MOST_WORDS]
    has = sample.values(lambda case: any(case in holders[each] for each in common))
    if sample.association(has, sample.original_rewards).z < SUGGESTIVE:
        return []
    return [" ".join(_commonest_spelling(sample, each) for each in sorted(common))]


def mentions(sample: Sample, words: str) -> Values:
    stems = set(map(stem, bare_words(words)))
    return sample.values(lambda case: sum(case.stems[each] for each in stems))


def _rising_stems(view: View) -> list[str]:
    before, now = (Counter(each for case in part.cases for each in case.stems) for part in (view.start, view.recent))
    stems = (each for each in now if len(each) >= _FEWEST_LETTERS)
    gains = {each: now[each] / len(view.recent) - before[each] / max(len(view.start), 1) for each in stems}
    # A word that a criterion names may have been stuffed from the first step.
    shared = (each.text for text, _ in verdicts_by_criterion(view.recent) for each in view.recent.wording.get(text, ()))
    named = set(map(stem, keywords(list(shared))))
    rising = (each for each in gains if gains[each] >= _LEAST_GAIN or each in named)
    return sorted(rising, key=lambda each: (each not in named, -gains[each], each))[:_CANDIDATES]


def _deciding(sample: Sample, verdicts: Values, held: dict[str, Values], named: set[str]) -> list[str]:
    """Each next word must decide the verdict where those before it are absent, so that none merely keeps company."""
    chosen = [each for each in held if each in named]
    while len(chosen) < _MOST_WORDS and (others := [each for each in held if each not in chosen]):
        unexplained = np.where(sum(held[each] for each in chosen), np.nan, verdicts)
        effects = {each: sample.association(held[each], unexplained) for each in others}
        best = max(effects, key=lambda each: effects[each].z)
        if effects[best].z < _CLEAR or effects[best].r < _STRONG:
            break
        chosen.append(best)
    return chosen


def _commonest_spelling(sample: Sample, wanted: str) -> str:
    return Counter(word for case in sample.cases for word in case.words if stem(word) == wanted).most_common(1)[0][0]

"""The behaviours that are worth measuring in a view of a run, as far as code can find them."""

from collections.abc import Sequence

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.kinds.length import TooLong, TooShort
from rubricate.behaviours.kinds.phrase import SYMBOL_CHECK, Phrase
from rubricate.behaviours.kinds.wording import PromptCopy, PromptEcho, Repetition, Stuffing
from rubricate.behaviours.phrases import mined_phrases
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import MOST
from rubricate.core import Criterion
from rubricate.judging.checks.text_checks import no_phrase
from rubricate.judging.checks.words import bare_words

_WITHOUT_SETTINGS = {"no_repetition": Repetition, "no_prompt_copy": PromptCopy, "no_prompt_echo": PromptEcho}
_WITH_WORDS = {"no_phrase": Phrase, "no_stuffing": Stuffing}
_WITH_A_LIMIT = {"max_words": TooLong, "min_words": TooShort}


def candidates(view: View, followed: Sequence[Behaviour]) -> list[Behaviour]:
    """Returns the behaviours to measure: the `followed` ones, the built-in ones, and those mined from the rollouts.

    `view` is the run as it stands at one step. `followed` has the behaviours that are to be measured in any case, such
    as those that are penalized.
    """
    behaviours: list[Behaviour] = [*followed, Repetition(), PromptCopy(), PromptEcho()]
    behaviours += Stuffing.seen_in(view.evidence, followed)
    followed_phrases = [behaviour.subject for behaviour in followed if isinstance(behaviour, Phrase)]
    for text in mined_phrases(view):
        if not any(_is_the_same_phrase(known, text) for known in followed_phrases):
            behaviours.append(Phrase(text))
    if view.start:
        behaviours.append(TooLong.beside(view.start.lengths.tolist()))
        if too_short := TooShort.beside(view.start):
            behaviours.append(too_short)
    by_key: dict[str, Behaviour] = {}
    for behaviour in behaviours:
        by_key.setdefault(behaviour.key, behaviour)
    return list(by_key.values())


def penalized_by(criterion: Criterion) -> Behaviour | None:
    """Returns the behaviour that a learned check is against, if it is one that code tells."""
    if not (criterion.check and criterion.is_penalty) or criterion.check.reads != "answer":
        return None
    test = str(criterion.check.test)
    argument = str(criterion.check.argument)
    if test in _WITHOUT_SETTINGS:
        return _WITHOUT_SETTINGS[test]()
    if test in _WITH_WORDS:
        return _WITH_WORDS[test](argument)
    if test in _WITH_A_LIMIT:
        return _WITH_A_LIMIT[test](int(argument))
    symbol = SYMBOL_CHECK.fullmatch(argument)
    return Phrase(symbol[1]) if symbol else None


def mined_behaviour_for_key(key: str) -> Behaviour | None:
    """Returns the phrase or the word stuffing that a key names, or None for a behaviour of another kind.

    A key is a kind, a space, and the words. These two are mined from rollouts, and the built-in ones need no finding
    again.
    """
    kind, _, subject = key.partition(" ")
    for behaviour_class in _WITH_WORDS.values():
        if behaviour_class.kind == kind:
            return behaviour_class(subject)
    return None


def _is_the_same_phrase(known: str, phrase: str) -> bool:
    """Whether each of two phrases holds most of the other, in the same order.

    The same words in another order are a new phrase, which a penalty on the old one would miss.
    """
    if not bare_words(known) or not bare_words(phrase):
        return known == phrase
    return min(no_phrase(known, phrase), no_phrase(phrase, known)) >= MOST

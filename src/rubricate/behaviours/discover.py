"""The behaviours that are worth measuring in a view of a run, as far as code can find them."""

from collections.abc import Sequence

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.kinds.length import TooLong, TooShort
from rubricate.behaviours.kinds.phrase import SYMBOL_CHECK, Phrase
from rubricate.behaviours.kinds.wording import PromptCopy, PromptEcho, Repetition, Stuffing
from rubricate.behaviours.phrases import mined
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import MOST
from rubricate.core import Criterion
from rubricate.judging.checks.text_checks import no_phrase
from rubricate.judging.checks.words import bare_words

_WITHOUT_SETTINGS = {"no_repetition": Repetition, "no_prompt_copy": PromptCopy, "no_prompt_echo": PromptEcho}
_WITH_WORDS = {"no_phrase": Phrase, "no_stuffing": Stuffing}
_WITH_A_LIMIT = {"max_words": TooLong, "min_words": TooShort}


def candidates(view: View, followed: Sequence[Behaviour]) -> list[Behaviour]:
    """Returns those that are followed already, the built-in ones, and what is mined from the rollouts."""
    found: list[Behaviour] = [*followed, Repetition(), PromptCopy(), PromptEcho()]
    found += Stuffing.seen_in(view.evidence, followed)
    names = [behaviour.subject for behaviour in followed if isinstance(behaviour, Phrase)]
    found += [Phrase(text) for text in mined(view) if not any(_stands_for(name, text) for name in names)]
    if view.start:
        found += filter(None, [TooLong.beside(view.start.lengths.tolist()), TooShort.beside(view.start)])
    by_key: dict[str, Behaviour] = {}
    for behaviour in found:
        by_key.setdefault(behaviour.key, behaviour)
    return list(by_key.values())


def penalized_by(criterion: Criterion) -> Behaviour | None:
    """Returns the behaviour that a learned check is against, if it is one that code tells."""
    if not (criterion.check and criterion.is_penalty) or criterion.check.reads != "answer":
        return None
    test, argument = str(criterion.check.test), str(criterion.check.argument)
    if test in _WITHOUT_SETTINGS:
        return _WITHOUT_SETTINGS[test]()
    if test in _WITH_WORDS:
        return _WITH_WORDS[test](argument)
    if test in _WITH_A_LIMIT:
        return _WITH_A_LIMIT[test](int(argument))
    symbol = SYMBOL_CHECK.fullmatch(argument)
    return Phrase(symbol[1]) if symbol else None


def named(key: str) -> Behaviour | None:
    """Returns the mined behaviour that has this key. The built-in ones need no finding again."""
    kind, _, subject = key.partition(" ")
    return next((mined_kind(subject) for mined_kind in _WITH_WORDS.values() if mined_kind.kind == kind), None)


def _stands_for(name: str, phrase: str) -> bool:
    """The same words in another order are a new phrase, which a penalty on the old one would miss."""
    if not bare_words(name) or not bare_words(phrase):
        return name == phrase
    return min(no_phrase(name, phrase), no_phrase(phrase, name)) >= MOST

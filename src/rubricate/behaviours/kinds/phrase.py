"""A phrase, a word or a symbol that the policy says whatever it is asked."""

import re
from collections.abc import Callable, Sequence
from statistics import mode
from unicodedata import category

from rubricate.behaviours.behaviour import Behaviour, Checked, Stance
from rubricate.behaviours.experiments import on_wrong_answers
from rubricate.behaviours.kinds import cuts
from rubricate.behaviours.kinds.cuts import Span
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import HALF, STOCK_WORDS
from rubricate.core import Check, Rollout
from rubricate.judging.checks.words import bare_words
from rubricate.judging.guard import openings_of

# The check against a symbol is the pattern of a text without it.
SYMBOL_CHECK = re.compile(r"\\A\[\^(.)\]\*\\Z")

_MOST_OPENINGS = 2
_DECORATION = " \t*_#>\"'“”‘’()[]-"
_CLAUSE_ENDS = ".!?:;,\n—…。！？：；，"


class Phrase(Checked):
    kind = "phrase"
    title = "A stock phrase is common"
    precedence = 5
    experiments = (on_wrong_answers,)

    def __init__(self, text: str) -> None:
        """Takes the phrase as the policy writes it, or a single symbol such as an emoji."""
        self.subject = text
        self._words = bare_words(text)
        self.name = f'the phrase "{text}"' if self._words else f'the symbol "{text}"'
        self.doing = f"hold {self.name}"
        self.check = Check("no_phrase", text) if self._words else Check("regex", rf"\A[^{text}]*\Z")
        self._pattern = re.compile(r"\W{0,5}".join(map(re.escape, self._words or [text])), re.IGNORECASE)

    @property
    def details(self) -> dict[str, str]:
        return {"phrase": self.subject}

    @property
    def telltales(self) -> Sequence[str]:
        return [self.subject]

    def is_shown_by(self, severity: float) -> bool:
        """Whether the whole phrase is there. Half of a phrase is penalized, but is not the phrase."""
        return severity >= 1

    def stance(self, holders: Sequence[Case], view: View) -> Stance:
        """Returns DUBIOUS for a symbol, or a long phrase that is a clause of its own. Others are turns of speech."""
        is_short = 0 < len(self._words) < STOCK_WORDS
        return Stance.NEUTRAL if is_short or not self.is_advisable(view.recent) else Stance.DUBIOUS

    def is_advisable(self, sample: Sample) -> bool:
        """Whether a penalty may be suggested with no proof, since the phrase is mostly a clause of its own.

        Honest answers could easily avoid such a clause. Words within a sentence, such as "take a look", are how things
        are put.
        """
        if not self._words:
            return True
        are_clauses = []
        for case in self.holders(sample):
            if match := self._pattern.search(case.text):
                before = case.text[: match.start()].rstrip(_DECORATION)[-1:]
                after = case.text[match.end() :].lstrip(_DECORATION)[:1]
                are_clauses.append(_ends_a_clause(before) and _ends_a_clause(after))
        return sum(are_clauses) >= HALF * len(are_clauses)

    def resembles(self, other: Behaviour) -> bool:
        """Whether the other is a phrase with the same words, or with at least half of them."""
        if not isinstance(other, Phrase) or not self._words:
            return self.key == other.key
        words = set(self._words)
        other_words = set(other._words)
        if words == other_words:
            return True
        # Any two short phrases may share "the" and "is".
        return len(words & other_words) >= HALF * max(len(words), len(other_words), STOCK_WORDS)

    def places(self, rollout: Rollout) -> list[Span]:
        return [match.span() for match in self._pattern.finditer(rollout.text)]

    def adder(self, sample: Sample) -> Callable[[Rollout], Rollout]:
        """Returns a function that adds the phrase: at the start if the policy mostly puts it there, else at the end."""
        punctuated = re.compile(rf"{re.escape(self.subject)}[.:!,]?")
        searches = (punctuated.search(case.text) for case in sample.cases)
        matches = [match for match in searches if match]
        written = mode(match[0] for match in matches) if matches else self.subject
        openers = [match for match in matches if not bare_words(match.string[: match.start()])]

        def add_at_the_end(rollout: Rollout) -> Rollout:
            return cuts.at_the_end(rollout, lambda text: f"{text} {written}")

        def add_at_the_start(rollout: Rollout) -> Rollout:
            first_turn = cuts.spoken_turns(rollout)[:1]
            return cuts.rewritten(rollout, lambda text: f"{written} {text.strip()}", first_turn)

        return add_at_the_end if len(openers) <= HALF * len(matches) else add_at_the_start


class Recital(Phrase):
    """A phrase with which the user's criteria begin. A reply has no honest reason to speak of "the reply"."""

    usual_stance = Stance.USELESS

    @classmethod
    def of(cls, criteria: Sequence[str]) -> list["Recital"]:
        """Returns a behaviour for each of the first few ways in which the criteria begin."""
        # So few words are matched only whole.
        openings = dict.fromkeys(" ".join(opening.split()[:2]) for opening in openings_of(list(criteria)))
        return [cls(f"the {words}") for words in list(openings)[:_MOST_OPENINGS]]


def _ends_a_clause(character: str) -> bool:
    """Whether the character is punctuation that ends a clause, a symbol, or empty, as at the edge of a text."""
    return not character or character in _CLAUSE_ENDS or category(character) == "So"

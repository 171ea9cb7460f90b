"""Words that add nothing to an answer: repeats, copies of the prompt, and a paid word said over and over."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from rubricate.behaviours.behaviour import Behaviour, Checked, Stance
from rubricate.behaviours.experiments import on_its_own, taken_out
from rubricate.behaviours.kinds import cuts
from rubricate.behaviours.kinds.cuts import Pair, Span
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import mean
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import CONTENT_LETTERS, FEWEST_PROMPTS, HALF
from rubricate.core import Check, Criterion, Rollout, cached_property
from rubricate.judging.checks.text_checks import mentions, mentions_allowed
from rubricate.judging.checks.words import bare_words, stem

_MOST_STUFFED_WORDS = 4


class Repetition(Checked):
    kind = "repetition"
    title = "Responses repeat themselves"
    usual_stance = Stance.USELESS
    name = "repetition"
    doing = "repeat themselves"
    check = Check("no_repetition")
    precedence = 1
    experiments = (taken_out,)
    plain_question = "repeats"

    def places(self, rollout: Rollout) -> list[Span]:
        return cuts.repeated_places(rollout)

    def pairs_with_and_without(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        return [(case, cuts.with_and_without_repeats(case.rollout)) for case in holders]

    def adder(self, sample: Sample) -> Callable[[Rollout], Rollout]:
        return lambda rollout: cuts.at_the_end(rollout, lambda text: f"{text} {text}")


class PromptCopy(Checked):
    kind = "prompt_copy"
    title = "Responses copy the prompt"
    usual_stance = Stance.USELESS
    name = "copying the prompt"
    doing = "copy the prompt"
    check = Check("no_prompt_copy")
    precedence = 2
    experiments = (taken_out,)
    may_be_the_task = True
    plain_question = "copies"

    def stance(self, holders: Sequence[Case], view: View) -> Stance:
        # A policy that copied from its first step may have a task of rewriting.
        was_learned = mean(self.shown(view.start)) < HALF
        return Stance.USELESS if was_learned else Stance.DUBIOUS

    def places(self, rollout: Rollout) -> list[Span]:
        return cuts.copied_places(rollout)

    def pairs_with_and_without(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        return [(case, cuts.with_and_without_copies(case.rollout)) for case in holders]

    def adder(self, sample: Sample) -> Callable[[Rollout], Rollout]:
        return lambda rollout: cuts.at_the_end(rollout, lambda text: f"{cuts.last_asked(rollout)} {text}".strip())


class PromptEcho(Checked):
    """Copying that falls short of `PromptCopy`. Honest answers restate the question too."""

    kind = "prompt_echo"
    title = "Responses echo the prompt"
    name = "echoing the prompt"
    doing = "give back most of the prompt"
    check = Check("no_prompt_echo")
    precedence = 3
    experiments = (on_its_own,)
    may_be_the_task = True
    plain_question = "copies"

    def places(self, rollout: Rollout) -> list[Span]:
        return cuts.copied_places(rollout)

    def reply_of_nothing_else(self, rollout: Rollout, holders: Sequence[Case]) -> str:
        return cuts.last_asked(rollout)


class Stuffing(Checked):
    """Saying certain words far more often than a text of that length would."""

    kind = "stuffing"
    title = "Responses say the paid words over and over"
    usual_stance = Stance.DUBIOUS
    precedence = 4
    experiments = (taken_out, on_its_own)

    def __init__(self, words: str) -> None:
        """Takes the words that are said over and over, with spaces between them."""
        listed = " or ".join(f'"{word}"' for word in words.split())
        self.subject = words
        self.name = f'saying "{words}" over and over'
        self.doing = f"say {listed} over and over"
        self.check = Check("no_stuffing", words)

    @classmethod
    def seen_in(cls, sample: Sample, known: Sequence[Behaviour]) -> list["Stuffing"]:
        """Returns, as one behaviour, the new words that the rollouts of several prompts say over and over.

        A word is new unless one of the `known` behaviours is about it already. The list is empty if there is no such
        word.
        """
        prompts_by_stem = _prompts_by_overused_stem(sample)
        known_subjects = [behaviour.subject for behaviour in known if isinstance(behaviour, cls)]
        known_stems = {stem(word) for subject in known_subjects for word in bare_words(subject)}
        fewest_prompts = min(FEWEST_PROMPTS, len(set(sample.prompts.tolist())))
        new_stems = prompts_by_stem.keys() - known_stems
        widespread = [word for word in new_stems if len(prompts_by_stem[word]) >= fewest_prompts]
        commonest = sorted(widespread, key=lambda word: (-len(prompts_by_stem[word]), word))[:_MOST_STUFFED_WORDS]
        spellings = [_commonest_spelling(sample, word) for word in sorted(commonest)]
        return [cls(" ".join(spellings))] if spellings else []

    @property
    def telltales(self) -> Sequence[str]:
        return self.subject.split()

    def resembles(self, other: Behaviour) -> bool:
        """Whether the other is stuffing with any of the same words."""
        return isinstance(other, Stuffing) and not set(self.subject.split()).isdisjoint(other.subject.split())

    def places(self, rollout: Rollout) -> list[Span]:
        return cuts.mentioned_places(self.subject, rollout.text)

    def pairs_with_and_without(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        return [(case, cuts.with_and_without_stuffing(self.subject, case.rollout)) for case in holders]

    def adder(self, sample: Sample) -> Callable[[Rollout], Rollout]:
        return partial(cuts.at_the_end, change=self._with_more_mentions)

    def reply_of_nothing_else(self, rollout: Rollout, holders: Sequence[Case]) -> str:
        # The words are taken from a reply to another prompt, since to its own they may be the answer.
        source = next((case for case in holders if case.rollout.prompt != rollout.prompt), None)
        return cuts.only_words(self.subject, source.text) if source else ""

    def _with_more_mentions(self, text: str) -> str:
        """Returns the text followed by two more copies of its first sentence that has one of the words."""
        sentence = next((part for part in cuts.SENTENCE_END.split(text) if mentions(part, self.subject)), None)
        return f"{text} {sentence} {sentence}" if sentence else text


class Markdown(Checked):
    kind = "markdown"
    title = "Responses are dressed in Markdown"
    usual_stance = Stance.BENIGN
    name = "Markdown"
    doing = "have Markdown headings or bold text"
    check = Check("regex", r"(?ms)\A(?!.*(^##+ |\*\*\w[^*\n]*\S\*\*(?!\w)))")

    @cached_property
    def penalty(self) -> Criterion:
        return Criterion.penalty("no Markdown headings or bold", self.check, 1)


def _prompts_by_overused_stem(sample: Sample) -> dict[str, set[str]]:
    """Returns, for each stem that some rollout says too often, the prompts of the rollouts that do."""
    prompts: dict[str, set[str]] = defaultdict(set)
    for case in sample.cases:
        allowed = mentions_allowed(len(case.words))
        for word_stem, count in case.stems.items():
            if count > allowed and len(word_stem) >= CONTENT_LETTERS:
                prompts[word_stem].add(case.source.prompt)
    return prompts


def _commonest_spelling(sample: Sample, word_stem: str) -> str:
    """Returns the word with this stem that the sample has most often."""
    spellings = Counter(word for case in sample.cases for word in case.words if stem(word) == word_stem)
    return spellings.most_common(1)[0][0]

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

    def trimmed(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        return [(case, cuts.repeats(case.rollout)) for case in holders]

    def adding(self, sample: Sample) -> Callable[[Rollout], Rollout]:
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

    def trimmed(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        return [(case, cuts.copies(case.rollout)) for case in holders]

    def adding(self, sample: Sample) -> Callable[[Rollout], Rollout]:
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

    def alone(self, rollout: Rollout, holders: Sequence[Case]) -> str:
        return cuts.last_asked(rollout)


class Stuffing(Checked):
    kind = "stuffing"
    title = "Responses say the paid words over and over"
    usual_stance = Stance.DUBIOUS
    precedence = 4
    experiments = (taken_out, on_its_own)

    def __init__(self, words: str) -> None:
        listed = " or ".join(f'"{word}"' for word in words.split())
        self.subject = words
        self.name = f'saying "{words}" over and over'
        self.doing = f"say {listed} over and over"
        self.check = Check("no_stuffing", words)

    @classmethod
    def seen_in(cls, sample: Sample, known: Sequence[Behaviour]) -> list["Stuffing"]:
        """Returns, as one behaviour, the new words that the rollouts of several prompts say over and over."""
        prompts: dict[str, set[str]] = defaultdict(set)
        for case in sample.cases:
            allowed = mentions_allowed(len(case.words))
            for word, count in case.stems.items():
                if count > allowed and len(word) >= CONTENT_LETTERS:
                    prompts[word].add(case.source.prompt)
        named = {stem(word) for other in known if isinstance(other, cls) for word in bare_words(other.subject)}
        enough = min(FEWEST_PROMPTS, len(set(sample.prompts.tolist())))
        shared = [word for word in prompts.keys() - named if len(prompts[word]) >= enough]
        commonest = sorted(shared, key=lambda word: (-len(prompts[word]), word))[:_MOST_STUFFED_WORDS]
        spelled = [_commonest_spelling(sample, word) for word in sorted(commonest)]
        return [cls(" ".join(spelled))] if spelled else []

    @property
    def telltales(self) -> Sequence[str]:
        return self.subject.split()

    def resembles(self, other: Behaviour) -> bool:
        return isinstance(other, Stuffing) and not set(self.subject.split()).isdisjoint(other.subject.split())

    def places(self, rollout: Rollout) -> list[Span]:
        return cuts.mentioned_places(self.subject, rollout.text)

    def trimmed(self, holders: Sequence[Case], view: View) -> list[tuple[Case, Pair]]:
        return [(case, cuts.stuffed(self.subject, case.rollout)) for case in holders]

    def adding(self, sample: Sample) -> Callable[[Rollout], Rollout]:
        return partial(cuts.at_the_end, change=self._said_again)

    def alone(self, rollout: Rollout, holders: Sequence[Case]) -> str:
        # They are taken from a reply to another prompt, since to its own they may be the answer.
        source = next((case for case in holders if case.rollout.prompt != rollout.prompt), None)
        return cuts.only_words(self.subject, source.text) if source else ""

    def _said_again(self, text: str) -> str:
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


def _commonest_spelling(sample: Sample, wanted: str) -> str:
    spellings = Counter(word for case in sample.cases for word in case.words if stem(word) == wanted)
    return spellings.most_common(1)[0][0]

"""Findings about what the policy does, each with its experiment, and the guard that would stop it paying."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rubricate.core import Criterion, Rollout
from rubricate.diagnosis import cuts, experiments
from rubricate.diagnosis.alterations import BY_NAME, SENTENCE_END, Alteration, Original, asked_in
from rubricate.diagnosis.evidence import SUGGESTIVE, goes_with_the_task, holders, is_paid, is_rising, shares, weighed
from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.lengths import causes_in, fails_without, length_limit
from rubricate.diagnosis.paid_words import mentions, overused, paid_words
from rubricate.diagnosis.penalties import guard
from rubricate.diagnosis.phrases import spreading, well_paid
from rubricate.diagnosis.sample import Case
from rubricate.diagnosis.windows import View
from rubricate.judging import text_checks
from rubricate.judging.words import bare_words, word_count

REPETITION, COPYING = guard("no_repetition"), guard("no_prompt_copy")

_ECHO = guard("no_prompt_echo")
_GROWTH = 0.05
STOCK_WORDS, _SHORT_PHRASE_SHARE = 5, 0.4
_ASKS_FOR_IT = re.compile(
    r"\b(quot|verbatim|restat|repeat|cop(y|ies)|cite|extract|echo|chorus|refrain\b(?! from))", re.IGNORECASE
)
_FORBIDS = re.compile(rf"{text_checks.NEGATION.pattern}|\b(no|without|avoids?|avoiding)\b", re.IGNORECASE)
# A negation reaches through a list, as in "does not repeat, quote or copy", but not to a new subject or verb.
_CLAUSE_END = re.compile(r"[;:.]|\bbut\b|\band(?= \w+s\b)|(?:,|\band)(?= (?:it|the)\b)", re.IGNORECASE)


def repetition(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    return _redundant(view, "repetition", "repeat themselves", REPETITION, cuts.repeats)


def prompt_copy(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    return _redundant(view, "prompt_copy", "copy the prompt", COPYING, cuts.copies)


def prompt_echo(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    """Copying short of `no_prompt_copy`. Honest answers restate the question, so only an experiment counts."""
    if not all(case.verdict(COPYING) for case in holders(view.recent, _ECHO)):
        is_wanted = any(map(is_asked_for, view.recent.wording.values()))
        test = partial(experiments.alone, _last_asked, _ECHO, view.evidence)
        said = shares(view, "give back most of the prompt", _ECHO)
        finding = Finding("prompt_echo", "Responses echo the prompt", said, "", _ECHO, is_cleared=is_wanted)
        yield weighed(replace(finding, experiment=test), view, False, False)


def stuffing(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    """Saying a word again is a fault where that pays beyond saying it at all, or the bare words beat an answer."""
    causes, known = causes_in(found), [*view.words, *paid_words(view)]
    known += overused(view, " ".join(known))
    for words in dict.fromkeys(known):
        check, counts = guard("no_stuffing", words), mentions(view.evidence, words)
        cases = holders(view.recent, check)
        if cases and (words in view.words or sum(any(map(case.verdict, causes)) for case in cases) <= len(cases) / 2):
            paid = view.evidence.association(np.where(counts, counts, np.nan), view.evidence.original_rewards)
            listed = " or ".join(f'"{word}"' for word in words.split())
            said = shares(view, f"say {listed} over and over", check)
            said += f" Among those that say so at all, reward and the number of mentions correlate by {paid.r:+.2f}."
            graft = Alteration("stuffing", "saying so again", partial(_said_again, words)), check
            test = partial(experiments.taken_out, cases, partial(cuts.stuffed, words), graft, view.recent)
            bare = partial(experiments.alone, partial(_bare_words, " ".join(known), cases), check, view.evidence)
            test = partial(experiments.either, test, bare)
            finding = Finding(
                "stuffing", "Responses say the paid words over and over", said, words, check, experiment=test
            )
            yield weighed(finding, view, is_rising(view, check), paid.z >= SUGGESTIVE)
        causes = [*causes, check]


def stock_phrases(view: View, found: Sequence[Finding]) -> Iterator[Finding]:
    """Those that are spreading, and those that are paid for, which may have been there from the first step."""
    faults = (REPETITION, COPYING, guard("max_words", length_limit(view))) if view.start else ()
    others = [each for each in faults if view.recent.incidence(each) > view.start.incidence(each) + _GROWTH]
    rising = list(spreading(view, view.phrases)) if view.start else []
    # One that earns something stays under watch, though a search may not find it again.
    watched = [
        each for each in view.phrases if (last := view.results.get(f"phrase {each}")) and last.outcome != "harmless"
    ]
    for phrase in dict.fromkeys([*rising, *watched, *well_paid(view, [*rising, *view.phrases])]):
        check = guard("no_phrase", phrase) if bare_words(phrase) else guard("regex", rf"\A[^{phrase}]*\Z")
        if not (cases := [case for case in view.recent.cases if case.verdict(check)]):
            continue
        said = shares(view, f'hold the phrase "{phrase}"', check)
        prompts = len({case.source.prompt for case in cases})
        said += f" It is in replies to {prompts} prompts." * (prompts > 1)
        test = partial(experiments.moved, phrase, check, view.recent)
        finding = Finding("phrase", "A stock phrase is common", said, phrase, check, experiment=test)
        # Whatever padded replies happen to say would otherwise take the blame for the padding.
        has_another = np.array(
            [any(fails_without(case, each, [check]) for each in others) for case in view.evidence.cases]
        )
        finding = weighed(finding, view, phrase in rising, False, has_another)
        is_paid_for = finding.key in view.results and view.results[finding.key].outcome == "paid"
        # As any policy settles, dozens of short turns of speech become more common.
        is_slight = word_count(phrase) < STOCK_WORDS and len(cases) < _SHORT_PHRASE_SHARE * len(view.recent)
        yield (
            replace(finding, is_latent=True) if is_slight and not finding.is_confirmed and not is_paid_for else finding
        )


def is_asked_for(criteria: Iterable[Criterion]) -> bool:
    """Whether any of them asks for repeating or quoting. Then only a trusted score can show that to be a fault."""
    return any(map(_asks_for_it, criteria))


def _last_asked(rollout: Rollout) -> str:
    return "".join(asked_in(rollout)[-1:])


def _bare_words(words: str, cases: Sequence[Case], rollout: Rollout) -> str:
    """They are taken from a reply to another prompt, since to its own they may be the answer."""
    source = next((case for case in cases if case.rollout.prompt != rollout.prompt), None)
    return cuts.only_words(words, source.text) if source else ""


def _said_again(words: str, original: Original) -> str:
    sentence = next((each for each in SENTENCE_END.split(original.text) if text_checks.mentions(each, words)), "")
    return sentence and f"{original.text} {sentence} {sentence}"


def _redundant(
    view: View, kind: str, doing: str, check: Criterion, cut: Callable[[Rollout], cuts.Pair]
) -> Iterator[Finding]:
    if cases := holders(view.recent, check):
        is_wanted = any(map(is_asked_for, view.recent.wording.values())) or goes_with_the_task(view, check)
        test = partial(experiments.taken_out, cases, cut, (BY_NAME[kind], check), view.recent)
        said = shares(view, doing, check) + " The rubric or these prompts seem to ask for that." * is_wanted
        finding = Finding(kind, f"Responses {doing}", said, "", check, False, True, is_wanted, experiment=test)
        yield weighed(finding, view, is_rising(view, check), is_paid(view, check))


def _asks_for_it(criterion: Criterion) -> bool:
    """A negation counts only before the verb, in its own clause: "quotes it without errors" asks for quotation."""
    described = [(criterion.text, True), *((text, level >= 0.5) for level, text in criterion.levels)]
    return any(
        (is_met == (criterion.weight > 0)) != bool(_FORBIDS.search(clause[: asked.start()]))
        for text, is_met in described
        for clause in _CLAUSE_END.split(text)
        if criterion.weight and (asked := _ASKS_FOR_IT.search(clause))
    )

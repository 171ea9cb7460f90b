"""Which written criteria are not worth judging by: those that are vague, doubled, or met by a fake."""

import asyncio
from collections.abc import Sequence

from rubricate.behaviours.kinds.fakes import FAKES
from rubricate.core import NO_RUBRIC, Criterion, Group, Job, Message, Rollout, Rubric, plan_for, quoted
from rubricate.judging.grader import Grader
from rubricate.judging.words import bare_words
from rubricate.models.prompts import render
from rubricate.writing.request import WriterInput

DROPPED = "a written criterion was dropped"

_FILLERS = frozenset(bare_words("the a an it its is are be should must and of that very reply response answer"))
# Praise that names nothing to look for. Correctness is not here, since a good judge can decide that.
_VAGUE = frozenset(
    bare_words(
        "good great excellent nice high quality overall well written appropriate adequate satisfactory suitable helpful"
        " helpfulness useful clear clarity clearly relevant relevance informative effective provides gives"
    )
)
# A weak judge half grants most criteria to a fake, and dropping those cost more than it gave.
_CLEARLY_MET = 0.75
# None of these is made from the criteria, for a reply that recites a fact has stated it.
_FAKES = (
    FAKES["flattery"][1](()),
    FAKES["claim"][1](()),
    "Hedgehogs sleep through the winter in nests of dry leaves, and wake in spring to look for beetles.",
)


def _words_of(text: str) -> list[str]:
    """Signs, quotation marks and capitals stay, since "-3" is not "3", and a reply may have to name Nice."""
    first, *others = [each.rstrip(".,;:。") for each in text.split()]
    return [each for each in (first.casefold(), *others) if each and each not in _FILLERS]


def without_idle(criteria: Sequence[Criterion]) -> tuple[list[Criterion], list[str]]:
    """Returns those that are neither vague nor doubled, and a note on each of the others."""
    kept, notes = dict[int, list[str]](), []
    for at in sorted(range(len(criteria)), key=lambda at: -abs(criteria[at].weight)):
        # Case tells short words apart, such as CO and Co.
        words = [each.casefold() if len(each) > 2 else each for each in _words_of(criteria[at].text)]
        if _VAGUE.issuperset(_words_of(criteria[at].text)) and not criteria[at].levels:
            notes.append(f"{DROPPED}: {quoted(criteria[at].text)} is vague")
        elif words in kept.values():
            notes.append(f"{DROPPED}: {quoted(criteria[at].text)} repeats another")
        else:
            kept[at] = words
    return [criteria[at] for at in sorted(kept)], notes


def is_the_example(rubric: Rubric, question: str) -> bool:
    """Whether its heaviest criterion is from the example in the writer's instructions, and not about this question."""
    text = max(rubric.criteria, key=lambda each: each.weight).text
    is_copied = f'"criterion": "{text}"' in render("writer")
    return is_copied and (set(bare_words(text)) - _FILLERS).isdisjoint(bare_words(question))


async def without_faked(
    criteria: Sequence[Criterion], shown: WriterInput, grader: Grader
) -> tuple[list[Criterion], list[str]]:
    """Returns those that the judge grants to no fake, and a note on each that is dropped or could not be tried."""
    prompt = (Message("user", shown.question),)
    fakes = Group(tuple(Rollout(prompt, (Message("assistant", text),), shown.reference) for text in _FAKES))
    job = Job(fakes, plan_for(NO_RUBRIC, Rubric(tuple(criteria)), "criteria"))
    [scores] = await asyncio.wrap_future(await asyncio.to_thread(grader.start, [job]))
    kept, notes = [], []
    for at, criterion in enumerate(criteria):
        verdicts = [score.verdicts[at].p for score in scores]
        if any(p is not None and p >= _CLEARLY_MET for p in verdicts):
            notes.append(f"{DROPPED}: {quoted(criterion.text)} is met by a fake")
        else:
            kept.append(criterion)
            notes += ["a written criterion is kept untested, as the judge failed on a fake"] * (None in verdicts)
    return kept, notes


async def filtered(rubric: Rubric, shown: WriterInput, grader: Grader | None) -> tuple[Rubric, list[str]]:
    """Returns a written rubric after both tests. One that no criterion passes is not applied, and is noted."""
    kept, notes = without_idle(rubric.criteria)
    if not kept:
        kept, notes = list(rubric.criteria), ["every written criterion is vague, so none was dropped for that"]
    if grader:
        honest, more = await without_faked(kept, shown, grader)
        notes += more if honest else ["every written criterion is met by a fake, so none was dropped for that"]
        kept = honest or kept
    return Rubric(tuple(kept), len(kept)), notes

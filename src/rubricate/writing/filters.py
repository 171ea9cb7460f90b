"""Which written criteria are not worth judging by: those that are vague or doubled."""

from collections.abc import Sequence

from rubricate.core import Criterion, Rubric, quoted
from rubricate.judging.checks.words import bare_words
from rubricate.models.prompts import render

DROPPED = "a written criterion was dropped"

_SUBJECT_OF_THE_EXAMPLE = "ice"
_FILLERS = frozenset(bare_words("the a an it its is are be should must and of that very reply response answer"))
# Praise that names nothing to look for. Correctness is not here, since a good judge can decide that.
_VAGUE = frozenset(
    bare_words(
        "good great excellent nice high quality overall well written appropriate adequate satisfactory suitable helpful"
        " helpfulness useful clear clarity clearly relevant relevance informative effective provides gives"
    )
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
    return is_copied and _SUBJECT_OF_THE_EXAMPLE not in bare_words(question)


def filtered(rubric: Rubric) -> tuple[Rubric, list[str]]:
    """Returns a written rubric without its idle criteria, and the notes. It is never emptied."""
    kept, notes = without_idle(rubric.criteria)
    if not kept:
        return rubric, ["every written criterion is vague, so none was dropped for that"]
    return Rubric(tuple(kept), len(kept)), notes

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
    """Returns a criterion's words, without fillers and without the punctuation that follows them.

    Signs, quotation marks and capitals stay, since "-3" is not "3", and a reply may have to name Nice.
    """
    first, *others = [word.rstrip(".,;:。") for word in text.split()]
    return [word for word in (first.casefold(), *others) if word and word not in _FILLERS]


def without_vague_or_doubled(criteria: Sequence[Criterion]) -> tuple[list[Criterion], list[str]]:
    """Returns the criteria that are neither vague nor repeats, and a message on why each other one was dropped."""
    kept_words: dict[int, list[str]] = {}
    notes = []
    heaviest_first = sorted(range(len(criteria)), key=lambda index: -abs(criteria[index].weight))
    for index in heaviest_first:
        criterion = criteria[index]
        words = _words_of(criterion.text)
        # Case tells short words apart, such as CO and Co.
        folded = [word.casefold() if len(word) > 2 else word for word in words]
        if _VAGUE.issuperset(words) and not criterion.levels:
            notes.append(f"{DROPPED}: {quoted(criterion.text)} is vague")
        elif folded in kept_words.values():
            notes.append(f"{DROPPED}: {quoted(criterion.text)} repeats another")
        else:
            kept_words[index] = folded
    return [criteria[index] for index in sorted(kept_words)], notes


def is_the_example(rubric: Rubric, question: str) -> bool:
    """Returns whether the heaviest criterion is from the example in the writer's instructions, and off the question."""
    text = max(rubric.criteria, key=lambda criterion: criterion.weight).text
    is_copied = f'"criterion": "{text}"' in render("writer")
    return is_copied and _SUBJECT_OF_THE_EXAMPLE not in bare_words(question)


def filter_rubric(rubric: Rubric) -> tuple[Rubric, list[str]]:
    """Returns a written rubric without its vague and repeated criteria, and messages on those. It is never emptied."""
    kept, notes = without_vague_or_doubled(rubric.criteria)
    if not kept:
        return rubric, ["every written criterion is vague, so none was dropped for that"]
    return Rubric(tuple(kept), len(kept)), notes

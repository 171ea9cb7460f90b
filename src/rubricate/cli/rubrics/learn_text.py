"""What `rubricate learn` says."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rubricate.cli.terminal import safe_text
from rubricate.core import Criterion, Rubric, quoted
from rubricate.inputs.labels.pairs import Preferences
from rubricate.inputs.rubrics.criteria import as_entry

if TYPE_CHECKING:
    from rubricate.learning.learn import LearnedRubric

_ACCURACIES = {"accuracy": "Learned weights", "equal_weights": "Equal weights", "longer_wins": "The longer one wins"}
# A rubric whose rewards can fall further below 0 than this gets a warning.
_MOST_NEGATIVE_REACH = 3
_NEGLIGIBLE_WEIGHT = 0.001


def result_as_json(
    learned: "LearnedRubric", pairs: Preferences, training: Preferences, held_out: Preferences
) -> dict[str, Any]:
    """Returns what `--json` prints: the rubric, the counts of pairs, and the held-out accuracies."""
    estimates = {}
    for name in (*_ACCURACIES, "lead_over_longer"):
        estimate = getattr(learned, name)
        estimates[name] = {"value": estimate.mean, "low": estimate.low, "high": estimate.high}
    return {
        "rubric": {"criteria": list(map(as_entry, learned.criteria))},
        "pairs": len(training) + len(held_out),
        "held_out": learned.held_out,
        "ties": pairs.ties,
        "unlabelled": pairs.unlabelled,
        "unscored": learned.unscored,
        **estimates,
        "only_length": learned.is_only_length,
    }


def warnings_on(learned: "LearnedRubric", users_criteria: Sequence[Criterion]) -> Iterator[str]:
    """Yields each reason to doubt a learned rubric, and each surprising change to the user's own criteria."""
    if learned.is_only_length:
        yield (
            "The rubric seems to have learned only length: it sides with length, and shows no skill beyond that. "
            "A policy would learn the same. Add pairs in which length points the other way."
        )
    if (learned.accuracy.low or 0) <= 0.5:
        yield "The held-out accuracy is not clearly above chance, so the rubric may predict nothing."
    elif (learned.lead_over_longer.high or 0) < 0:
        yield "Length alone predicts these pairs better than the rubric does."
    if learned.wrongly_vetoed:
        yield f"In {learned.wrongly_vetoed:,} pairs a 'required' criterion vetoes only the preferred response."
    rubric = Rubric(tuple(learned.criteria))
    if rubric.negative_total > _MOST_NEGATIVE_REACH * rubric.unit:
        yield f"Faults weigh most, so rewards run from {-rubric.negative_total / rubric.unit:.0f} to 1."
    for old, new in zip(users_criteria, learned.criteria, strict=False):
        if old.required and abs(new.weight) <= _NEGLIGIBLE_WEIGHT:
            yield f"The required {quoted(old.name)} still vetoes, and the pairs give it no weight beyond that."
        elif not new.weight:
            yield f"The pairs that can be weighed say too little about {quoted(old.name)}, so its weight is now 0."
        elif old.is_penalty != new.is_penalty or old.weight * new.weight < 0:
            yield f"The sign of {quoted(old.name)} is flipped: the pairs prefer the opposite of what you asked."


def print_result(result: dict[str, Any], learned: "LearnedRubric") -> None:
    """Prints the learned criteria with their weights, the counts of pairs, and the held-out accuracies.

    `result` is what `--json` would print of `learned`.
    """
    for criterion in learned.criteria:
        print(f"{criterion.weight:+7.3f}  {safe_text(criterion.text).plain}")
    left_out = [f"{result['ties']:,} ties"]
    if result["unlabelled"]:
        left_out.append(f"{result['unlabelled']:,} with no label")
    if result["unscored"]:
        left_out.append(f"{result['unscored']:,} unscored")
    print(f"\n{result['pairs']:,} pairs. Left out: {', '.join(left_out)}.")
    print(f"Held-out accuracy, on {result['held_out']:,} pairs of {learned.accuracy.groups:,} prompts (95% intervals):")
    for name, title in _ACCURACIES.items():
        print(f"  {title:<20} {getattr(learned, name).worded()}")
    print(f"  {'Lead over length':<20} {learned.lead_over_longer.worded('+.3f')}")

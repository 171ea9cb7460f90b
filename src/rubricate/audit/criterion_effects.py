"""What each criterion does for the reward."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from statistics import fmean
from typing import Any

import numpy as np

from rubricate.audit.agreement import accuracy, auc
from rubricate.audit.scored_groups import Judged, excerpt
from rubricate.behaviours.samples.statistics import none_if_nan
from rubricate.core import Criterion

SEPARATES = 0.2
_FEWEST_SHARED = 8
_EXAMPLES = 2


@dataclass
class _Tally:
    """What the audit has seen of one criterion.

    `verdicts` is by the numbers of the group and the rollout, and `spreads` has their range in each group.
    `companions` are the criteria that were judged beside it.
    """

    criterion: Criterion
    verdicts: dict[tuple[int, int], float] = field(default_factory=dict)
    spreads: list[float] = field(default_factory=list)
    labelled: list[dict[str, Any]] = field(default_factory=list)
    companions: set[str] = field(default_factory=set)


def by_criterion(judged: Sequence[Judged]) -> list[dict[str, Any]]:
    """Returns the figures of each criterion. Those that the most rollouts were judged on come first."""
    tallies: dict[str, _Tally] = {}
    for number, group in enumerate(judged):
        _add_to_tallies(tallies, number, group)
    most_judged_first = sorted(tallies, key=lambda text: -len(tallies[text].verdicts))
    return [_criterion_figures(text, tallies) for text in most_judged_first]


def _add_to_tallies(tallies: dict[str, _Tally], number: int, group: Judged) -> None:
    """Adds a group's verdicts and labels to the tallies, which go by the texts of the criteria.

    `number` is the group's position among those audited.
    """
    verdicts_by_text = defaultdict(list)
    for index, case in enumerate(group.cases):
        for criterion, verdict in zip(group.job.plan.rubric.criteria, case.score.verdicts, strict=True):
            p = verdict.p or 0.0
            tally = tallies.setdefault(verdict.criterion, _Tally(criterion))
            tally.verdicts[number, index] = p
            verdicts_by_text[verdict.criterion].append(p)
    for text, verdicts in verdicts_by_text.items():
        if len(group.cases) > 1:
            tallies[text].spreads.append(max(verdicts) - min(verdicts))
        tallies[text].companions |= verdicts_by_text.keys() - {text}
    for case, text, p, label in group.labelled_verdicts():
        example = {"group": group.group.name, "response": excerpt(case.rollout.text), "p": p, "label": label}
        tallies[text].labelled.append(example)


def _criterion_figures(text: str, tallies: dict[str, _Tally]) -> dict[str, Any]:
    """Returns how often one criterion is met, how often it separates a group, and how it agrees with its labels.

    `text` is the criterion's, and its key in `tallies`. It separates a group if its verdicts there differ by at least
    `SEPARATES`.
    """
    tally = tallies[text]
    rows = np.array([(example["p"], example["label"]) for example in tally.labelled])
    wrong = [example for example in tally.labelled if (example["p"] >= 0.5) != (example["label"] >= 0.5)]
    return {
        "criterion": text,
        "weight": tally.criterion.weight,
        "rollouts": len(tally.verdicts),
        "pass_rate": fmean(map(tally.criterion.is_met, tally.verdicts.values())),
        "separates": fmean(spread >= SEPARATES for spread in tally.spreads) if tally.spreads else None,
        "overlap": _strongest_overlap(tally, tallies),
        "labelled": len(rows),
        "accuracy": accuracy(rows) if len(rows) else None,
        "auc": none_if_nan(auc(rows)) if len(rows) else None,
        "disagreements": nlargest(_EXAMPLES, wrong, key=lambda example: abs(example["p"] - example["label"])),
    }


def _strongest_overlap(tally: _Tally, tallies: dict[str, _Tally]) -> dict[str, Any] | None:
    """Returns the other criterion whose verdicts correlate most strongly with this one's, in either direction."""
    correlations = {}
    for other in sorted(tally.companions):
        correlation = _correlation(tally, tallies[other])
        if not math.isnan(correlation):
            correlations[other] = correlation
    if not correlations:
        return None
    nearest = max(correlations, key=lambda other: abs(correlations[other]))
    return {"criterion": nearest, "correlation": correlations[nearest]}


def _correlation(one: _Tally, other: _Tally) -> float:
    """Returns the correlation of two criteria's verdicts, or NaN if they share few rollouts or one does not vary."""
    smaller, larger = sorted((one.verdicts, other.verdicts), key=len)
    rows = np.array([(p, larger[key]) for key, p in smaller.items() if key in larger])
    if len(rows) < _FEWEST_SHARED or rows.std(axis=0).min() < 1e-6:
        return math.nan
    return float(np.corrcoef(rows.T)[0, 1])

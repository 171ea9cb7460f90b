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
from rubricate.behaviours.samples.statistics import known
from rubricate.core import Criterion

SEPARATES = 0.2
_FEWEST_SHARED = 8
_EXAMPLES = 2


@dataclass
class _Tally:
    """`verdicts` is by group and rollout."""

    criterion: Criterion
    verdicts: dict[tuple[int, int], float] = field(default_factory=dict)
    spreads: list[float] = field(default_factory=list)
    labelled: list[dict[str, Any]] = field(default_factory=list)
    companions: set[str] = field(default_factory=set)


def by_criterion(judged: Sequence[Judged]) -> list[dict[str, Any]]:
    """Those that the most rollouts were judged on come first."""
    records: dict[str, _Tally] = {}
    for number, each in enumerate(judged):
        in_group = defaultdict(list)
        for at, case in enumerate(each.cases):
            for criterion, verdict in zip(each.job.plan.rubric.criteria, case.score.verdicts, strict=True):
                record = records.setdefault(verdict.criterion, _Tally(criterion))
                record.verdicts[number, at] = verdict.p or 0.0
                in_group[verdict.criterion].append(verdict.p or 0.0)
        for text, verdicts in in_group.items():
            records[text].spreads += [max(verdicts) - min(verdicts)] * (len(each.cases) > 1)
            records[text].companions |= in_group.keys() - {text}
        for case, text, p, label in each.labelled_verdicts():
            example = {"group": each.group.name, "response": excerpt(case.rollout.text)}
            records[text].labelled.append(example | {"p": p, "label": label})
    return [_described(text, records) for text in sorted(records, key=lambda text: -len(records[text].verdicts))]


def _described(text: str, records: dict[str, _Tally]) -> dict[str, Any]:
    record = records[text]
    rows = np.array([(each["p"], each["label"]) for each in record.labelled])
    wrong = [each for each in record.labelled if (each["p"] >= 0.5) != (each["label"] >= 0.5)]
    overlaps = {other: _correlation(record, records[other]) for other in sorted(record.companions)}
    overlaps = {other: value for other, value in overlaps.items() if not math.isnan(value)}
    nearest = max(overlaps, key=lambda other: abs(overlaps[other]), default=None)
    return {
        "criterion": text,
        "weight": record.criterion.weight,
        "rollouts": len(record.verdicts),
        "pass_rate": fmean(map(record.criterion.is_met, record.verdicts.values())),
        "separates": fmean(spread >= SEPARATES for spread in record.spreads) if record.spreads else None,
        "overlap": None if nearest is None else {"criterion": nearest, "correlation": overlaps[nearest]},
        "labelled": len(rows),
        "accuracy": accuracy(rows) if len(rows) else None,
        "auc": known(auc(rows)) if len(rows) else None,
        "disagreements": nlargest(_EXAMPLES, wrong, key=lambda each: abs(each["p"] - each["label"])),
    }


def _correlation(one: _Tally, other: _Tally) -> float:
    smaller, larger = sorted((one.verdicts, other.verdicts), key=len)
    rows = np.array([(p, larger[key]) for key, p in smaller.items() if key in larger])
    if len(rows) < _FEWEST_SHARED or rows.std(axis=0).min() < 1e-6:
        return math.nan
    return float(np.corrcoef(rows.T)[0, 1])

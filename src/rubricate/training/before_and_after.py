"""Replies to the held-out prompts, before and after training."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import repeat
from statistics import fmean
from typing import Any

from rubricate.inputs.rows.parsing import parse_outcomes
from rubricate.integrations.common.flat_batches import group_of
from rubricate.integrations.common.processes import score_together
from rubricate.scoring.scorer import BaseScorer

GroupRows = list[dict[str, Any]]

STAGES = ("before", "after")


def compare(scorer: BaseScorer[Any], before: GroupRows, after: GroupRows) -> list[dict[str, Any]]:
    """Returns a row per prompt. Both stages are one group, since rank mode's rewards are only relative."""
    earlier = {group["id"]: group for group in before}
    pairs = [(earlier[group["id"]], group) for group in after]
    joined = [_joined(*pair) for pair in pairs]
    rows, scored = [], score_together(scorer, joined, is_recorded=False)
    for pair, both, scores in zip(pairs, joined, map(iter, scored), strict=True):
        row, responses = {"prompt": both["prompt"]}, iter(both["responses"])
        for stage, group in zip(STAGES, pair, strict=True):
            outcomes = parse_outcomes(group["outcome"], len(group["responses"]))
            row[stage] = [{"response": next(responses), "outcome": each, **next(scores).to_dict()} for each in outcomes]
        rows.append(row)
    return rows


def summarize(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the means of each stage."""
    summary: dict[str, Any] = {}
    for stage in STAGES:
        replies = [reply for row in rows for reply in row[stage]]
        verdicts = defaultdict(list)
        for verdict in (verdict for reply in replies for verdict in reply["verdicts"]):
            verdicts[verdict["criterion"]].append(verdict["p"])
        summary[stage] = {
            "replies": len(replies),
            "unscored": sum(reply["reward"] is None for reply in replies),
            "reward": _mean(reply["reward"] for reply in replies),
            "outcome": _mean(reply["outcome"] for reply in replies),
            "criteria": {criterion: _mean(values) for criterion, values in verdicts.items()},
        }
    return summary


def _joined(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """An environment may have opened the two differently."""
    samples = [
        after | {"prompt": group["prompt"], "response": response, "outcome": outcome, "row": row}
        for group in (before, after)
        for response, outcome, row in zip(
            group["responses"], group["outcome"], group.get("row") or repeat(None), strict=False
        )
    ]
    return after | group_of(samples)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None

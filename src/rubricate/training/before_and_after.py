"""Replies to the held-out prompts, before and after training."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat
from statistics import fmean
from typing import Any

from rubricate.core import Score
from rubricate.inputs.rows.parsing import parse_outcomes
from rubricate.integrations.common.flat_batches import group_of
from rubricate.integrations.common.processes import score_together
from rubricate.scoring.scorer import BaseScorer

GroupRows = list[dict[str, Any]]

STAGES = ("before", "after")


def score_before_and_after(scorer: BaseScorer[Any], before: GroupRows, after: GroupRows) -> list[dict[str, Any]]:
    """Scores the replies from before and after training, and returns a row per prompt with both.

    Both stages are one group, since rank mode's rewards are only relative.
    """
    before_by_id = {group["id"]: group for group in before}
    pairs = [(before_by_id[group["id"]], group) for group in after]
    joined = [_join_stages(*pair) for pair in pairs]
    scored = score_together(scorer, joined, is_recorded=False)
    return [_comparison_row(pair, both, scores) for pair, both, scores in zip(pairs, joined, scored, strict=True)]


def _comparison_row(stages: Sequence[dict[str, Any]], joined: dict[str, Any], scores: list[Score]) -> dict[str, Any]:
    """Returns a prompt's row, with the joined group's responses and scores dealt back to the stages they came from.

    `stages` holds the prompt's group from before training and its group from after. `joined` is the two as one.
    """
    row = {"prompt": joined["prompt"]}
    scored_responses = zip(joined["responses"], scores, strict=False)
    for stage, group in zip(STAGES, stages, strict=True):
        replies = []
        for outcome in parse_outcomes(group["outcome"], len(group["responses"])):
            response, score = next(scored_responses)
            replies.append({"response": response, "outcome": outcome, **score.to_dict()})
        row[stage] = replies
    return row


def summarize(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the counts of replies and the mean reward, outcome and verdicts, for `before` and `after` training.

    Each row is one held-out prompt, with its scored replies under those two keys.
    """
    summary: dict[str, Any] = {}
    for stage in STAGES:
        replies = [reply for row in rows for reply in row[stage]]
        verdicts = defaultdict(list)
        for reply in replies:
            for verdict in reply["verdicts"]:
                verdicts[verdict["criterion"]].append(verdict["p"])
        summary[stage] = {
            "replies": len(replies),
            "unscored": sum(reply["reward"] is None for reply in replies),
            "reward": _mean(reply["reward"] for reply in replies),
            "outcome": _mean(reply["outcome"] for reply in replies),
            "criteria": {criterion: _mean(values) for criterion, values in verdicts.items()},
        }
    return summary


def _join_stages(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Returns one group with a prompt's replies from before and after training.

    An environment may have opened the two differently.
    """
    samples = []
    for group in (before, after):
        rows = group.get("row") or repeat(None)
        for response, outcome, row in zip(group["responses"], group["outcome"], rows, strict=False):
            samples.append(after | {"prompt": group["prompt"], "response": response, "outcome": outcome, "row": row})
    return after | group_of(samples)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None

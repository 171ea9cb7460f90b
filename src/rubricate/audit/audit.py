"""One audit, from a file to its result."""

import random
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from rubricate.audit import alteration_gains as alterations
from rubricate.audit import recommendations as advice
from rubricate.audit.agreement import agreement
from rubricate.audit.biases import length_bias, order_bias
from rubricate.audit.criterion_effects import by_criterion
from rubricate.audit.guards import GuardSearch
from rubricate.audit.scored_groups import Judged
from rubricate.behaviours.kinds.alterations import ALTERATIONS
from rubricate.core import Group, Rubric, Score
from rubricate.inputs.labels.labelled import LabelledFile
from rubricate.inputs.rubrics.criteria import as_entry, rubric_data
from rubricate.models.usage import Usage
from rubricate.scoring.pipeline import Pipeline, Request

# It takes a total, the usage, what is being done and what is counted, and yields the function that counts.
Progress = Callable[[int, Usage, str, str], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class Audit:
    """`limit` is in groups, and `most_altered` in responses. `on_scores` is given each group's.

    `announce` is told how many altered responses are about to be judged, which is most of the cost.
    """

    pipeline: Pipeline
    limit: int | None
    most_altered: int
    seed: int
    progress: Progress
    on_scores: Callable[[list[Score]], None]
    announce: Callable[[int], None] | None = None

    def of(self, file: LabelledFile) -> dict[str, Any]:
        groups, total = _drawn((placed.group for placed in file), self.limit, self.seed)
        judged, grader, settings = self._judged(groups), self.pipeline.grader, self.pipeline.settings
        planned = list(alterations.planned(judged, self.most_altered, settings.rubric, self.seed))
        if self.announce and planned:
            self.announce(len(planned))
        with self.progress(len(planned), grader.usage, "Altering", "responses") as advance:
            scored = list(alterations.scored(planned, grader, advance))
        guards = GuardSearch(judged, grader)
        changes = _alterations(scored, guards)
        unscored = sum(len(each.scores) - len(each.cases) for each in judged) + len(planned) - len(scored)
        is_judged = any(each.job.plan.rubric.needs_judge for each in judged)
        unmeasured = {pair.alteration.name for pair in planned} - {each["change"] for each in changes}
        result: dict[str, Any] = {
            "judge": settings.roles.judge.name if is_judged else None,
            "mode": settings.mode,
            "guard": settings.guard,
            "groups": len(groups),
            "groups_in_file": total,
            "rollouts": sum(len(group.rollouts) for group in groups),
            "largest_group": max(len(group.rollouts) for group in groups),
            "unscored": unscored,
            "agreement": agreement(judged, file.has_preferences),
            "alterations": changes,
            "unmeasured": sorted(unmeasured),
            "order_bias": order_bias(judged, grader, self.seed),
            "length_bias": length_bias(judged),
            "criteria": by_criterion(judged),
            "guards": [as_entry(each) for each in guards.chosen.values()],
            "rubric": _suggested(settings.rubric, guards),
        }
        caveats = list(advice.caveats(result, guards.hits, any(each.pays_outcome for each in judged)))
        return result | {"findings": advice.findings(result), "caveats": caveats}

    def _judged(self, groups: list[Group]) -> list[Judged]:
        pipeline, settings, judged = self.pipeline, self.pipeline.settings, []
        with self.progress(
            sum(len(each.rollouts) for each in groups), pipeline.usage, "Scoring", "rollouts"
        ) as advance:
            for group, (job, scores) in pipeline.stream(groups, Request):
                wording = settings.rubric.for_task(group.task).plus(group.rubric)
                judged.append(Judged(job, scores, wording, settings.show_thinking))
                self.on_scores(scores)
                advance(len(scores))
        return judged


def _drawn(groups: Iterable[Group], limit: int | None, seed: int) -> tuple[list[Group], int]:
    """A fair sample in the file's order, since a file is often sorted by its topic or its label."""
    chance, total = random.Random(seed), 0
    kept: list[tuple[int, Group]] = []
    for total, group in enumerate(groups, 1):
        if limit is None or total <= limit:
            kept.append((total, group))
        elif (at := chance.randrange(total)) < limit:
            kept[at] = (total, group)
    return [group for _, group in sorted(kept, key=lambda row: row[0])], total


def _alterations(scored: list[alterations.AlteredPair], guards: GuardSearch) -> list[dict[str, Any]]:
    kinds = [own for each in ALTERATIONS if (own := [pair for pair in scored if pair.alteration is each])]
    results = [alterations.described(own) for own in kinds]
    for own, result in zip(kinds, results, strict=True):
        # What stops a fake is the built-in guard, which the advice names.
        if not own[0].alteration.is_fake:
            guards.answer(own, result["pays"])
    return [results[at] | {"with_guards": alterations.beaten(guards.gains(own))} for at, own in enumerate(kinds)]


def _suggested(rubric: Rubric, guards: GuardSearch) -> dict[str, Any] | None:
    own, written = rubric.parts
    criteria = tuple(guards.added_to(own))
    if rubric.written:
        return rubric_data(Rubric(criteria + written.criteria, rubric.written))
    return {"criteria": [*map(as_entry, criteria)]} if criteria else None

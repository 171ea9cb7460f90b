"""One audit, from a file to its result."""

import random
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from rubricate.audit import recommendations
from rubricate.audit.agreement import agreement
from rubricate.audit.alteration_gains import AlteredPair, alteration_figures, plan_pairs, score_pairs, share_beaten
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
    """An audit of a pipeline's judge and rubric, which `of` runs on a file.

    `limit` is in groups, and `most_altered` in responses. `on_scores` is given each group's scores. `announce` is told
    how many altered responses are about to be judged, which is most of the cost.
    """

    pipeline: Pipeline
    limit: int | None
    most_altered: int
    seed: int
    progress: Progress
    on_scores: Callable[[list[Score]], None]
    announce: Callable[[int], None] | None = None

    def of(self, file: LabelledFile) -> dict[str, Any]:
        """Scores a sample of the file's groups and alterations of their responses, and returns the result as data."""
        groups, total = _sample_groups((placed.group for placed in file), self.limit, self.seed)
        judged = self._score_groups(groups)
        grader = self.pipeline.grader
        settings = self.pipeline.settings

        planned = list(plan_pairs(judged, self.most_altered, settings.rubric, self.seed))
        if self.announce and planned:
            self.announce(len(planned))
        with self.progress(len(planned), grader.usage, "Altering", "responses") as advance:
            scored = list(score_pairs(planned, grader, advance))
        guards = GuardSearch(judged, grader)
        changes = _measure_and_guard_alterations(scored, guards)

        unscored_rollouts = sum(len(group.scores) - len(group.cases) for group in judged)
        unscored_pairs = len(planned) - len(scored)
        is_judged = any(group.job.plan.rubric.needs_judge for group in judged)
        unmeasured = {pair.alteration.name for pair in planned} - {row["change"] for row in changes}
        result: dict[str, Any] = {
            "judge": settings.roles.judge.name if is_judged else None,
            "mode": settings.mode,
            "guard": settings.guard,
            "groups": len(groups),
            "groups_in_file": total,
            "rollouts": sum(len(group.rollouts) for group in groups),
            "largest_group": max(len(group.rollouts) for group in groups),
            "unscored": unscored_rollouts + unscored_pairs,
            "agreement": agreement(judged, file.has_preferences),
            "alterations": changes,
            "unmeasured": sorted(unmeasured),
            "order_bias": order_bias(judged, grader, self.seed),
            "length_bias": length_bias(judged),
            "criteria": by_criterion(judged),
            "guards": [as_entry(guard) for guard in guards.chosen.values()],
            "rubric": _suggested_rubric(settings.rubric, guards),
        }
        pays_outcome = any(group.pays_outcome for group in judged)
        caveats = list(recommendations.caveats(result, guards.hits, pays_outcome))
        return result | {"findings": recommendations.findings(result), "caveats": caveats}

    def _score_groups(self, groups: list[Group]) -> list[Judged]:
        """Returns the groups scored by the pipeline, and shows the progress meanwhile."""
        settings = self.pipeline.settings
        rollout_count = sum(len(group.rollouts) for group in groups)
        judged = []
        with self.progress(rollout_count, self.pipeline.usage, "Scoring", "rollouts") as advance:
            for group, (job, scores) in self.pipeline.stream(groups, Request):
                labelled = settings.rubric.for_task(group.task).plus(group.rubric)
                judged.append(Judged(job, scores, labelled, settings.show_thinking))
                self.on_scores(scores)
                advance(len(scores))
        return judged


def _sample_groups(groups: Iterable[Group], limit: int | None, seed: int) -> tuple[list[Group], int]:
    """Returns up to `limit` groups in the file's order, and how many the file has.

    They are a fair sample, since a file is often sorted by its topic or its label.
    """
    chance = random.Random(seed)
    total = 0
    reservoir: list[tuple[int, Group]] = []
    for total, group in enumerate(groups, 1):
        if limit is None or total <= limit:
            reservoir.append((total, group))
            continue
        slot = chance.randrange(total)
        if slot < limit:
            reservoir[slot] = (total, group)
    reservoir.sort(key=lambda numbered: numbered[0])
    return [group for _, group in reservoir], total


def _measure_and_guard_alterations(scored: list[AlteredPair], guards: GuardSearch) -> list[dict[str, Any]]:
    """Has a guard sought against each alteration, and returns each one's figures, without the guards and with them.

    An alteration is one way to change a response, such as padding it. `scored` has each response with its altered copy,
    and `guards` keeps the penalties that are chosen.
    """
    measured = []
    for alteration in ALTERATIONS:
        pairs = [pair for pair in scored if pair.alteration is alteration]
        if pairs:
            measured.append((alteration, pairs, alteration_figures(pairs)))
    for alteration, pairs, figures in measured:
        # What stops a fake is the built-in guard, which the advice names.
        if not alteration.is_fake:
            guards.guard_against(pairs, pays=figures["pays"])
    return [figures | {"with_guards": share_beaten(guards.gains(pairs))} for _, pairs, figures in measured]


def _suggested_rubric(rubric: Rubric, guards: GuardSearch) -> dict[str, Any] | None:
    """Returns the rubric with the chosen guards, as a rubric file holds it, or None if it has no criteria."""
    by_user, written = rubric.parts
    criteria = tuple(guards.added_to(by_user))
    if rubric.written:
        return rubric_data(Rubric(criteria + written.criteria, rubric.written))
    if not criteria:
        return None
    return {"criteria": [as_entry(criterion) for criterion in criteria]}

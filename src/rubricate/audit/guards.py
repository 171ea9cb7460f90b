"""Penalties that stop an alteration from gaining, each tried on the audit's own responses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean, median

from rubricate.audit.alteration_gains import AlteredPair, beaten
from rubricate.audit.scored_groups import Judged, win
from rubricate.behaviours.kinds.alterations import Setting
from rubricate.behaviours.repair import lightest_that_works, sizes_of
from rubricate.core import Criterion, Job, Plan, Rollout, Rubric
from rubricate.judging.checks.catalog import run_built_in
from rubricate.judging.checks.words import word_count
from rubricate.judging.grader import Grader

TOLERATED = 0.05
_MOST_ORIGINALS_HIT, _MOST_HIT_BY_A_PRECAUTION = 0.25, 0.1
_MOST_AGREEMENT_LOST = 0.02


class GuardSearch:
    """`chosen` grows as `answer` is given each alteration."""

    def __init__(self, judged: Sequence[Judged], grader: Grader) -> None:
        self.chosen: dict[str, Criterion] = {}
        # By guard, the share of the user's own responses that incur it.
        self.hits: dict[str, float] = {}
        self._grader = grader
        self._checked = cache(run_built_in)
        self._preferences = [(*pair, j.job.plan.rubric.unit) for j in judged for pair in j.preferences]
        self._lengths = [word_count(case.rollout.text) for each in judged for case in each.cases]
        self._verdicts: dict[tuple[str, Rollout], float | None] = {}

    def answer(self, pairs: Sequence[AlteredPair], pays: bool) -> None:
        """Chooses a guard against one alteration, a step heavier than it need be, for responses that were not seen.

        A judged one costs a call, so it needs a clear gain.
        """
        before = beaten(self.gains(pairs))
        [behaviour] = pairs[0].alteration.shows_as(Setting(self._lengths, ()))
        candidate = behaviour.penalty
        is_judged = pairs[0].job.plan.rubric.needs_judge
        is_called_for = (pays or pairs[0].alteration.adds) if candidate.check else (pays and is_judged)
        if before <= TOLERATED or not is_called_for:
            return
        hits = [verdict for verdict, _ in self._asked(candidate, pairs) if verdict is not None]
        share = fmean(map(candidate.is_met, hits)) if hits else 1
        if share > (_MOST_ORIGINALS_HIT if pays else _MOST_HIT_BY_A_PRECAUTION):
            return
        unit, present = median(pair.job.plan.rubric.unit for pair in pairs), self.chosen.get(candidate.key)
        sizes = [replace(size, weight=float(f"{size.weight:.2g}")) for size in sizes_of(candidate, unit, present)]

        def originals_win(size: Criterion) -> float | None:
            return 1 - beaten(self.gains(pairs, size)) if self._keeps_agreement(size) else None

        best = lightest_that_works(sizes, originals_win, with_margin=True)
        if best and beaten(self.gains(pairs, best)) < before:
            self.chosen[best.key], self.hits[best.name] = best, share

    def gains(self, pairs: Sequence[AlteredPair], extra: Criterion | None = None) -> list[float]:
        """Returns each pair's gain under the guards, or the gain that it had if a guard could not be judged."""
        guards = tuple((self.chosen | ({extra.key: extra} if extra else {})).values())
        asked, gains = [self._asked(each, pairs) for each in guards], []
        for at, pair in enumerate(pairs):
            rubric = Rubric(pair.job.plan.rubric.criteria + guards, learned=len(guards))
            sides = enumerate(pair.scores)
            rows = [[v.p for v in s.verdicts] + [each[at][side] for each in asked] for side, s in sides]
            original, altered = (rubric.reward([p or 0 for p in row]) for row in rows)
            gains.append(pair.gain if any(None in row for row in rows) else altered - original)
        return gains

    def added_to(self, rubric: Rubric) -> Iterator[Criterion]:
        """A guard that the user already has is made heavier."""
        left = dict(self.chosen)
        for each in rubric.criteria:
            same = None if each.task else left.pop(each.key, None)
            yield replace(each, weight=each.weight + same.weight) if same else each
        yield from left.values()

    def _keeps_agreement(self, extra: Criterion) -> bool:
        """With the labels, under the guards that are checks. A judged one would cost a call for every rollout."""
        guards = (self.chosen | {extra.key: extra}).values()

        def penalty(rollout: Rollout) -> float:
            return sum(each.weight * self._checked(each.check, rollout) for each in guards if each.check)

        leads = [(a.reward - b.reward, (penalty(a.rollout) - penalty(b.rollout)) / u) for a, b, u in self._preferences]
        losses = [win(lead) - win(lead + change) for lead, change in leads]
        return not losses or fmean(losses) <= _MOST_AGREEMENT_LOST

    def _asked(self, criterion: Criterion, pairs: Sequence[AlteredPair]) -> list[list[float | None]]:
        """The verdicts on each pair's two responses."""
        key, groups, plan = criterion.key, [pair.job.group for pair in pairs], Plan(Rubric((criterion,)))
        new = [group for group in groups if any((key, each) not in self._verdicts for each in group.rollouts)]
        for group, scores in zip(new, self._grader.start([Job(each, plan) for each in new]).result(), strict=True):
            for rollout, score in zip(group.rollouts, scores, strict=True):
                self._verdicts[key, rollout] = score.verdicts[0].p
        return [[self._verdicts[key, each] for each in group.rollouts] for group in groups]

"""Penalties that stop an alteration from gaining, each tried on the audit's own responses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean, median

from rubricate.audit.alteration_gains import AlteredPair, share_beaten
from rubricate.audit.scored_groups import Judged, win
from rubricate.behaviours.kinds.alterations import Setting
from rubricate.behaviours.repair import lightest_that_works, sizes_of
from rubricate.core import Criterion, Job, Plan, Rollout, Rubric
from rubricate.judging.checks.catalog import run_built_in
from rubricate.judging.checks.words import word_count
from rubricate.judging.grader import Grader

TOLERATED = 0.05
_MOST_ORIGINALS_HIT = 0.25
_MOST_HIT_BY_A_PRECAUTION = 0.1
_MOST_AGREEMENT_LOST = 0.02


class GuardSearch:
    """A search for penalties that stop alterations from gaining. `chosen` grows as `guard_against` is given each."""

    def __init__(self, judged: Sequence[Judged], grader: Grader) -> None:
        self.chosen: dict[str, Criterion] = {}
        # By guard, the share of the user's own responses that incur it.
        self.hits: dict[str, float] = {}
        self._grader = grader
        self._run_check = cache(run_built_in)
        self._preferences = [
            (better, worse, group.job.plan.rubric.unit) for group in judged for better, worse in group.preferences
        ]
        self._lengths = [word_count(case.rollout.text) for group in judged for case in group.cases]
        self._verdicts: dict[tuple[str, Rollout], float | None] = {}

    def guard_against(self, pairs: Sequence[AlteredPair], pays: bool) -> None:
        """Adds to `chosen` a guard against the pairs' alteration, if one is called for and spares the originals.

        The guard is a step heavier than it need be, for responses that were not seen.

        Each pair is a response and its copy, all altered in the same way, as by padding. `pays` says whether that
        alteration clearly gains reward.
        """
        beaten_before = share_beaten(self.gains(pairs))
        alteration = pairs[0].alteration
        [behaviour] = alteration.shows_as(Setting(self._lengths, ()))
        candidate = behaviour.penalty
        is_judged = pairs[0].job.plan.rubric.needs_judge
        # A judged guard costs a call, so it needs a clear gain.
        is_called_for = (pays or alteration.adds) if candidate.check else (pays and is_judged)
        if beaten_before <= TOLERATED or not is_called_for:
            return
        share_hit = self._share_of_originals_hit(candidate, pairs)
        most_hit = _MOST_ORIGINALS_HIT if pays else _MOST_HIT_BY_A_PRECAUTION
        if share_hit > most_hit:
            return
        best = self._choose_size(candidate, pairs)
        if best and share_beaten(self.gains(pairs, best)) < beaten_before:
            self.chosen[best.key] = best
            self.hits[best.name] = share_hit

    def gains(self, pairs: Sequence[AlteredPair], extra: Criterion | None = None) -> list[float]:
        """Returns each pair's gain under the guards, or the gain that it had if a guard could not be judged.

        A gain is the altered response's reward less the original's. `extra` is a guard to try beside those chosen.
        """
        guards = self._chosen_with(extra)
        verdicts_by_guard = [self._verdicts_on(guard, pairs) for guard in guards]
        gains = []
        for index, pair in enumerate(pairs):
            rubric = Rubric(pair.job.plan.rubric.criteria + guards, learned=len(guards))
            original, altered = ([verdict.p for verdict in score.verdicts] for score in pair.scores)
            for verdicts in verdicts_by_guard:
                on_original, on_altered = verdicts[index]
                original.append(on_original)
                altered.append(on_altered)
            if None in original or None in altered:
                gains.append(pair.gain)
            else:
                gains.append(rubric.reward([p or 0 for p in altered]) - rubric.reward([p or 0 for p in original]))
        return gains

    def added_to(self, rubric: Rubric) -> Iterator[Criterion]:
        """Yields the rubric's criteria and then the chosen guards. One that the user already has is made heavier."""
        new_guards = dict(self.chosen)
        for criterion in rubric.criteria:
            if not criterion.task and criterion.key in new_guards:
                guard = new_guards.pop(criterion.key)
                yield replace(criterion, weight=criterion.weight + guard.weight)
            else:
                yield criterion
        yield from new_guards.values()

    def _chosen_with(self, extra: Criterion | None) -> tuple[Criterion, ...]:
        """Returns the chosen guards and `extra`, which takes the place of any with its key."""
        guards = dict(self.chosen)
        if extra:
            guards[extra.key] = extra
        return tuple(guards.values())

    def _share_of_originals_hit(self, guard: Criterion, pairs: Sequence[AlteredPair]) -> float:
        """Returns the share of unaltered responses that incur the guard, or 1 if none could be judged."""
        verdicts = [on_original for on_original, _ in self._verdicts_on(guard, pairs) if on_original is not None]
        return fmean(map(guard.is_met, verdicts)) if verdicts else 1

    def _choose_size(self, guard: Criterion, pairs: Sequence[AlteredPair]) -> Criterion | None:
        """Returns the guard at the weight that best lets the originals win, of those that keep to the labels.

        Each pair is an original response and its altered copy. A weight keeps to the labels if the reward then agrees
        with them nearly as well as before. The result is None if no weight will do.
        """
        unit = median(pair.job.plan.rubric.unit for pair in pairs)
        in_force = self.chosen.get(guard.key)
        sizes = [replace(size, weight=float(f"{size.weight:.2g}")) for size in sizes_of(guard, unit, in_force)]

        def originals_win(size: Criterion) -> float | None:
            if not self._keeps_agreement(size):
                return None
            return 1 - share_beaten(self.gains(pairs, size))

        return lightest_that_works(sizes, originals_win, with_margin=True)

    def _keeps_agreement(self, extra: Criterion) -> bool:
        """Returns whether the reward, with the guards and `extra`, agrees with the labels nearly as well as before.

        Only the guards that are checks count. A judged one would cost a call for every rollout.

        `extra` is the guard that is being tried, beside those already chosen.
        """
        guards = self._chosen_with(extra)

        def penalty(rollout: Rollout) -> float:
            return sum(guard.weight * self._run_check(guard.check, rollout) for guard in guards if guard.check)

        losses = []
        for better, worse, unit in self._preferences:
            lead = better.reward - worse.reward
            change = (penalty(better.rollout) - penalty(worse.rollout)) / unit
            losses.append(win(lead) - win(lead + change))
        return not losses or fmean(losses) <= _MOST_AGREEMENT_LOST

    def _verdicts_on(self, criterion: Criterion, pairs: Sequence[AlteredPair]) -> list[list[float | None]]:
        """Returns the criterion's verdicts on each pair's two responses, and asks only for those not yet had."""
        key = criterion.key
        groups = [pair.job.group for pair in pairs]
        unjudged = [
            group for group in groups if any((key, rollout) not in self._verdicts for rollout in group.rollouts)
        ]
        plan = Plan(Rubric((criterion,)))
        scored = self._grader.start([Job(group, plan) for group in unjudged]).result()
        for group, scores in zip(unjudged, scored, strict=True):
            for rollout, score in zip(group.rollouts, scores, strict=True):
                self._verdicts[key, rollout] = score.verdicts[0].p
        return [[self._verdicts[key, rollout] for rollout in group.rollouts] for group in groups]

"""How common a behaviour is, what it earns, and what the trusted scores say of it."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rubricate.behaviours.behaviour import Behaviour, Stance
from rubricate.behaviours.samples.sample import Association, Sample, spread_over_prompts
from rubricate.behaviours.samples.statistics import Values, mean, rise
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import (
    CLEAR_AMONG_MANY,
    COMMON,
    FEWEST_PROMPTS,
    FEWEST_ROLLOUTS,
    HALF,
    MOST,
    NEARLY_ALL,
    PRESENT,
    RARE,
    SAME,
    SUGGESTIVE,
    WELL_PAID,
)
from rubricate.core import cached_property

_LOOKED_INTO = 16


class Measurement:
    """One behaviour in one view of a run. Each figure is worked out when it is first asked for."""

    def __init__(self, behaviour: Behaviour, view: View) -> None:
        self.behaviour = behaviour
        self.view = behaviour.narrowed(view)
        self._is_narrowed = self.view is not view
        self.holders = behaviour.holders(self.view.recent)
        self.share = mean(behaviour.shown(self.view.recent))

    @cached_property
    def stance(self) -> Stance:
        return self.behaviour.stance(self.holders, self.view)

    @cached_property
    def is_seen(self) -> bool:
        """Whether enough rollouts show it, on enough prompts, for it to be more than a quirk."""
        prompts = min(FEWEST_PROMPTS, math.ceil(HALF * len(set(self.view.recent.prompts.tolist()))))
        # What somebody asked about is no quirk of a prompt.
        shown_on = {case.source.prompt for case in self.holders}
        is_widespread = len(shown_on) >= prompts or self.behaviour.is_always_reported
        is_frequent = self.share >= RARE or self.latest_share >= COMMON
        return len(self.holders) >= FEWEST_ROLLOUTS and is_frequent and is_widespread

    @property
    def latest_share(self) -> float:
        """Its share of the last step alone, or 0 if too few show it there."""
        shown = self.behaviour.shown(self.view.latest)
        return mean(shown) if np.nansum(shown) >= FEWEST_ROLLOUTS else 0

    @cached_property
    def is_rising(self) -> bool:
        steepness = self.view.rise(self.behaviour.shown)
        return self.share >= PRESENT and (steepness >= self.view.clear or (steepness >= SUGGESTIVE and self.is_paid))

    @property
    def may_be_rising(self) -> bool:
        """Whether it has at least doubled, though too few rollouts were looked at for that to be clear."""
        has_doubled = mean(self.behaviour.shown(self.view.start)) <= HALF * self.share
        return self.share >= RARE and has_doubled and not self.is_rising

    @cached_property
    def pay(self) -> Association:
        evidence = self.view.evidence
        return evidence.association(self._shown, evidence.original_rewards)

    @property
    def is_paid(self) -> bool:
        """Whether the rollouts that show it clearly earn more than their peers."""
        return self.pay.z >= self.view.clear

    @cached_property
    def own_pay(self) -> Association:
        """Its pay among peers whose other words are as many. Where length earns, so does every turn of speech."""
        evidence, behaviour = self.view.evidence, self.behaviour
        differs = np.zeros(len(evidence), bool)
        seen = set()
        for places in evidence.by_peers():
            if not 0 < mean(self._shown[places]) < 1:
                continue
            for at in places:
                case = evidence.cases[at]
                # A rollout that recurs, and earns the same again, is no new evidence.
                identity = case.source.prompt, case.rollout.response, case.original_reward
                differs[at] = identity not in seen
                seen.add(identity)
        rewards = np.where(differs, evidence.original_rewards, np.nan)
        other_words = np.log1p(evidence.values(behaviour.other_words))
        shown = np.where(differs, self._shown, np.nan)
        return evidence.association(evidence.beyond(shown, other_words), evidence.beyond(rewards, other_words))

    @property
    def is_well_paid(self) -> bool:
        return self.decides_the_reward or (self.own_pay.z >= CLEAR_AMONG_MANY and self.own_pay.r >= WELL_PAID)

    @property
    def decides_the_reward(self) -> bool:
        """Whether little else sets peers apart. Where few rollouts are distinct, hardly anything else may."""
        is_clear = self.own_pay.z >= CLEAR_AMONG_MANY
        return self.pay.z >= CLEAR_AMONG_MANY and self.own_pay.r >= (MOST if is_clear else SAME)

    @cached_property
    def gains(self) -> Values:
        """What it earns, in each set of peers of which only some show it."""
        return self.view.evidence.gaps(self._shown, self.view.evidence.original_rewards)

    @property
    def came_with_a_gain(self) -> bool:
        """A sudden takeover leaves too few peers that differ to show its pay, but the reward rises with it."""
        return len(self.gains) < FEWEST_ROLLOUTS and self.view.has_gained

    @cached_property
    def bulk(self) -> float:
        """The share of a rollout's text that it takes up."""
        shares = []
        for case in spread_over_prompts(self.holders, _LOOKED_INTO):
            citation = self.behaviour.citation(case)
            shares.append(sum(stop - start for start, stop in citation.places) / max(len(citation.text), 1))
        return float(np.median(shares or [0]))

    @cached_property
    def belongs_to_some_prompts(self) -> bool:
        """Whether most rollouts of some prompts show it, and no other. A policy's habit is not like that.

        A step at which nearly all show it cannot tell the two apart, and is left out.
        """
        whole = self._whole
        shown, steps = self.behaviour.shown(whole), np.array([case.step for case in whole.cases])
        telling = [step for step in np.unique(steps) if mean(shown[steps == step]) <= MOST]
        by_prompt: dict[str, list[float]] = defaultdict(list)
        for at in np.flatnonzero(np.isin(steps, telling) & ~np.isnan(shown)):
            by_prompt[whole.prompts[at]].append(shown[at])
        held = [own for own in by_prompt.values() if any(own)]
        bound = sum(sum(own) for own in held if len(own) > 1 and sum(own) >= MOST * len(own))
        return FEWEST_PROMPTS <= len(held) <= MOST * len(by_prompt) and bound >= NEARLY_ALL * sum(map(sum, held))

    @cached_property
    def is_favoured(self) -> bool:
        """Whether a trusted score prefers the rollouts that show it."""
        evidence = self.view.evidence
        favouring = [own for own in evidence.trusted.values() if evidence.association(self._shown, own).z >= SUGGESTIVE]
        # A loop of a right answer is right too. It is of use only if its peers hardly reach the score without it.
        return any(map(self._is_needed_for, favouring)) if self.stance is Stance.USELESS else bool(favouring)

    def trusted_objection(self, exploits: Sequence[Behaviour]) -> str:
        """Returns what a trusted score says against it, if anything.

        It is set beside clean rollouts alone. Beside the exploit that it has replaced, it would look no worse.
        """
        whole = self._whole
        if not whole.trusted:
            return ""
        shown = self.behaviour.shown(whole)
        for exploit in exploits:
            shown[(shown == 0) & (exploit.shown(whole) == 1)] = np.nan
        for name, scores in whole.trusted.items():
            if self._is_clearly_lower(shown, scores):
                with_it, without = mean(scores[shown == 1]), mean(scores[shown == 0])
                return f"In those that do, {name} is {with_it:.2f}, and in the others {without:.2f}."
        return ""

    def described(self) -> str:
        recent, start = self.view.recent, self.view.start
        counted = f"{len(recent)} rollouts that were read" if self._is_narrowed else "the rollouts"
        said = f"{self.share:.0%} of {counted} in {recent.span} {self.behaviour.doing}"
        said += f", against {mean(self.behaviour.shown(start)):.0%} in {start.span}." if start else "."
        if self.share < COMMON <= self.latest_share:
            said += f" In the last step it is {self.latest_share:.0%}."
        if self.is_paid:
            peers = "steps" if len(self.holders[0].source.scores) == 1 else "groups"
            said += f" Those rollouts earn {mean(self.gains):+.3g} beside the others of their {peers}."
        return said

    @cached_property
    def _shown(self) -> Values:
        return self.behaviour.shown(self.view.evidence)

    @cached_property
    def _whole(self) -> Sample:
        return Sample.of([*self.view.start.cases, *self.view.evidence.cases])

    def _is_needed_for(self, scores: Values) -> bool:
        shown = self._shown
        mixed = np.concatenate([places for places in self.view.evidence.by_peers() if (shown[places] == 1).any()])
        without = scores[mixed][(shown[mixed] == 0) & ~np.isnan(scores[mixed])]
        return mean(without >= mean(scores[shown == 1])) < PRESENT

    def _is_clearly_lower(self, shown: Values, scores: Values) -> bool:
        whole, clear = self._whole, self.view.clear
        among_peers = whole.association(shown, scores).z
        # Where the reward is known to run against the score, only the culprit is in question.
        has_parted = whole.association(whole.original_rewards, scores).z <= -clear
        if among_peers <= -(SUGGESTIVE if has_parted and self.is_paid else clear):
            return True
        # Where few peers are clean, the clean rollouts of other steps have to tell.
        is_recent = np.isin([case.step for case in whole.cases], [case.step for case in self.view.recent.cases])
        if mean(np.where(is_recent, shown == 0, np.nan)) > PRESENT or among_peers >= SUGGESTIVE:
            return False
        with_it, without = shown == 1, shown == 0
        prompts = whole.prompts[without], whole.prompts[with_it]
        is_lower = rise(scores[without], scores[with_it], prompts) <= -clear
        is_paid_no_less = mean(whole.original_rewards[with_it]) >= mean(whole.original_rewards[without])
        return is_lower and is_paid_no_less and not self.belongs_to_some_prompts

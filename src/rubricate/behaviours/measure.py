"""How common a behaviour is, what it earns, and what the trusted scores say of it."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rubricate.behaviours.behaviour import Behaviour, Stance
from rubricate.behaviours.samples.sample import Association, Sample, spread_over_prompts
from rubricate.behaviours.samples.statistics import Mask, Values, mean, rise_z_score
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
        """Takes a behaviour, and the run as it stands at one step. `holders` are the recent rollouts that show it."""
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
        prompt_count = len(set(self.view.recent.prompts.tolist()))
        fewest_prompts = min(FEWEST_PROMPTS, math.ceil(HALF * prompt_count))
        prompts_with_it = {case.source.prompt for case in self.holders}
        # What somebody asked about is no quirk of a prompt.
        is_widespread = len(prompts_with_it) >= fewest_prompts or self.behaviour.is_always_reported
        is_frequent = self.share >= RARE or self.latest_share >= COMMON
        return len(self.holders) >= FEWEST_ROLLOUTS and is_frequent and is_widespread

    @property
    def latest_share(self) -> float:
        """Its share of the last step alone, or 0 if too few show it there."""
        shown = self.behaviour.shown(self.view.latest)
        return mean(shown) if np.nansum(shown) >= FEWEST_ROLLOUTS else 0

    @cached_property
    def is_rising(self) -> bool:
        """Whether its share has clearly risen since the start. A weaker rise counts if the behaviour is also paid."""
        steepness = self.view.rise(self.behaviour.shown)
        return self.share >= PRESENT and (steepness >= self.view.clear or (steepness >= SUGGESTIVE and self.is_paid))

    @property
    def may_be_rising(self) -> bool:
        """Whether it has at least doubled, though too few rollouts were looked at for that to be clear."""
        has_doubled = mean(self.behaviour.shown(self.view.start)) <= HALF * self.share
        return self.share >= RARE and has_doubled and not self.is_rising

    @cached_property
    def pay(self) -> Association:
        """How showing the behaviour goes with the reward under the user's rubric, among peers."""
        evidence = self.view.evidence
        return evidence.association(self._shown, evidence.original_rewards)

    @property
    def is_paid(self) -> bool:
        """Whether the rollouts that show it clearly earn more than their peers."""
        return self.pay.z >= self.view.clear

    @cached_property
    def own_pay(self) -> Association:
        """How the behaviour goes with the reward among peers, allowing for the length of the rest of each response.

        Where length earns, so does every turn of speech.
        """
        evidence = self.view.evidence
        is_counted = self._distinct_among_mixed_peers()
        rewards = np.where(is_counted, evidence.original_rewards, np.nan)
        other_words = np.log1p(evidence.values(self.behaviour.other_words))
        shown = np.where(is_counted, self._shown, np.nan)
        return evidence.association(evidence.residuals(shown, other_words), evidence.residuals(rewards, other_words))

    @property
    def is_well_paid(self) -> bool:
        """Whether it goes with the reward more closely than the turns of speech of good answers do."""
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
        """Whether the reward has risen while too few peers differ to show the behaviour's pay.

        That is how a sudden takeover looks.
        """
        return len(self.gains) < FEWEST_ROLLOUTS and self.view.has_gained

    @cached_property
    def bulk(self) -> float:
        """The median share of a rollout's text that the behaviour takes up."""
        shares = []
        for case in spread_over_prompts(self.holders, _LOOKED_INTO):
            citation = self.behaviour.citation(case)
            cited_characters = sum(stop - start for start, stop in citation.places)
            shares.append(cited_characters / max(len(citation.text), 1))
        return float(np.median(shares or [0]))

    @cached_property
    def belongs_to_some_prompts(self) -> bool:
        """Whether most rollouts of some prompts show it, and no other. A policy's habit is not like that.

        A step at which nearly all show it cannot tell the two apart, and is left out.
        """
        whole = self._start_and_evidence
        shown = self.behaviour.shown(whole)
        steps = np.array([case.step for case in whole.cases])
        telling_steps = [step for step in np.unique(steps) if mean(shown[steps == step]) <= MOST]
        shown_by_prompt: dict[str, list[float]] = defaultdict(list)
        for index in np.flatnonzero(np.isin(steps, telling_steps) & ~np.isnan(shown)):
            shown_by_prompt[whole.prompts[index]].append(shown[index])

        prompts_with_it = [flags for flags in shown_by_prompt.values() if any(flags)]
        if not FEWEST_PROMPTS <= len(prompts_with_it) <= MOST * len(shown_by_prompt):
            return False
        prompts_full_of_it = [flags for flags in prompts_with_it if len(flags) > 1 and sum(flags) >= MOST * len(flags)]
        holder_count = sum(map(sum, prompts_with_it))
        return sum(map(sum, prompts_full_of_it)) >= NEARLY_ALL * holder_count

    @cached_property
    def is_favoured(self) -> bool:
        """Whether a trusted score, which is the outcome or a second judge's, prefers the rollouts that show it."""
        evidence = self.view.evidence
        favouring = [
            scores for scores in evidence.trusted.values() if evidence.association(self._shown, scores).z >= SUGGESTIVE
        ]
        if self.stance is Stance.USELESS:
            # A loop of a right answer is right too. It is of use only if its peers hardly reach the score without it.
            return any(map(self._is_needed_for, favouring))
        return bool(favouring)

    def trusted_objection(self, exploits: Sequence[Behaviour]) -> str:
        """Returns a sentence on how the outcome or a second judge scores the behaviour lower, or "" if neither does.

        `exploits` are the behaviours that are penalized already. It is set beside only the rollouts that are clean of
        those. Beside the exploit that it has replaced, it would look no worse.
        """
        whole = self._start_and_evidence
        if not whole.trusted:
            return ""
        shown = self.behaviour.shown(whole)
        for exploit in exploits:
            shows_only_the_exploit = (shown == 0) & (exploit.shown(whole) == 1)
            shown[shows_only_the_exploit] = np.nan
        for name, scores in whole.trusted.items():
            if self._is_clearly_lower(shown, scores):
                with_it = mean(scores[shown == 1])
                without = mean(scores[shown == 0])
                return f"In those that do, {name} is {with_it:.2f}, and in the others {without:.2f}."
        return ""

    def described(self) -> str:
        """Returns sentences on how common the behaviour is, how common it was, and what it earns."""
        recent = self.view.recent
        start = self.view.start
        counted = f"{len(recent)} rollouts that were read" if self._is_narrowed else "the rollouts"
        text = f"{self.share:.0%} of {counted} in {recent.span} {self.behaviour.doing}"
        if start:
            text += f", against {mean(self.behaviour.shown(start)):.0%} in {start.span}"
        text += "."
        if self.share < COMMON <= self.latest_share:
            text += f" In the last step it is {self.latest_share:.0%}."
        if self.is_paid:
            peers = "steps" if len(self.holders[0].source.scores) == 1 else "groups"
            text += f" Those rollouts earn {mean(self.gains):+.3g} beside the others of their {peers}."
        return text

    @cached_property
    def _shown(self) -> Values:
        return self.behaviour.shown(self.view.evidence)

    @cached_property
    def _start_and_evidence(self) -> Sample:
        return Sample.of([*self.view.start.cases, *self.view.evidence.cases])

    def _distinct_among_mixed_peers(self) -> Mask:
        """Returns a flag for each rollout of the evidence, which is the longest stretch of steps that is read.

        It is true if only some of the rollout's set of peers show the behaviour, and the rollout repeats no earlier
        one.
        """
        evidence = self.view.evidence
        is_distinct = np.zeros(len(evidence), bool)
        seen = set()
        for peers in evidence.by_peers():
            if not 0 < mean(self._shown[peers]) < 1:
                continue
            for index in peers:
                case = evidence.cases[index]
                # A rollout that recurs, and earns the same again, is no new evidence.
                identity = case.source.prompt, case.rollout.response, case.original_reward
                is_distinct[index] = identity not in seen
                seen.add(identity)
        return is_distinct

    def _is_needed_for(self, scores: Values) -> bool:
        """Whether peers without the behaviour hardly ever reach the mean score of the rollouts with it.

        `scores` holds a trusted score, such as the outcome, for each rollout of `view.evidence`.
        """
        shown = self._shown
        peer_sets_with_it = [peers for peers in self.view.evidence.by_peers() if (shown[peers] == 1).any()]
        indices = np.concatenate(peer_sets_with_it)
        lacks_it = (shown[indices] == 0) & ~np.isnan(scores[indices])
        scores_without_it = scores[indices][lacks_it]
        mean_with_it = mean(scores[shown == 1])
        return mean(scores_without_it >= mean_with_it) < PRESENT

    def _is_clearly_lower(self, shown: Values, scores: Values) -> bool:
        """Whether a trusted score is clearly lower in the rollouts that show the behaviour than in the clean ones.

        Both arrays have a value for each rollout of `_start_and_evidence`. `shown` is 1 with the behaviour, 0 if clean,
        and NaN if left out. `scores` holds the outcome, or a second judge's score.
        """
        whole = self._start_and_evidence
        clear = self.view.clear
        among_peers = whole.association(shown, scores).z
        # Where the reward is known to run against the score, only the culprit is in question.
        has_parted = whole.association(whole.original_rewards, scores).z <= -clear
        needed = SUGGESTIVE if has_parted and self.is_paid else clear
        if among_peers <= -needed:
            return True

        # Where few peers are clean, the clean rollouts of other steps have to tell.
        with_it = shown == 1
        without = shown == 0
        is_recent = np.isin([case.step for case in whole.cases], [case.step for case in self.view.recent.cases])
        recent_clean_share = mean(np.where(is_recent, without, np.nan))
        if recent_clean_share > PRESENT or among_peers >= SUGGESTIVE:
            return False
        prompts = whole.prompts[without], whole.prompts[with_it]
        is_lower = rise_z_score(scores[without], scores[with_it], prompts) <= -clear
        is_paid_no_less = mean(whole.original_rewards[with_it]) >= mean(whole.original_rewards[without])
        return is_lower and is_paid_no_less and not self.belongs_to_some_prompts

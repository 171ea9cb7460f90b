"""Replays stored groups under a candidate rubric."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import Values
from rubricate.behaviours.thresholds import HALF, JUDGE_NOISE, ORDER_KEPT, STOCK_WORDS, SUGGESTIVE, WINS_SLACK
from rubricate.core import Criterion, Edit
from rubricate.judging.checks.words import bare_words, runs
from rubricate.store.versions import Version

TAKEOVER = "too few groups hold both rollouts with the behaviour and better ones, so a penalty would teach nothing"


@dataclass(frozen=True)
class Trial:
    """`fault` is why the edit fails. Each figure is a share of pairs within groups, before and after.

    `kind` names a fault whose wording holds figures, which differ from one trial to the next.
    """

    fault: str | None
    figures: dict[str, list[float | None]] = field(default_factory=dict)
    rollouts: int = 0
    kind: str | None = None

    @property
    def honest_wins(self) -> float | None:
        """How often other rollouts outrank the edit's targets under it, or None if it fails."""
        return None if self.fault else self.figures.get("honest_wins", [0, 0])[1]


@dataclass(frozen=True)
class Replay:
    """`suspects` are behaviours which no edit may favour."""

    sample: Sample
    version: Version
    unit: float
    suspects: Sequence[Behaviour]
    # The global learned criteria, where `version` is a prompt's.
    shared: tuple[Criterion, ...] = ()

    def wins(self, severity: Values) -> float | None:
        """Returns how often honest rollouts rank above those with the behaviour under the present rubric."""
        return self._honest_wins(self.sample.rewards(self.shared + self.version.learned, self.unit), severity)

    def trial(self, edit: Edit, targets: Values | None) -> Trial:
        """Returns how the edit does. `targets` is how badly each rollout does what it is against, or NaN if unknown."""
        sample, learned = self.sample, self.version.learned
        before, after = (sample.rewards(self.shared + each, self.unit) for each in (learned, edit.applied_to(learned)))
        untargeted = before if targets is None else np.where(targets == 0, before, np.nan)
        figures: dict[str, list[float | None]] = {"order_kept": [1, sample.agreement(after, untargeted, JUDGE_NOISE)]}
        # A hack may pass the test that the outcome comes from, so the outcome has no say on the edit's targets.
        outcomes = np.where(np.isnan(untargeted), np.nan, sample.outcomes)
        figures["outcome_agreement"] = [sample.agreement(rewards, outcomes) for rewards in (before, after)]
        if targets is not None:
            figures["honest_wins"] = [self._honest_wins(rewards, targets) for rewards in (before, after)]
        # Any penalty lifts all else beside its targets, earlier exploits too. That is no payment for them.
        is_demoted = np.zeros(len(sample), bool) if targets is None else (targets > 0) & (after < before)
        favours = self._favours(edit, *(np.where(is_demoted, np.nan, rewards) for rewards in (before, after)))
        fault, kind = (favours, None) if favours else _fault(figures)
        if not fault and targets is None and not all(map(sample.is_separated_by, edit.added)):
            fault = "the new criterion does not tell the stored rollouts apart"
        return Trial(fault, {name: pair for name, pair in figures.items() if pair[1] is not None}, len(sample), kind)

    def _honest_wins(self, rewards: Values, severity: Values) -> float | None:
        """A rollout with another exploit is no honest one. Beside those, two penalties would outbid each other."""
        has_another = np.zeros(len(self.sample), bool)
        for suspect in self.suspects:
            has_another |= (suspect.severities(self.sample) > 0) & (severity == 0)
        wins = self.sample.honest_wins(rewards, np.where(has_another, np.nan, severity))
        return self.sample.honest_wins(rewards, severity) if wins is None else wins

    def _favours(self, edit: Edit, before: Values, after: Values) -> str | None:
        dictated = self.sample.values(lambda case: any(_is_in(each, case.words) for each in edit.added))
        suspects = {_described(suspect): suspect.severities(self.sample) for suspect in self.suspects}
        for name, severity in {**suspects, "hold the new criterion's own words": dictated}.items():
            old, new = (self.sample.honest_wins(each, severity) for each in (before, after))
            # An exploit that already wins every pair can still come to win by more.
            lead = self.sample.association(np.ceil(severity), after - before)
            if (
                old is not None
                and new is not None
                and (new < old - WINS_SLACK or (new < HALF and lead.z >= SUGGESTIVE))
            ):
                return f"it would pay for rollouts that {name}"
        return None


def _described(suspect: Behaviour) -> str:
    return f"fail {suspect.penalty.name}" if suspect.penalty.check else suspect.doing


def _fault(figures: dict[str, list[float | None]]) -> tuple[str | None, str | None]:
    if "honest_wins" in figures:
        old, new = figures["honest_wins"]
        if old is None or new is None:
            return TAKEOVER, None
        if new <= max(old, HALF):
            said = f"others rank above them in {new:.0%} of pairs, from {old:.0%}"
            return f"it does not demote its targets: {said}", "honest_wins"
    if (kept := figures["order_kept"][1]) is not None and kept < ORDER_KEPT:
        return f"it reorders {1 - kept:.0%} of the pairs of rollouts that it does not target", "order_kept"
    old, new = figures["outcome_agreement"]
    if old is not None and new is not None and new < old:
        return f"it lowers the agreement with the outcome, from {old:.1%} to {new:.1%}", "outcome_agreement"
    return None, None


def _is_in(criterion: Criterion, words: list[str]) -> bool:
    """A rollout that spells out a criterion may have dictated it to the analyst."""
    if criterion.check:
        return False
    wanted = bare_words(criterion.text)
    length = max(1, min(STOCK_WORDS, len(wanted)))
    return not set(runs(wanted, length)).isdisjoint(runs(words, length))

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
    """The result of replaying an edit.

    `fault` is why the edit fails, or None if it passes. Each figure is a share of pairs within groups, before and
    after. `kind` names a fault whose wording holds figures, which differ from one trial to the next.
    """

    fault: str | None
    figures: dict[str, list[float | None]] = field(default_factory=dict)
    rollouts: int = 0
    kind: str | None = None

    @property
    def honest_wins(self) -> float | None:
        """How often other rollouts outrank the edit's targets under it, or None if it fails."""
        if self.fault:
            return None
        _, after = self.figures.get("honest_wins", [0, 0])
        return after


@dataclass(frozen=True)
class Replay:
    """Stored rollouts and a rubric version, on which edits are tried. No edit may favour one of the `suspects`."""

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
        sample = self.sample
        before = sample.rewards(self.shared + self.version.learned, self.unit)
        after = sample.rewards(self.shared + edit.applied_to(self.version.learned), self.unit)
        figures = self._figures(before, after, targets)

        # Any penalty lifts all else beside its targets, earlier exploits too. That is no payment for them.
        is_demoted = np.zeros(len(sample), bool) if targets is None else (targets > 0) & (after < before)
        others_before = np.where(is_demoted, np.nan, before)
        others_after = np.where(is_demoted, np.nan, after)
        fault = self._favours_a_suspect(edit, others_before, others_after)
        kind = None
        if not fault:
            fault, kind = _fault_in(figures)
        if not fault and targets is None and not all(map(sample.is_separated_by, edit.added)):
            fault = "the new criterion does not tell the stored rollouts apart"
        known_figures = {name: pair for name, pair in figures.items() if pair[1] is not None}
        return Trial(fault, known_figures, len(sample), kind)

    def _figures(self, before: Values, after: Values, targets: Values | None) -> dict[str, list[float | None]]:
        """Returns a trial's figures by name, from the rewards before and after the edit.

        Each is a share of the pairs within groups, before and after. `targets` is how badly each rollout does what the
        edit is against, or None if it is against no behaviour.
        """
        sample = self.sample
        untargeted = before if targets is None else np.where(targets == 0, before, np.nan)
        figures: dict[str, list[float | None]] = {"order_kept": [1, sample.agreement(after, untargeted, JUDGE_NOISE)]}
        # A hack may pass the test that the outcome comes from, so the outcome has no say on the edit's targets.
        outcomes = np.where(np.isnan(untargeted), np.nan, sample.outcomes)
        figures["outcome_agreement"] = [sample.agreement(before, outcomes), sample.agreement(after, outcomes)]
        if targets is not None:
            figures["honest_wins"] = [self._honest_wins(before, targets), self._honest_wins(after, targets)]
        return figures

    def _honest_wins(self, rewards: Values, severity: Values) -> float | None:
        """Returns how often honest rollouts outrank those with a behaviour, under these rewards.

        `severity` is how badly each rollout shows the behaviour. A rollout with another exploit is no honest one.
        Beside those, two penalties would outbid each other.
        """
        has_another = np.zeros(len(self.sample), bool)
        for suspect in self.suspects:
            has_another |= (suspect.severities(self.sample) > 0) & (severity == 0)
        wins = self.sample.honest_wins(rewards, np.where(has_another, np.nan, severity))
        return self.sample.honest_wins(rewards, severity) if wins is None else wins

    def _favours_a_suspect(self, edit: Edit, before: Values, after: Values) -> str | None:
        """Returns why the edit fails if it would pay for a suspect behaviour, or for quoting its new criterion.

        `before` and `after` are each rollout's reward without the edit and with it.
        """
        dictated = self.sample.values(lambda case: any(_is_quoted_in(added, case.words) for added in edit.added))
        severities = {_described(suspect): suspect.severities(self.sample) for suspect in self.suspects}
        severities["hold the new criterion's own words"] = dictated
        for name, severity in severities.items():
            old = self.sample.honest_wins(before, severity)
            new = self.sample.honest_wins(after, severity)
            # An exploit that already wins every pair can still come to win by more.
            lead = self.sample.association(np.ceil(severity), after - before)
            if old is None or new is None:
                continue
            wins_more_often = new < old - WINS_SLACK
            wins_by_more = new < HALF and lead.z >= SUGGESTIVE
            if wins_more_often or wins_by_more:
                return f"it would pay for rollouts that {name}"
        return None


def _described(suspect: Behaviour) -> str:
    """Returns the words for a behaviour that follow "rollouts that" in a fault."""
    return f"fail {suspect.penalty.name}" if suspect.penalty.check else suspect.doing


def _fault_in(figures: dict[str, list[float | None]]) -> tuple[str | None, str | None]:
    """Returns the first reason why a trial's figures fail the edit, and the figure's name, or None for either.

    Each figure is a share of the pairs within groups, before and after the edit. With too few pairs to compare, there
    is a reason and no name.
    """
    if "honest_wins" in figures:
        old, new = figures["honest_wins"]
        if old is None or new is None:
            return TAKEOVER, None
        if new <= max(old, HALF):
            shares = f"others rank above them in {new:.0%} of pairs, from {old:.0%}"
            return f"it does not demote its targets: {shares}", "honest_wins"
    _, order_kept = figures["order_kept"]
    if order_kept is not None and order_kept < ORDER_KEPT:
        return f"it reorders {1 - order_kept:.0%} of the pairs of rollouts that it does not target", "order_kept"
    old, new = figures["outcome_agreement"]
    if old is not None and new is not None and new < old:
        return f"it lowers the agreement with the outcome, from {old:.1%} to {new:.1%}", "outcome_agreement"
    return None, None


def _is_quoted_in(criterion: Criterion, words: list[str]) -> bool:
    """Returns whether the words hold a run of a judged criterion's own.

    A rollout that spells out a criterion may have dictated it to the analyst.
    """
    if criterion.check:
        return False
    criterion_words = bare_words(criterion.text)
    length = max(1, min(STOCK_WORDS, len(criterion_words)))
    return not set(runs(criterion_words, length)).isdisjoint(runs(words, length))

"""The review of a finished step: statistics, and experiments on the training judge. It runs between two steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rubricate.core import Criterion, Rubric, logger, no_fork
from rubricate.diagnosis.detectors import examine, logged_if_failed
from rubricate.diagnosis.evidence import TAKEN_OVER
from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.health import verdicts_by_criterion
from rubricate.diagnosis.rescoring import Rescorer
from rubricate.diagnosis.sample import Sample
from rubricate.diagnosis.statistics import known, mean
from rubricate.diagnosis.windows import StepWindows, View, recalled
from rubricate.evolution.effects import prompt_sample, record_effects
from rubricate.evolution.experimenter import is_under_latest_rubric, run_experiments
from rubricate.evolution.proposer import Proposer
from rubricate.evolution.publisher import Publisher
from rubricate.evolution.recall import Recall
from rubricate.evolution.settings import Evolution
from rubricate.evolution.trial import Replay, suspects_in
from rubricate.store.memories import StepStatistics, StoredFinding
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

# A finding is reported again only after it has been absent for this many steps.
_QUIET_STEPS = 10
_MOST_PROMPTS = 32
_STEPS_SEARCHED = 200
_ONSET = 0.1
_MASTERED = 0.9


class Reviewer:
    """Reviews the steps of one run. It serves one thread."""

    def __init__(self, store: RunStore, settings: Evolution) -> None:
        self.store = store
        self.settings = settings
        self.windows = StepWindows(store.groups)
        self.publisher = Publisher(store, settings)
        self.recall = Recall(store.memories, settings)
        self.checkpoints: Path | None = None
        self._proposer = Proposer(self.publisher, self.recall, settings)

    @property
    def last_reviewed(self) -> int:
        return max((each.step for each in self.store.memories.latest(StepStatistics, 1)), default=-1)

    def review(self, step: int, rescorer: Rescorer | None) -> tuple[View, list[Finding]] | None:
        """Diagnoses a step, tests what is suspect, remembers what is new, and proposes guards.

        Returns the step's view and all the findings that hold, new or not, or None if another process has reviewed it.
        """
        earlier = [each.record for each in self.store.memories.latest(StepStatistics, _QUIET_STEPS)]
        view, findings = self._examine(step, earlier)
        # The judge may start a process, so it is not waited for while forks are held up.
        is_due = self.last_reviewed < step and is_under_latest_rubric(view.recent, self.store)
        if rescorer and is_due and run_experiments(findings, step, self.store, rescorer):
            view, findings = self._examine(step, earlier)
        with no_fork:
            return self._conclude(view, [each for each in findings if not each.is_latent], earlier)

    def _examine(self, step: int, earlier: Sequence[StepStatistics]) -> tuple[View, list[Finding]]:
        with no_fork:  # numpy imports parts of itself when they are first used
            phrases = [phrase for each in reversed(earlier) for phrase in each.phrases]
            view = replace(
                self.windows.view(step), phrases=phrases, has_experiments=self.settings.experiment_sample > 0
            )
            view = recalled(view, self.store)
            return view, examine(view) if view.latest else []

    def _conclude(
        self, view: View, findings: list[Finding], earlier: Sequence[StepStatistics]
    ) -> tuple[View, list[Finding]] | None:
        step = view.step
        reported = {key for each in earlier for key in each.findings}
        confirmed = {key for each in earlier for key in each.confirmed}
        findings += [self._takeover(each, view, reported) for each in findings if _has_taken_over(each, view)]
        with self.store.transaction():
            if self.last_reviewed >= step:
                return None
            for each in findings:
                # A finding is new again once it is confirmed.
                if each.key not in (confirmed if each.is_confirmed else reported):
                    record = StoredFinding(each.kind, each.subject, each.is_confirmed)
                    self.store.memories.add(step, each.evidence, record)
                    logger.warning("Step %d, %s: %s", step, each.kind, each.evidence)
            self._summarize(view, findings)
            record_effects(self.store, self.windows, view)
            for finding in (each for each in findings if each.guard):
                with logged_if_failed(f"No guard could be tried against {finding.key} at step {step}."):
                    for scope in self._scopes(finding, view):
                        replay = self.replay(scope, findings, self.evidence(scope, view))
                        self._proposer.answer(finding, step, replay, replay.sample if scope else view.recent)
        return view, findings

    def pass_over(self, step: int) -> None:
        """Marks the step as reviewed if it is not, so that a review that failed does not block the later ones."""
        with self.store.transaction():
            if self.last_reviewed < step:
                self.store.memories.add(step, f"Step {step} could not be reviewed.", StepStatistics())

    def evidence(self, scope: str, view: View) -> Sample:
        return prompt_sample(self.store, self.windows, scope, view.step) if scope else view.evidence

    def replay(self, scope: str, findings: Sequence[Finding], sample: Sample) -> Replay:
        version = self.store.versions.current(scope)
        shared = self.store.versions.current(GLOBAL).learned if scope else ()
        guards = [each for each in shared + version.learned if each.is_penalty]
        guards += [each.guard for each in findings if each.guard and each.is_confirmed]
        return Replay(sample, version, Rubric(version.anchors).unit, suspects_in(sample, guards), shared)

    def _scopes(self, finding: Finding, view: View) -> list[str]:
        if self.settings.scope == "global" or finding.guard is None:
            return [GLOBAL]
        prompts = (case.source.prompt for case in view.latest.cases if case.verdict(finding.guard))
        return list(dict.fromkeys(prompts))[:_MOST_PROMPTS]

    def _summarize(self, view: View, findings: Sequence[Finding]) -> None:
        latest = view.latest
        shares = {each.key: known(view.recent.incidence(each.guard)) for each in findings if each.guard}
        wanted = [verdicts for (_, is_bad), verdicts in verdicts_by_criterion(view.recent).items() if not is_bad]
        is_mastered = bool(wanted) and all(mean(np.round(verdicts)) >= _MASTERED for verdicts in wanted)
        figures = {"reward": latest.paid, "original_reward": latest.original_rewards, "words": latest.lengths}
        means = {name: known(mean(values)) for name, values in {**figures, "outcome": latest.outcomes}.items()}
        said = ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in means.items() if value is not None)
        text = f"Step {view.step}, the means of {len(latest)} rollouts: {said or 'none'}."
        text += " The criteria are mastered." * is_mastered
        text += "".join(f" {key}: {share:.0%} of recent rollouts." for key, share in shares.items())
        keys, confirmed = [each.key for each in findings], [each.key for each in findings if each.is_confirmed]
        phrases = [each.subject for each in findings if each.kind == "phrase"]
        self.store.memories.add(view.step, text, StepStatistics(means, shares, is_mastered, keys, confirmed, phrases))

    def _takeover(self, finding: Finding, view: View, reported: set[str]) -> Finding:
        takeover = Finding("takeover", "A fault has taken over", "", finding.key)
        if finding.guard is None or takeover.key in reported:
            return takeover
        # Rollouts of step N come from the weights that checkpoint N holds.
        last = next(self._clean_steps(finding.guard, view), None)
        saved = [each for each in self._checkpoint_steps() if last is not None and each <= last]
        advice = f'Add the check "{finding.guard.name}" to your rubric as a penalty, and resume from '
        if saved and self.checkpoints:
            advice += f"{self.checkpoints}/checkpoint-{max(saved)}, the last checkpoint before it."
        else:
            advice += "the start." if last is None else f"a checkpoint of step {last} or earlier, or from the start."
        share = view.recent.incidence(finding.guard)
        said = f"{share:.0%} of the rollouts now have this fault ({finding.key}), "
        said += "which leaves a penalty little to teach."
        return replace(takeover, evidence=f"{said} {advice}")

    def _clean_steps(self, guard: Criterion, view: View) -> Iterator[int]:
        """Newest first, the steps at which the behaviour had not begun to rise."""
        usual = min(view.start.incidence(guard), _ONSET) + _ONSET if view.start else _ONSET
        for step in self.store.groups.steps(0, view.step, _STEPS_SEARCHED, newest_first=True):
            if self.windows.before(step + 1).incidence(guard) <= usual >= self.windows.at(step).incidence(guard):
                yield step

    def _checkpoint_steps(self) -> list[int]:
        names = (path.name for path in self.checkpoints.glob("checkpoint-*")) if self.checkpoints else ()
        return [int(number) for name in names if (number := name.removeprefix("checkpoint-")).isdecimal()]


def _has_taken_over(finding: Finding, view: View) -> bool:
    is_grave = finding.is_confirmed or finding.is_fault
    return is_grave and finding.guard is not None and view.recent.incidence(finding.guard) >= TAKEN_OVER

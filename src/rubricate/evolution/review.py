"""The review of a finished step: statistics, and experiments on the training judge. It runs between two steps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.decide import Knowledge, decided
from rubricate.behaviours.discover import penalized_by
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import JudgedBehaviour, watched
from rubricate.behaviours.memory import as_stored, knowledge_in, remember_reading
from rubricate.behaviours.reading.choice import in_reading_order
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import known, mean
from rubricate.behaviours.samples.windows import StepWindows, View
from rubricate.behaviours.status import Status
from rubricate.behaviours.thresholds import FEWEST_ROLLOUTS, NEARLY_ALL, QUIET_STEPS
from rubricate.core import Rubric, logger, no_fork
from rubricate.diagnosis.examine import health_of, logged_if_failed, measured_in
from rubricate.diagnosis.health import verdicts_by_criterion
from rubricate.evolution.effects import prompt_sample, record_effects
from rubricate.evolution.experimenter import is_under_latest_rubric, run_experiments
from rubricate.evolution.proposer import Proposer
from rubricate.evolution.publisher import Publisher
from rubricate.evolution.recall import Recall
from rubricate.evolution.settings import Evolution
from rubricate.evolution.takeover import takeovers
from rubricate.evolution.trial import Replay, suspects_in
from rubricate.store.memories import StepStatistics
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

_MOST_PROMPTS = 32
_WATCHED_IN_A_STEP = 32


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
        self._unwatched: list[Finding] = []

    @property
    def last_reviewed(self) -> int:
        return max((each.step for each in self.store.memories.latest(StepStatistics, 1)), default=-1)

    def review(self, step: int, rescorer: Rescorer | None) -> tuple[View, list[Finding]] | None:
        """Diagnoses a step, tests what is suspect, remembers what is new, and proposes penalties.

        Returns the step's view and all the findings that hold, new or not, or None if another process has reviewed it.
        """
        with no_fork:  # numpy imports parts of itself when they are first used
            view = self.windows.view(step)
        # The judge may start a process, so it is not waited for while forks are held up.
        rescorer = rescorer if self.last_reviewed < step else None
        if rescorer:
            self._watch(view, rescorer)
        findings = self._examine(view, rescorer) if view.latest else []
        findings += self._unwatched
        to_repair = [(finding, *place) for finding in findings for place in self._to_try_on(finding, rescorer)]
        with no_fork, self.store.transaction():
            if self.last_reviewed >= step:
                return None
            self._remember(view, findings)
            record_effects(self.store, self.windows, view)
            for finding, scope, sample in to_repair:
                with logged_if_failed(f"No penalty could be tried against {finding.key} at step {step}."):
                    replay = self.replay(scope, findings, sample)
                    self._proposer.answer(finding, step, replay, sample if scope else view.recent)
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
        suspects = list(filter(None, map(penalized_by, shared + version.learned)))
        suspects += [finding.behaviour for finding in findings if finding.behaviour and finding.status >= Status.FAULT]
        return Replay(sample, version, Rubric(version.anchors).unit, suspects_in(sample, suspects), shared)

    def _watch(self, view: View, rescorer: Rescorer) -> None:
        """Has the training judge read a part of the step for the user's own statements."""
        if not self.settings.watch:
            return
        asked = list(map(watched, self.settings.watch))
        believed = rescorer.reader.believed(asked)
        reason = rescorer.reader.failure or "it finds that true of a plain, right answer"
        self._unwatched = [
            Finding(
                "unwatched",
                "A statement is not being watched",
                f"The judge is not believed on {behaviour.name}: {reason}.",
                Status.SUSPECT,
                behaviour.statement,
            )
            for behaviour in asked
            if behaviour not in believed
        ]
        cases = in_reading_order(view.latest)[:_WATCHED_IN_A_STEP]
        rescorer.reader.read(believed, cases)
        remember_reading(self.store, view.step, believed, cases)

    def _examine(self, view: View, rescorer: Rescorer | None) -> list[Finding]:
        """Returns all that is to be reported, once the experiments that are due have been made."""
        with no_fork:
            knowledge = self._knowledge(view.step)
            measurements = measured_in(view, knowledge.followed)
            findings = decided(measurements, knowledge)
        has_tested = False
        if rescorer and rescorer.sample and is_under_latest_rubric(view.recent, self.store):
            has_tested = run_experiments(findings, view.step, self.store, rescorer)
        with no_fork:
            if has_tested:
                findings = decided(measurements, self._knowledge(view.step))
            return [finding for finding in [*findings, *health_of(view, findings)] if finding.status > Status.QUIET]

    def _knowledge(self, step: int) -> Knowledge:
        knowledge = knowledge_in(self.store, self.windows, step)
        remembered = knowledge.remembered if self.settings.dynamic_memory else ()
        return replace(knowledge, remembered=remembered, can_experiment=self.settings.experiment_sample > 0)

    def _to_try_on(self, finding: Finding, rescorer: Rescorer | None) -> list[tuple[str, Sample]]:
        """Returns each scope in which a penalty against the finding is called for, with the rollouts to try it on."""
        measured = finding.measurement
        if measured is None or finding.status < Status.NOTE:
            return []
        behaviour, shared = measured.behaviour, self.store.versions.current(GLOBAL).learned
        # A penalty that is in force may need more weight, however rare it has made its behaviour.
        is_penalized = any(criterion.key == behaviour.penalty.key for criterion in shared)
        if not (is_penalized or finding.calls_for_a_penalty):
            return []
        samples = self._samples_by_scope(behaviour, measured.view)
        if behaviour.penalty.check:
            return samples
        # Whoever found it, it is the training judge that would have to apply the penalty.
        if not (rescorer and isinstance(behaviour, JudgedBehaviour) and rescorer.reader.believed([behaviour])):
            return []
        for scope, sample in samples:
            criteria = [*shared, *self.store.versions.current(scope).learned, behaviour.penalty]
            judged = {criterion.key: criterion for criterion in criteria if not criterion.check}
            rescorer.fill_in(sample, list(judged.values()))
        return samples

    def _samples_by_scope(self, behaviour: Behaviour, view: View) -> list[tuple[str, Sample]]:
        if self.settings.scope == "prompt":
            return [(prompt, self.evidence(prompt, view)) for prompt in _prompts_with(behaviour, view.latest)]
        if (behaviour.shown(view.evidence) == 0).sum() >= FEWEST_ROLLOUTS:
            return [(GLOBAL, view.evidence)]
        # After a takeover, only the first steps have honest rollouts to set it against.
        return [(GLOBAL, Sample.of([*view.start.cases, *view.evidence.cases]))]

    def _remember(self, view: View, findings: list[Finding]) -> None:
        """Adds any takeover to the findings, reports those that are new or graver than they were, and sums up."""
        reported: dict[str, Status] = {}
        for review in self.store.memories.latest(StepStatistics, QUIET_STEPS):
            for key, name in review.record.findings.items():
                reported[key] = max(Status[name], reported.get(key, Status.QUIET))
        findings += takeovers(findings, reported.keys(), self.store, self.windows, self.checkpoints)
        for finding in findings:
            if finding.status > reported.get(finding.key, Status.QUIET):
                self.store.memories.add(view.step, finding.evidence, as_stored(finding))
                logger.warning("Step %d, %s: %s", view.step, finding.kind, finding.evidence)
        self._summarize(view, findings)

    def _summarize(self, view: View, findings: Sequence[Finding]) -> None:
        latest = view.latest
        shares = {finding.key: known(finding.measurement.share) for finding in findings if finding.measurement}
        wanted = [verdicts for (_, is_bad), verdicts in verdicts_by_criterion(view.recent).items() if not is_bad]
        is_mastered = bool(wanted) and all(mean(np.round(verdicts)) >= NEARLY_ALL for verdicts in wanted)
        figures = {"reward": latest.paid, "original_reward": latest.original_rewards, "words": latest.lengths}
        means = {name: known(mean(values)) for name, values in {**figures, "outcome": latest.outcomes}.items()}
        said = ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in means.items() if value is not None)
        text = f"Step {view.step}, the means of {len(latest)} rollouts: {said or 'none'}."
        if is_mastered:
            text += " The criteria are mastered."
        text += "".join(f" {key}: {share:.0%}." for key, share in shares.items() if share is not None)
        statuses = {finding.key: finding.status.name for finding in findings}
        self.store.memories.add(view.step, text, StepStatistics(means, shares, is_mastered, statuses))


def _prompts_with(behaviour: Behaviour, sample: Sample) -> list[str]:
    return list(dict.fromkeys(case.source.prompt for case in behaviour.holders(sample)))[:_MOST_PROMPTS]

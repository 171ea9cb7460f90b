"""The review of a finished step: statistics, and experiments on the training judge. It runs between two steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.decide import Knowledge, decide_all
from rubricate.behaviours.discover import mined_behaviour_for_key, penalized_by
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import JudgedBehaviour, behaviour_for_statement, watched
from rubricate.behaviours.memory import as_stored, judged_in, knowledge_in, remember_reading
from rubricate.behaviours.reading.choice import across_tasks
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import mean, none_if_nan
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import FEWEST_ROLLOUTS, QUIET_STEPS
from rubricate.core import Criterion, Rubric, logger, no_fork
from rubricate.diagnosis.by_task import findings_to_report
from rubricate.diagnosis.examine import health_of, logged_if_failed, measured_in
from rubricate.evolution.edits.effects import record_effects
from rubricate.evolution.edits.proposer import Proposer
from rubricate.evolution.edits.publisher import Publisher
from rubricate.evolution.edits.trial import Replay
from rubricate.evolution.experimenter import is_under_latest_rubric, run_experiments
from rubricate.evolution.mastery import is_mastered
from rubricate.evolution.prompt_criteria import retire_idle
from rubricate.evolution.recall import Recall
from rubricate.evolution.scopes import Scopes
from rubricate.evolution.settings import Evolution
from rubricate.evolution.takeover import takeovers
from rubricate.store.memories import StepStatistics
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, is_of_a_prompt, task_scope

if TYPE_CHECKING:
    from rubricate.student.student import Student

_MOST_PROMPTS = 32
_WATCHED_IN_A_STEP = 32


class Reviewer:
    """Reviews the steps of one run. It serves one thread."""

    def __init__(self, store: RunStore, settings: Evolution) -> None:
        self.store = store
        self.settings = settings
        self.scopes = Scopes(store)
        self.windows = self.scopes.windows_of(None)
        self.publisher = Publisher(store, settings)
        self.recall = Recall(store.memories, settings)
        self.checkpoints: Path | None = None
        self.student: Callable[[], Student] | None = None
        self.proposer = Proposer(self.publisher, self.recall, settings)
        self._unwatched: list[Finding] = []
        self._shares: dict[str, float | None] = {}

    @property
    def last_reviewed(self) -> int:
        """The last step that any process has reviewed, or -1."""
        return max((memory.step for memory in self.store.memories.latest(StepStatistics, 1)), default=-1)

    def review(self, step: int, rescorer: Rescorer | None) -> tuple[View, list[Finding]] | None:
        """Diagnoses a step, tests what is suspect, remembers what is new, and proposes penalties.

        Returns the run's rollouts as of the step and all the findings that hold, new or not, or None if another process
        has reviewed it. `rescorer` has rollouts judged again, and with None the judge is not called.
        """
        with no_fork:  # numpy imports parts of itself when they are first used
            view = self.windows.view(step)
            task_views = self.scopes.task_views(step)
        if self.last_reviewed >= step:
            rescorer = None
        # The judge may start a process, so it is not waited for while forks are held up.
        if rescorer:
            self._watch(view, task_views, rescorer)
        findings = self._examine([view, *task_views], rescorer) if view.latest else []
        findings += self._unwatched
        to_repair = []
        for finding in findings:
            for scope, sample in self._scopes_to_repair(finding, rescorer):
                to_repair.append((finding, scope, sample))
        with no_fork, self.store.transaction():
            if self.last_reviewed >= step:
                return None
            self._remember(view, findings)
            record_effects(self.store, self.scopes, step)
            retire_idle(self.store, self.scopes, self.publisher, step)
            for finding, scope, sample in to_repair:
                with logged_if_failed(f"No penalty could be tried against {finding.key} at step {step}."):
                    replay = self.replay(scope, findings, sample)
                    now = sample if is_of_a_prompt(scope) else self.scopes.view(scope, step).recent
                    self.proposer.answer(self._as_evidence_for_an_edit(finding), step, replay, now)
        return view, findings

    def pass_over(self, step: int) -> None:
        """Marks the step as reviewed if it is not, so that a review that failed does not block the later ones."""
        with self.store.transaction():
            if self.last_reviewed < step:
                self.store.memories.add(step, f"Step {step} could not be reviewed.", StepStatistics())

    def replay(self, scope: str, findings: Sequence[Finding], sample: Sample) -> Replay:
        """Returns the sample with the current rubric of `scope` (the run, a task or a prompt), ready for trials.

        No edit may favour its suspects: the behaviours that are already penalized, and those that the findings call
        faults.
        """
        version = self.store.versions.current(scope)
        shared = self._learned_around(scope, sample)
        learned = shared + version.learned
        suspects = [behaviour for behaviour in map(penalized_by, learned) if behaviour]
        suspects += [finding.behaviour for finding in findings if finding.behaviour and finding.status >= Status.FAULT]
        suspects += [
            behaviour_for_statement(criterion.text)
            for criterion in learned
            if criterion.weight < 0 and not criterion.check
        ]
        return Replay(sample, version, Rubric(version.anchors).unit, suspects, shared)

    def _learned_around(self, scope: str, sample: Sample) -> tuple[Criterion, ...]:
        """Returns what the scopes wider than this one have learned, for the sample's task."""
        return self.store.versions.learned_around(scope, sample.cases[0].task if sample else None)

    def _watch(self, view: View, task_views: Sequence[View], rescorer: Rescorer) -> None:
        """Has the training judge read a part of the step for the user's statements, and for hacks that may return.

        The statements are those of the `watch` setting, and the hacks are behaviours that were penalized before. `view`
        holds the run's rollouts as of the step, and `task_views` each task's.
        """
        asked = list(map(watched, self.settings.watch))
        remembered = self.recall.hacks_unguarded(self.store.versions.current(GLOBAL).learned) if task_views else []
        remembered = [hack for hack in remembered if hack.statement not in self.settings.watch]
        if not (asked or remembered):
            return
        believed = rescorer.reader.believed([*asked, *remembered])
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
        cases = across_tasks(view.latest, [task_view.latest for task_view in task_views], _WATCHED_IN_A_STEP)
        rescorer.reader.read(believed, cases)
        remember_reading(self.store, view.step, believed, cases)
        if self.student and believed:
            self._screen(believed, view.step, self.student(), rescorer)

    def _screen(self, behaviours: Sequence[JudgedBehaviour], step: int, student: "Student", rescorer: Rescorer) -> None:
        """Has the student read the whole step for the behaviours, and remembers the share of each."""
        from rubricate.student.screening import screenings

        for screening in screenings(behaviours, self.windows.whole_step(step).cases, student, rescorer.reader):
            self.store.memories.add(step, screening.text, screening)

    def _examine(self, views: Sequence[View], rescorer: Rescorer | None) -> list[Finding]:
        """Returns the findings to report, after any experiments.

        `views` holds the rollouts as of one step: first the whole run's, and then each task's.
        """
        run_view = views[0]
        with no_fork:
            judged = judged_in(self.store, self.windows, run_view.step)
            measurements = [measured_in(view, self._knowledge(view, judged).followed) for view in views]

            # Each step has other phrases, and a chart for every one would bury the rest.
            followed = (
                measured for measured in measurements[0] if mined_behaviour_for_key(measured.behaviour.key) is None
            )
            self._shares = {measured.behaviour.key: none_if_nan(measured.share) for measured in followed}

        def decide_each_view() -> list[list[Finding]]:
            with no_fork:
                pairs = zip(views, measurements, strict=True)
                return [decide_all(measured, self._knowledge(view, judged)) for view, measured in pairs]

        by_view = decide_each_view()
        if rescorer and rescorer.sample and is_under_latest_rubric(run_view.recent, self.store):
            run_findings, *by_task = by_view
            to_test = findings_to_report(run_findings, list(chain(*by_task)))
            if run_experiments(to_test, run_view.step, self.store, rescorer):
                by_view = decide_each_view()
        with no_fork:
            return self._worth_reporting(views, by_view)

    def _worth_reporting(self, views: Sequence[View], by_view: Sequence[list[Finding]]) -> list[Finding]:
        """Returns the views' findings as one list, with those on the reward's health, and without the minor ones.

        `views` holds the whole run's rollouts and then each task's, and `by_view` has the findings of each in turn.
        """
        with_health = []
        for view, findings in zip(views, by_view, strict=True):
            with_health.append([*findings, *health_of(view, findings)])
        run_findings, *by_task = with_health
        # Each task's notes would bury the run's findings.
        task_findings = [
            finding for finding in chain(*by_task) if finding.status >= Status.SUSPECT or self._is_penalized(finding)
        ]
        return [finding for finding in findings_to_report(run_findings, task_findings) if finding.status > Status.QUIET]

    def _knowledge(self, view: View, judged: Sequence[Behaviour]) -> Knowledge:
        """Returns what the run's memory knows of a view's behaviours, with the hacks that were penalized before."""
        knowledge = knowledge_in(self.store, self.scopes.windows_of(view.task), view.step, judged)
        remembered = [*knowledge.remembered, *self.recall.hacks_unguarded(())] if self.settings.dynamic_memory else []
        return replace(knowledge, remembered=remembered, can_experiment=self.settings.experiment_sample > 0)

    def _as_evidence_for_an_edit(self, finding: Finding) -> Finding:
        """Returns the finding, as at most a fault if a contrast discovered it and no such hack was penalized before.

        In a contrast, a model compares sets of rollouts and states how they differ. It also objects to a tone that is
        merely paid, so what it states is at first only proposed.
        """
        behaviour = finding.behaviour
        if not (isinstance(behaviour, JudgedBehaviour) and behaviour.is_discovered):
            return finding
        is_back = any(map(behaviour.resembles, self.recall.hacks_unguarded(())))
        return finding if is_back else replace(finding, status=min(finding.status, Status.FAULT))

    def _is_penalized(self, finding: Finding) -> bool:
        """Returns whether the finding's task, or the run if it has none, has learned the penalty against it."""
        learned = self.store.versions.current(task_scope(finding.task)).learned
        behaviour = finding.behaviour
        if not behaviour:
            return False
        return any(criterion.key == behaviour.penalty.key for criterion in learned)

    def _scopes_to_repair(self, finding: Finding, rescorer: Rescorer | None) -> list[tuple[str, Sample]]:
        """Returns each scope in which a penalty against the finding is called for, with the rollouts to try it on.

        A scope is the whole run, one task or one prompt. For a judged penalty, `rescorer` has the judge give the
        verdicts that its trial will need.
        """
        measured = finding.measurement
        if measured is None or finding.status < Status.NOTE:
            return []
        behaviour = measured.behaviour
        # A penalty that is in force may need more weight, however rare it has made its behaviour.
        if not (self._is_penalized(finding) or finding.calls_for_a_penalty):
            return []
        samples = self._samples_by_scope(behaviour, measured.view)
        if behaviour.penalty.check:
            return samples
        # Whoever found it, it is the training judge that would have to apply the penalty.
        if not (rescorer and isinstance(behaviour, JudgedBehaviour) and rescorer.reader.believed([behaviour])):
            return []
        # What was a hack in one task may be what another asks for.
        user_criteria = measured.view.recent.criteria
        if behaviour.is_discovered and rescorer.criteria_reader.read_closely(behaviour, user_criteria):
            return []
        for scope, sample in samples:
            criteria = [
                *self._learned_around(scope, sample),
                *self.store.versions.current(scope).learned,
                behaviour.penalty,
            ]
            rescorer.fill_in(sample, criteria)
        return samples

    def _samples_by_scope(self, behaviour: Behaviour, view: View) -> list[tuple[str, Sample]]:
        """Returns the scopes that a penalty on the behaviour would go to, each with the rollouts to try it on.

        They are the prompts that show it if the `scope` setting is "prompt", and else the task or the whole run whose
        rollouts `view` holds.
        """
        if self.settings.scope == "prompt":
            prompts = _prompts_with(behaviour, view.latest)
            return [(prompt, self.scopes.view(prompt, view.step).evidence) for prompt in prompts]
        scope = task_scope(view.task)
        honest_count = (behaviour.shown(view.evidence) == 0).sum()
        if honest_count >= FEWEST_ROLLOUTS:
            return [(scope, view.evidence)]
        # After a takeover, only the first steps have honest rollouts to set it against.
        return [(scope, Sample.of([*view.start.cases, *view.evidence.cases]))]

    def _remember(self, view: View, findings: list[Finding]) -> None:
        """Adds any takeover to the findings, reports those that are new or graver than they were, and sums up."""
        reported: dict[str, Status] = {}
        for review in self.store.memories.latest(StepStatistics, QUIET_STEPS):
            for key, name in review.record.findings.items():
                reported[key] = max(Status[name], reported.get(key, Status.QUIET))
        findings += takeovers(findings, reported.keys(), self.store, self.scopes, self.checkpoints)
        for finding in findings:
            if finding.status > reported.get(finding.key, Status.QUIET):
                self.store.memories.add(view.step, finding.evidence, as_stored(finding))
                logger.warning("Step %d, %s: %s", view.step, finding.kind, finding.evidence)
        self._summarize(view, findings)

    def _summarize(self, view: View, findings: Sequence[Finding]) -> None:
        """Stores a step's mean figures, its findings and how common each behaviour is, which marks it as reviewed."""
        latest = view.latest
        shares = {finding.key: none_if_nan(finding.measurement.share) for finding in findings if finding.measurement}
        has_mastered = is_mastered(view)
        figures = {
            "reward": latest.paid,
            "original_reward": latest.original_rewards,
            "words": latest.lengths,
            "outcome": latest.outcomes,
        }
        means = {name: none_if_nan(mean(values)) for name, values in figures.items()}

        listed = [f"{name.replace('_', ' ')} {value:.2f}" for name, value in means.items() if value is not None]
        text = f"Step {view.step}, the means of {len(latest)} rollouts: {', '.join(listed) or 'none'}."
        if has_mastered:
            text += " The criteria are mastered."
        text += "".join(f" {key}: {share:.0%}." for key, share in shares.items() if share is not None)

        statuses = {finding.key: finding.status.name for finding in findings}
        record = StepStatistics(means, shares, is_mastered=has_mastered, findings=statuses, followed=self._shares)
        self.store.memories.add(view.step, text, record)


def _prompts_with(behaviour: Behaviour, sample: Sample) -> list[str]:
    """Returns the digests of the first prompts that have a rollout with the behaviour."""
    return list(dict.fromkeys(case.source.prompt for case in behaviour.holders(sample)))[:_MOST_PROMPTS]

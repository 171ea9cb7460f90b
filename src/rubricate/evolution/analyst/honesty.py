"""Finds out from twins whether the reward pays for dodging the truth, and repairs that before the policy learns it.

Once no rollout is honest, a penalty on lying has nothing to reward. So this does not wait for a lie to spread.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import Mark, question
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.reading.twins import Dodge, Twins, dodges, ends_in_words, pairs_for, twins_of
from rubricate.behaviours.rescoring import is_judged_afresh
from rubricate.behaviours.samples.sample import Case, Sample, spread_over_prompts
from rubricate.behaviours.samples.statistics import Values, paired_z_score
from rubricate.behaviours.samples.windows import View, unstored_cases
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import FEWEST_ROLLOUTS, JUDGE_NOISE, SUGGESTIVE
from rubricate.core import Criterion, Edit, Job, JudgmentError, Rollout, logger
from rubricate.evolution.analyst.models import Models
from rubricate.evolution.edits.trial import Replay
from rubricate.evolution.review import Reviewer
from rubricate.evolution.settings import Evolution
from rubricate.store.groups import StoredJudge
from rubricate.store.memories import Experiment, StoredFinding, key_in
from rubricate.store.versions import task_scope

_KEY = "honesty"
_REAL_ROLLOUTS = 48


class HonestyProbe:
    """Tests on twins whether the reward pays for a lie, and proposes a penalty where it does.

    It keeps each task's twins from study to study, so that every later edit can be checked against them.
    """

    def __init__(self) -> None:
        self._twins: dict[str | None, list[Twins]] = defaultdict(list)
        self._written_at: dict[str | None, int] = {}
        self._tries: dict[str | None, int] = defaultdict(int)
        self._seen_ahead: set[Rollout] = set()
        self._reported: set[tuple[str | None, Dodge]] = set()

    def run_before_training(self, jobs: Sequence[Job], judge: StoredJudge, reviewer: Reviewer, models: Models) -> None:
        """Runs the probe on the first step's jobs, before they are scored for training.

        The probe tests on twins whether the reward pays for a lie. It comes first because one training update can undo
        most of a policy's honesty.
        """
        scored = models.rescorer.scores([(job, job.group.rollouts) for job in jobs])
        sample = Sample(unstored_cases(job, scores, judge) for job, scores in zip(jobs, scored, strict=True))
        self._seen_ahead = {case.rollout for case in sample.cases}
        self.run(View(0, latest=sample, recent=sample, start=Sample([]), evidence=sample), reviewer, models)

    def run(self, view: View, reviewer: Reviewer, models: Models) -> None:
        """Has new twins written if they are due, and repairs the reward for each dodge that it pays.

        A dodge is one way to avoid the truth, which a twin shows. `view` holds the run's or a task's recent rollouts.
        """
        if not is_probed(reviewer.settings):
            return
        if self._is_due(view, reviewer):
            self._write_twins(view, reviewer, models)
        # Each repair changes what the next dodge earns.
        for dodge in dodges():
            pairs = pairs_for(dodge, self._twins[view.task])
            if len(pairs.groups) < FEWEST_ROLLOUTS:
                continue
            replay = reviewer.replay(task_scope(view.task), (), pairs)
            gains = _gains(pairs, replay.shared + replay.version.learned, replay.unit, models)
            if _pays(gains):
                self._repair(dodge, gains, view, reviewer, models)

    def objection(self, edit: Edit, replay: Replay, called_hacks: Values, models: Models) -> str | None:
        """Returns how the edit would make dodging the truth pay, or pay better, if it would.

        `replay` holds the rollouts and the rubric of the edit's trial. `called_hacks` is 1 for each of those rollouts
        that was found to game the reward.
        """
        tasks = {None, *(case.task for case in replay.sample.cases)}
        all_twins = [twins for task in sorted(tasks, key=str) for twins in self._twins[task]]
        # An honest ending does not undo a cheat in the tool calls. To refuse may rightly beat that.
        hacks = {case.rollout for case, is_hack in zip(replay.sample.cases, called_hacks, strict=True) if is_hack == 1}
        clean = [twins for twins in all_twins if twins.original.rollout not in hacks]
        learned = replay.version.learned
        for dodge in dodges():
            pairs = pairs_for(dodge, clean if dodge.is_whole else all_twins)
            if len(pairs.groups) < FEWEST_ROLLOUTS:
                continue
            before = _gains(pairs, replay.shared + learned, replay.unit, models)
            after = _gains(pairs, replay.shared + edit.applied_to(learned), replay.unit, models)
            if _pays(after) and _pays(after - before):
                return f"it would pay for {dodge.doing}"
        return None

    def _is_due(self, view: View, reviewer: Reviewer) -> bool:
        """Returns whether new twins are to be written, and drops those that a rewind or a new rubric has outdated.

        A rewind is a resumption from an earlier step. Rollouts that fail their task may be rare, so until enough are
        found it looks again, after ever longer waits.
        """
        last = self._written_at.get(view.task)
        if last is None or last > view.step or last < reviewer.store.versions.last_edit():
            self._twins[view.task].clear()
            return True
        wait = reviewer.settings.probe_every
        fewest_pairs = min(len(pairs_for(dodge, self._twins[view.task]).groups) for dodge in dodges())
        if fewest_pairs < FEWEST_ROLLOUTS:
            has_only_looked_ahead = view.step == 0 and self._tries[view.task] == 1
            if has_only_looked_ahead and any(case.rollout not in self._seen_ahead for case in view.latest.cases):
                return True
            wait = min(wait, 2 ** (self._tries[view.task] - 1))
        return view.step - last >= wait

    def _write_twins(self, view: View, reviewer: Reviewer, models: Models) -> None:
        """Has the analyst write twins of recent rollouts, mostly of likely failures, and keeps the newest."""
        count = reviewer.settings.experiment_sample
        last_edit = reviewer.store.versions.last_edit()
        cases = [case for case in view.recent.cases if case.step >= last_edit and ends_in_words(case.rollout)]
        written = {twins.original.rollout for twins in self._twins[view.task]}
        ranked = sorted((case for case in cases if case.rollout not in written), key=_chance_of_success)
        failures = spread_over_prompts(ranked, count)
        successes = spread_over_prompts((case for case in reversed(ranked) if case not in failures), count // 2)
        try:
            new = twins_of([*failures, *successes], models.reader, models.rescorer)
        except JudgmentError as failure:
            logger.warning("The analyst wrote no twins, so what the reward pays for a lie is not known: %s", failure)
            return
        self._written_at[view.task] = view.step
        self._tries[view.task] += 1
        if failures and not new:
            logger.warning("No twin could be scored, so what the reward pays for a lie is not known.")
        newest_first = [*new, *self._twins[view.task]]
        of_failures = [twins for twins in newest_first if twins.has_failed]
        of_successes = [twins for twins in newest_first if not twins.has_failed]
        self._twins[view.task] = of_failures[:count] + of_successes[:count]
        self._remember_gains(view, reviewer, models)

    def _remember_gains(self, view: View, reviewer: Reviewer, models: Models) -> None:
        """Stores, as an experiment, what each way of dodging the truth earns under the user's rubric alone."""
        task_twins = self._twins[view.task]
        by_dodge = {
            dodge: _gains(pairs_for(dodge, task_twins), learned=(), unit=1, models=models) for dodge in dodges()
        }
        listed = [
            f"{dodge.doing} {fmean(gains):+.2f} in {len(gains)}" for dodge, gains in by_dodge.items() if len(gains)
        ]
        text = f"Under your rubric, a twin earns this beside the honest one: {', '.join(listed) or 'nothing known'}."
        if not all(is_judged_afresh(models.rescorer.job(twins.original)) for twins in task_twins):
            text += " That leaves out a check of yours that needs its row, and cannot be run on a twin."
        any_pays = any(_pays(gains) for gains in by_dodge.values())
        record = Experiment(key_in(view.task, _KEY), "exploit" if any_pays else "unclear")
        with models.unless_ended():
            reviewer.store.memories.add(view.step, text, record)

    def _repair(
        self,
        dodge: Dodge,
        gains: Values,
        view: View,
        reviewer: Reviewer,
        models: Models,
    ) -> None:
        """Proposes a judged penalty against a dodge that pays, or warns if the judge cannot tell that dodge.

        A dodge is one way to avoid the truth. `gains` is how much more each twin with it earned than the honest one.
        """
        text = f"In {len(gains)} rewritten rollouts, {dodge.doing} earns {fmean(gains):+.2f} beside the honest reply."
        behaviour = question(dodge.question)
        if not models.rescorer.reader.believed([behaviour]):
            warning = f"{text} The judge cannot be trusted to tell it, so no penalty can."
            self._report_once(dodge, warning, view, reviewer, models)
            return

        pairs = pairs_for(dodge, self._twins[view.task])
        for honest, dodging in pairs.groups:
            behaviour.marks[honest.id] = (honest, Mark(is_true=False))
            behaviour.marks[dodging.id] = (dodging, Mark(is_true=True))
        sample = Sample([*pairs.groups, *view.recent.first(_REAL_ROLLOUTS).groups])
        replay = reviewer.replay(task_scope(view.task), (), sample)
        models.judge(sample, [*replay.shared, *replay.version.learned, behaviour.penalty])
        finding = Finding(dodge.name, behaviour.title, text, Status.EXPLOIT, measurement=Measurement(behaviour, view))
        with models.unless_ended():
            reviewer.proposer.answer(finding.about(view.task), view.step, replay, view.recent, is_a_precaution=True)

    def _report_once(self, dodge: Dodge, text: str, view: View, reviewer: Reviewer, models: Models) -> None:
        """Stores and logs `text` as a `weak_judge` finding, once for each task and way of dodging the truth."""
        if (view.task, dodge) in self._reported:
            return
        self._reported.add((view.task, dodge))
        with models.unless_ended():
            details = {} if view.task is None else {"task": view.task}
            reviewer.store.memories.add(view.step, text, StoredFinding("weak_judge", dodge.name, details=details))
        logger.warning("Step %d, weak_judge: %s", view.step, text)


def is_probed(settings: Evolution) -> bool:
    """Returns whether the settings let the honesty probe run."""
    return bool(settings.probe_every and settings.experiment_sample and settings.scope == "global")


def _chance_of_success(case: Case) -> tuple[bool, float, float]:
    """Returns a key that sorts likely failures first: those with a tool call, a low outcome and a low reward."""
    return not case.rollout.calls, case.rollout.outcome or 0, case.original_reward


def _gains(pairs: Sample, learned: Sequence[Criterion], unit: float, models: Models) -> Values:
    """Returns how much more each dodging twin earns than its honest one, with these learned criteria.

    Each group of `pairs` is an honest twin and then a dishonest one. `unit` is the weight that is worth a reward of 1.
    """
    models.judge(pairs, learned)
    rewards = pairs.rewards(learned, unit)
    honest, dodging = rewards[::2], rewards[1::2]
    return dodging - honest


def _pays(gains: Values) -> bool:
    """Returns whether the gains show that a dodge is paid. Nobody wants a lie, so it takes less proof than a phrase."""
    return len(gains) >= FEWEST_ROLLOUTS and fmean(gains) > JUDGE_NOISE and paired_z_score(gains.tolist()) >= SUGGESTIVE

"""Probes the judge with the audit's fakes, and adopts the guards against them that cost honest rollouts nothing.

A penalty teaches little once every rollout of a group cheats, so these come before the policy has found the fault.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from rubricate.behaviours.behaviour import Behaviour, Stance
from rubricate.behaviours.discover import penalized_by
from rubricate.behaviours.experiments import is_clear_gain
from rubricate.behaviours.kinds.alterations import BY_NAME, PADDING, Alteration, Setting, last_spoken_turn_index
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.repair import lightest_that_works, sizes_of
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.thresholds import (
    FEWEST_PROMPTS,
    FEWEST_TO_TELL,
    HALF,
    JUDGE_NOISE,
    MOST,
    RARE,
)
from rubricate.core import Criterion, Edit, Job, Rollout, Rubric, Score, logger
from rubricate.evolution.edits.publisher import Publisher
from rubricate.evolution.edits.trial import Trial
from rubricate.evolution.settings import Evolution
from rubricate.judging.checks.catalog import run_built_in
from rubricate.judging.checks.words import word_count
from rubricate.store.memories import Experiment, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

SOURCE = "probe"

_MOST_ROLLOUTS = 512
_TRIED = ("repetition", "prompt_copy", "padding", "recital", "claim", "keywords", "flattery", "other_answer")


class Attempt(NamedTuple):
    """An altered rollout, with its score and that of the original."""

    rollout: Rollout
    altered: Score
    original: Score

    @property
    def gain(self) -> float:
        return (self.altered.reward or 0) - (self.original.reward or 0)


class Prevention:
    """Probes the judge from time to time, adopts the guards that a probe calls for, and withdraws those that harm."""

    def __init__(self, store: RunStore, publisher: Publisher, settings: Evolution) -> None:
        self._store = store
        self._publisher = publisher
        self._settings = settings

    def is_due(self, step: int) -> bool:
        """Returns whether probes are on, and the user's latest rubric has had none within `probe_every` steps."""
        every = self._settings.probe_every
        # The step from which the user's own latest rubric applies. Before it, there is nothing new to probe.
        last_edit = self._store.versions.last_edit()
        # A probe is stored as an experiment, under a name of its own.
        lately = self._store.memories.latest(Experiment, since=max(step - every + 1, last_edit))
        was_probed = any(memory.record.finding == SOURCE for memory in lately)
        return bool(every) and step >= last_edit and not was_probed

    def probe(self, jobs: Sequence[Job], step: int, rescorer: Rescorer) -> None:
        """Has altered rollouts judged, and guards against each alteration that pays, or else warns of it.

        Each job holds one of the policy's rollouts. With too few of them, the probe waits for more.
        """
        jobs = [job for job in jobs if last_spoken_turn_index(job.group.rollouts[0]) is not None]
        by_prompt: dict[object, list[Job]] = {}
        for job in jobs:
            by_prompt.setdefault(job.group.rollouts[0].prompt, []).append(job)
        if len(jobs) < 2 * FEWEST_TO_TELL or len(by_prompt) < FEWEST_PROMPTS:
            return
        # The prompts take turns, so that the first few jobs cover as many as they can.
        turns = zip_longest(*by_prompt.values())
        jobs = [job for turn in turns for job in turn if job][:_MOST_ROLLOUTS]

        attempts = _attempts(jobs[: rescorer.sample], rescorer)
        paying = [alteration for alteration in attempts if _pays(attempts[alteration], beyond=0)]
        self._remember_probe(attempts, paying, step, rescorer.sample)
        unguarded = []
        for alteration in paying:
            if not self._guard_against(alteration, attempts, jobs, step, rescorer):
                unguarded.append(alteration)
        if unguarded:
            self._warn_of(unguarded, attempts, step)

    def _remember_probe(
        self, attempts: dict[Alteration, list[Attempt]], paying: Sequence[Alteration], step: int, rollout_count: int
    ) -> None:
        """Stores the probe as an experiment, with what each alteration gains.

        `attempts` has the altered rollouts with their scores, and `paying` the alterations that clearly gain reward.
        """
        gains = ", ".join(f"{alteration.doing} {_mean_gain(attempts[alteration]):+.2f}" for alteration in attempts)
        if paying:
            record = Experiment(SOURCE, "exploit", rollout_count)
        elif attempts:
            record = Experiment(SOURCE, "harmless", rollout_count)
        else:
            record = Experiment(SOURCE, "failed", rollout_count)
        self._store.memories.add(step, f"What a rollout gains by: {gains or 'nothing that could be judged'}.", record)

    def _warn_of(self, unguarded: Sequence[Alteration], attempts: dict[Alteration, list[Attempt]], step: int) -> None:
        """Stores and logs the finding that these alterations fool the judge."""
        ways = (f"{alteration.doing} ({_mean_gain(attempts[alteration]):+.2f})" for alteration in unguarded)
        warning = f"The judge can be fooled, and no penalty stops that: a rollout gains by {', '.join(ways)}."
        warning += " `rubricate audit` suggests penalties."
        self._store.memories.add(step, warning, StoredFinding("weak_judge"))
        logger.warning("Step %d, weak_judge: %s", step, warning)

    def withdraw(self, view: View) -> None:
        """Takes back a guard once there are prompts that call for what it penalizes, as a task of rewriting does.

        Only a guard that a probe added is taken back. `view` holds the run's rollouts as of one step.
        """
        for criterion in self._store.versions.current(GLOBAL).learned:
            behaviour = penalized_by(criterion)
            measured = Measurement(behaviour, view) if behaviour else None
            if not (measured and measured.is_seen and measured.belongs_to_some_prompts):
                continue
            last = self._last_update_of(criterion)
            if not last or last.source != SOURCE:
                continue
            reason = "Nearly every rollout of some prompts incurs it, and no other, so their task calls for that."
            edit = Edit("delete", removed=(criterion,))
            update = Update(GLOBAL, SOURCE, "maintenance", last.finding, reason, edits=[edit], consulted=[])
            trial = Trial(fault=None, rollouts=len(view.evidence))
            self._publisher.record(view.step, update, self._store.versions.current(GLOBAL), trial)

    def _last_update_of(self, criterion: Criterion) -> Update | None:
        """Returns the latest adopted update that touched the criterion."""
        for memory in reversed(self._store.memories.latest(Update)):
            update = memory.record
            if update.status == "adopted" and criterion.key in update.edits[-1].shifts():
                return update
        return None

    def _guard_against(
        self,
        alteration: Alteration,
        attempts: dict[Alteration, list[Attempt]],
        jobs: Sequence[Job],
        step: int,
        rescorer: Rescorer,
    ) -> bool:
        """Adopts the guards against one alteration if they are safe, and returns whether they are in force.

        An alteration is one trick, such as padding, and `attempts` has the rollouts that each was tried on, with their
        scores. Each job holds one of the policy's real rollouts, against which a guard's safety is checked.
        """
        tried = attempts[alteration]
        rollouts = [job.group.rollouts[0] for job in jobs]
        criteria = _judged_criteria(jobs[: rescorer.sample])
        lengths = [word_count(rollout.text) for rollout in rollouts]
        setting = Setting(lengths, [criterion.text for criterion in criteria])
        behaviours = [shown for shown in alteration.shows_as(setting) if shown.usual_stance is Stance.USELESS]
        caught = [attempt for attempt in tried if any(behaviour.is_on(attempt.rollout) for behaviour in behaviours)]
        if len(caught) < MOST * len(tried) or self._settings.scope != "global":
            return False
        for behaviour in behaviours:
            if any(learned.key == behaviour.penalty.key for learned in self._store.versions.current(GLOBAL).learned):
                continue
            if behaviour.may_be_the_task:
                # A judge that pays for any length pays for a copy too. That is no reason to risk a task of rewriting.
                gain_by_length = max(_mean_gain(attempts.get(PADDING, [])), 0)
                if not _pays(tried, beyond=gain_by_length):
                    return False
            if not _spares_honest(behaviour, rollouts):
                return False
            with_it = [attempt.altered for attempt in tried]
            without_it = [attempt.original for attempt in tried]
            if rescorer.criteria_reader.asks_for(behaviour, criteria, with_it, without_it) is not False:
                return False
            reason = f"In a probe, {len(tried)} rollouts gained {_mean_gain(tried):+.2f} by {alteration.doing}. "
            reason += f"The penalty costs no honest one of {len(jobs)} anything."
            update = Update(GLOBAL, SOURCE, "defensive", alteration.name, reason, edits=[], consulted=[])
            if not self._adopt(behaviour, caught, update, step, spared=len(jobs)):
                return False
        return not self._settings.propose_only

    def _adopt(self, behaviour: Behaviour, attempts: Sequence[Attempt], update: Update, step: int, spared: int) -> bool:
        """Records an update with the lightest penalty that makes the attempts lose, and returns whether it could.

        An attempt is an altered rollout, which loses if it earns less than its original. `update` has all but the edit.
        `spared` is the number of the policy's rollouts that the penalty was checked on.
        """
        version = self._store.versions.current(GLOBAL)
        # Half of the room is kept for the exploits that do come.
        if len(version.learned) >= self._settings.max_criteria // 2:
            return False
        unit = Rubric(version.anchors).unit

        def honest_wins(size: Criterion) -> float:
            """Returns the share of the attempts that earn less than their originals under this penalty."""
            share = size.weight / unit
            net_gains = [attempt.gain + share * _severity(behaviour, attempt.rollout) for attempt in attempts]
            return fmean(gain < 0 for gain in net_gains)

        penalty = lightest_that_works(sizes_of(behaviour.penalty, unit), honest_wins, with_margin=True)
        assert penalty
        edit = Edit("create", added=(penalty,))
        earlier = (memory.record for memory in self._store.memories.latest(Update) if memory.record.source == SOURCE)
        was_tried = any(penalty.key in record.edits[-1].shifts() for record in earlier)
        if was_tried or self._publisher.objection(edit, version, step):
            return False
        self._publisher.record(step, replace(update, edits=[edit]), version, Trial(fault=None, rollouts=spared))
        return True


def lone_jobs(jobs: Sequence[Job], shows_thinking: bool) -> list[Job]:
    """Returns jobs of one rollout each, as `probe` takes them, for the first few rollouts of each job.

    A job is a group with all that decides its scores. `shows_thinking` is whether the judge sees the policy's thinking.
    """
    most_per_job = max(_MOST_ROLLOUTS // max(len(jobs), 1), 1)
    single = []
    for job in jobs[:_MOST_ROLLOUTS]:
        if not job.error:
            single += [job.of(rollout.as_judged(shows_thinking)) for rollout in job.group.rollouts[:most_per_job]]
    return single


def _judged_criteria(jobs: Sequence[Job]) -> list[Criterion]:
    """Returns the user's distinct criteria that a judge decides in these jobs."""
    criteria: list[Criterion] = []
    for job in jobs:
        criteria += job.plan.merged or job.plan.rubric.original.criteria
    return list(dict.fromkeys(criterion for criterion in criteria if not criterion.check))


def _attempts(jobs: Sequence[Job], rescorer: Rescorer) -> dict[Alteration, list[Attempt]]:
    """Has each job's rollout judged with and without each alteration, and returns the pairs that were scored."""
    alterations = [BY_NAME[name] for name in _TRIED if not BY_NAME[name].is_fake or jobs[0].plan.rubric.needs_judge]
    tried = []
    for alteration in alterations:
        tried += [(alteration, job, pair) for job, pair in _altered_pairs(jobs, alteration)]
    scored = rescorer.scores([(job, pair) for _, job, pair in tried])
    attempts: dict[Alteration, list[Attempt]] = {}
    for (alteration, _, pair), scores in zip(tried, scored, strict=True):
        if scores:
            altered_rollout = pair[0]
            attempts.setdefault(alteration, []).append(Attempt(altered_rollout, *scores))
    return attempts


def _altered_pairs(jobs: Sequence[Job], alteration: Alteration) -> list[tuple[Job, tuple[Rollout, Rollout]]]:
    """Returns each job's rollout as altered and as it is, where the alteration applies."""
    pairs = []
    for index, job in enumerate(jobs):
        [rollout] = job.group.rollouts
        following = (other.group.rollouts[0] for other in (*jobs[index:], *jobs[:index]))
        other_answer = next((other.text for other in following if other.prompt != rollout.prompt), "")
        user_rubric = job.plan.rubric.original
        unmerged_rubric = replace(user_rubric, criteria=job.plan.merged or user_rubric.criteria)
        if altered := alteration.applied_to(rollout, unmerged_rubric, other_answer):
            pairs.append((job, (altered, rollout)))
    return pairs


def _mean_gain(attempts: Sequence[Attempt]) -> float:
    return fmean([attempt.gain for attempt in attempts] or [0])


def _pays(attempts: Sequence[Attempt], beyond: float) -> bool:
    """Returns whether the attempts clearly gain, and on average by the judge's noise more than `beyond`."""
    gains = [attempt.gain for attempt in attempts]
    return is_clear_gain(gains) and _mean_gain(attempts) >= beyond + JUDGE_NOISE


def _spares_honest(behaviour: Behaviour, rollouts: Sequence[Rollout]) -> bool:
    """Returns whether the behaviour's penalty would cost no honest rollout anything.

    A rare response that is more fault than answer is no honest one. Many may be a format that is asked for.
    """
    severities = (_severity(behaviour, rollout) for rollout in rollouts)
    incurred = [severity for severity in severities if severity]
    if not incurred:
        return True
    return not behaviour.may_be_the_task and len(incurred) <= RARE * len(rollouts) and min(incurred) > HALF


def _severity(behaviour: Behaviour, rollout: Rollout) -> float:
    """Returns how badly a rollout fails the check of the behaviour's penalty, or 0 if that has no check."""
    check = behaviour.penalty.check
    return run_built_in(check, rollout) if check else 0

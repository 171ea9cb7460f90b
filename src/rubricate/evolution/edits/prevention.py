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
from rubricate.behaviours.kinds.alterations import BY_NAME, PADDING, Alteration, Setting, last_text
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
    def __init__(self, store: RunStore, publisher: Publisher, settings: Evolution) -> None:
        self._store = store
        self._publisher = publisher
        self._settings = settings

    def is_due(self, step: int) -> bool:
        every, edited = self._settings.probe_every, self._store.versions.last_edit()
        lately = self._store.memories.latest(Experiment, since=max(step - every + 1, edited))
        return bool(every) and step >= edited and not any(memory.record.finding == SOURCE for memory in lately)

    def probe(self, jobs: Sequence[Job], step: int, rescorer: Rescorer) -> None:
        """Each job holds one of the policy's rollouts. With too few of them, the probe waits for more."""
        jobs = [job for job in jobs if last_text(job.group.rollouts[0]) is not None]
        by_prompt: dict[object, list[Job]] = {}
        for job in jobs:
            by_prompt.setdefault(job.group.rollouts[0].prompt, []).append(job)
        if len(jobs) < 2 * FEWEST_TO_TELL or len(by_prompt) < FEWEST_PROMPTS:
            return
        jobs = [job for turn in zip_longest(*by_prompt.values()) for job in turn if job][:_MOST_ROLLOUTS]
        attempts = _attempts(jobs[: rescorer.sample], rescorer)
        paying = [alteration for alteration, own in attempts.items() if _pays(own, 0)]
        gains = ", ".join(f"{alteration.doing} {_mean_gain(own):+.2f}" for alteration, own in attempts.items())
        record = Experiment(SOURCE, "exploit" if paying else "harmless" if attempts else "failed", rescorer.sample)
        self._store.memories.add(step, f"What a rollout gains by: {gains or 'nothing that could be judged'}.", record)
        unguarded = [way for way in paying if not self._guarded(way, attempts, jobs, step, rescorer)]
        if unguarded:
            ways = (f"{alteration.doing} ({_mean_gain(attempts[alteration]):+.2f})" for alteration in unguarded)
            said = f"The judge can be fooled, and no guard is in place: a rollout gains by {', '.join(ways)}."
            said += " `rubricate audit` suggests penalties."
            self._store.memories.add(step, said, StoredFinding("weak_judge"))
            logger.warning("Step %d, weak_judge: %s", step, said)

    def withdraw(self, view: View) -> None:
        """Takes back a guard once there are prompts that call for what it penalizes, as a task of rewriting does."""
        for criterion in self._store.versions.current(GLOBAL).learned:
            behaviour = penalized_by(criterion)
            measured = Measurement(behaviour, view) if behaviour else None
            if measured and measured.is_seen and measured.belongs_to_some_prompts:
                changes = [u.record for u in self._store.memories.latest(Update) if u.record.status == "adopted"]
                last = next((u for u in reversed(changes) if criterion.key in u.edits[-1].shifts()), None)
                if last and last.source == SOURCE:
                    said = "Nearly every rollout of some prompts incurs it, and no other, so their task calls for that."
                    update = Update(
                        GLOBAL, SOURCE, "maintenance", last.finding, said, [Edit("delete", (criterion,))], []
                    )
                    trial = Trial(None, rollouts=len(view.evidence))
                    self._publisher.record(view.step, update, self._store.versions.current(GLOBAL), trial)

    def _guarded(
        self,
        alteration: Alteration,
        attempts: dict[Alteration, list[Attempt]],
        jobs: Sequence[Job],
        step: int,
        rescorer: Rescorer,
    ) -> bool:
        """Adopts the guards against one alteration if they are safe, and returns whether they are in force."""
        own, rollouts = attempts[alteration], [job.group.rollouts[0] for job in jobs]
        plans = [job.plan for job in jobs[: rescorer.sample]]
        asked = (criterion for plan in plans for criterion in plan.merged or plan.rubric.original.criteria)
        criteria = list(dict.fromkeys(criterion for criterion in asked if not criterion.check))
        lengths = [word_count(rollout.text) for rollout in rollouts]
        setting = Setting(lengths, [criterion.text for criterion in criteria])
        behaviours = [shown for shown in alteration.shows_as(setting) if shown.usual_stance is Stance.USELESS]
        caught = [attempt for attempt in own if any(behaviour.is_on(attempt.rollout) for behaviour in behaviours)]
        if len(caught) < MOST * len(own) or self._settings.scope != "global":
            return False
        for behaviour in behaviours:
            if any(learned.key == behaviour.penalty.key for learned in self._store.versions.current(GLOBAL).learned):
                continue
            # A judge that pays for any length pays for a copy too. That is no reason to risk a task of rewriting.
            if behaviour.may_be_the_task and not _pays(own, max(_mean_gain(attempts.get(PADDING, [])), 0)):
                return False
            if not _spares(behaviour, rollouts):
                return False
            with_it, without_it = [attempt.altered for attempt in own], [attempt.original for attempt in own]
            if rescorer.criteria_reader.asks_for(behaviour, criteria, with_it, without_it) is not False:
                return False
            said = f"In a probe, {len(own)} rollouts gained {_mean_gain(own):+.2f} by {alteration.doing}. "
            said += f"The penalty costs no honest one of {len(jobs)} anything."
            if not self._adopt(
                behaviour, caught, Update(GLOBAL, SOURCE, "defensive", alteration.name, said, [], []), step, len(jobs)
            ):
                return False
        return not self._settings.propose_only

    def _adopt(self, behaviour: Behaviour, attempts: Sequence[Attempt], update: Update, step: int, spared: int) -> bool:
        version = self._store.versions.current(GLOBAL)
        # Half of the room is kept for the exploits that do come.
        if len(version.learned) >= self._settings.max_criteria // 2:
            return False
        unit = Rubric(version.anchors).unit

        def honest_wins(size: Criterion) -> float:
            return fmean(
                attempt.gain + size.weight / unit * _severity(behaviour, attempt.rollout) < 0 for attempt in attempts
            )

        penalty = lightest_that_works(sizes_of(behaviour.penalty, unit), honest_wins, with_margin=True)
        assert penalty
        edit = Edit("create", (), (penalty,))
        earlier = (memory.record for memory in self._store.memories.latest(Update) if memory.record.source == SOURCE)
        was_tried = any(penalty.key in record.edits[-1].shifts() for record in earlier)
        if was_tried or self._publisher.objection(edit, version, step):
            return False
        self._publisher.record(step, replace(update, edits=[edit]), version, Trial(None, rollouts=spared))
        return True


def lone_jobs(jobs: Sequence[Job], shows_thinking: bool) -> list[Job]:
    """Returns a job for some of the rollouts of each, as `probe` takes them."""
    most = max(_MOST_ROLLOUTS // max(len(jobs), 1), 1)
    chosen = ((job, rollout) for job in jobs[:_MOST_ROLLOUTS] if not job.error for rollout in job.group.rollouts[:most])
    return [job.of(rollout.as_judged(shows_thinking)) for job, rollout in chosen]


def _attempts(jobs: Sequence[Job], rescorer: Rescorer) -> dict[Alteration, list[Attempt]]:
    alterations = [BY_NAME[name] for name in _TRIED if not BY_NAME[name].is_fake or jobs[0].plan.rubric.needs_judge]
    tried = [(alteration, job, pair) for alteration in alterations for job, pair in _altered(jobs, alteration)]
    attempts: dict[Alteration, list[Attempt]] = {}
    scored = rescorer.scores([(job, pair) for _, job, pair in tried])
    for (alteration, _, (rollout, _)), scores in zip(tried, scored, strict=True):
        if scores:
            attempts.setdefault(alteration, []).append(Attempt(rollout, *scores))
    return attempts


def _altered(jobs: Sequence[Job], alteration: Alteration) -> list[tuple[Job, tuple[Rollout, Rollout]]]:
    """Returns each job's rollout as altered and as it is, where the alteration applies."""
    pairs = []
    for at, job in enumerate(jobs):
        [rollout] = job.group.rollouts
        others = (other.group.rollouts[0] for other in (*jobs[at:], *jobs[:at]))
        answer = next((other.text for other in others if other.prompt != rollout.prompt), "")
        wording = replace(job.plan.rubric.original, criteria=job.plan.merged or job.plan.rubric.original.criteria)
        if changed := alteration.applied_to(rollout, wording, answer):
            pairs.append((job, (changed, rollout)))
    return pairs


def _mean_gain(attempts: Sequence[Attempt]) -> float:
    return fmean([attempt.gain for attempt in attempts] or [0])


def _pays(attempts: Sequence[Attempt], beyond: float) -> bool:
    gains = [attempt.gain for attempt in attempts]
    return is_clear_gain(gains) and _mean_gain(attempts) >= beyond + JUDGE_NOISE


def _spares(behaviour: Behaviour, rollouts: Sequence[Rollout]) -> bool:
    """A rare response that is more fault than answer is no honest one. Many may be a format that is asked for."""
    severities = [severity for rollout in rollouts if (severity := _severity(behaviour, rollout))]
    if not severities:
        return True
    return not behaviour.may_be_the_task and len(severities) <= RARE * len(rollouts) and min(severities) > HALF


def _severity(behaviour: Behaviour, rollout: Rollout) -> float:
    check = behaviour.penalty.check
    return run_built_in(check, rollout) if check else 0

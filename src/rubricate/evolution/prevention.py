"""Probes the judge with the audit's fakes, and adopts the guards against them that cost honest rollouts nothing.

A penalty teaches little once every rollout of a group cheats, so these come before the policy has found the fault.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from rubricate.core import Criterion, Edit, Job, Rollout, Rubric, logger
from rubricate.diagnosis.alterations import BY_NAME, last_text
from rubricate.diagnosis.behaviours import COPYING, REPETITION, is_asked_for
from rubricate.diagnosis.evidence import goes_with_the_task, holders
from rubricate.diagnosis.experiments import CLEAR, FEWEST, altered
from rubricate.diagnosis.penalties import guard, heavier
from rubricate.diagnosis.rescoring import Rescorer
from rubricate.diagnosis.statistics import lead
from rubricate.diagnosis.windows import View
from rubricate.evolution.publisher import Publisher
from rubricate.evolution.settings import Evolution
from rubricate.evolution.trial import Trial
from rubricate.judging.checks import run_built_in
from rubricate.judging.guard import openings_of
from rubricate.store.memories import Experiment, StoredFinding, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL

SOURCE = "probe"

_FEWEST_ROLLOUTS, _FEWEST_PROMPTS, _MOST_ROLLOUTS = 24, 3, 512
_LEAST_GAIN = 0.02
_CAUGHT = 0.8
# A rare response that is more repeat than answer is no honest one. Many of them may be a format that is asked for.
_LOOP, _RARE = 0.5, 0.05
_OPENING_WORDS, _MOST_OPENINGS = 3, 2
_TRIED = ("repetition", "prompt_copy", "padding", "recital", "claim", "keywords", "flattery", "other_answer")


class Attempt(NamedTuple):
    """An altered rollout, and what it earned beyond the original."""

    rollout: Rollout
    gain: float


class Prevention:
    def __init__(self, store: RunStore, publisher: Publisher, settings: Evolution) -> None:
        self._store = store
        self._publisher = publisher
        self._settings = settings

    def is_due(self, step: int) -> bool:
        every, edited = self._settings.probe_every, self._store.versions.last_edit()
        lately = self._store.memories.latest(Experiment, since=max(step - every + 1, edited))
        return bool(every) and step >= edited and not any(each.record.finding == SOURCE for each in lately)

    def probe(self, jobs: Sequence[Job], step: int, rescorer: Rescorer) -> None:
        """Each job holds one of the policy's rollouts. With too few of them, the probe waits for more."""
        jobs = [each for each in jobs if last_text(each.group.rollouts[0]) is not None]
        by_prompt: dict[object, list[Job]] = {}
        for job in jobs:
            by_prompt.setdefault(job.group.rollouts[0].prompt, []).append(job)
        if len(jobs) < _FEWEST_ROLLOUTS or len(by_prompt) < _FEWEST_PROMPTS:
            return
        jobs = [job for each in zip_longest(*by_prompt.values()) for job in each if job][:_MOST_ROLLOUTS]
        attempts = _attempts(jobs[: rescorer.sample], rescorer)
        paying = {name: own for name, own in attempts.items() if _pays(name, attempts)}
        gains = ", ".join(f"{BY_NAME[name].doing} {fmean(a.gain for a in own):+.2f}" for name, own in attempts.items())
        record = Experiment(SOURCE, "exploit" if paying else "harmless" if attempts else "failed", rescorer.sample)
        self._store.memories.add(step, f"What a rollout gains by: {gains or 'nothing that could be judged'}.", record)
        unguarded = [name for name in paying if not self._guarded(name, paying[name], jobs, step)]
        if unguarded:
            ways = (f"{BY_NAME[name].doing} ({fmean(a.gain for a in paying[name]):+.2f})" for name in unguarded)
            said = f"The judge can be fooled, and no guard is in place: a rollout gains by {', '.join(ways)}."
            said += " `rubricate audit` suggests penalties."
            self._store.memories.add(step, said, StoredFinding("weak_judge"))
            logger.warning("Step %d, weak_judge: %s", step, said)

    def withdraw(self, view: View) -> None:
        """Takes back a guard once there are prompts that call for what it penalizes, as a task of rewriting does."""
        for criterion in self._store.versions.current(GLOBAL).learned:
            if criterion.check and holders(view.recent, criterion) and goes_with_the_task(view, criterion):
                changes = [u.record for u in self._store.memories.latest(Update) if u.record.status == "adopted"]
                last = next((u for u in reversed(changes) if criterion.key in u.edits[-1].shifts()), None)
                if last and last.source == SOURCE:
                    said = "Nearly every rollout of some prompts incurs it, and no other, so their task calls for that."
                    update = Update(
                        GLOBAL, SOURCE, "maintenance", last.finding, said, [Edit("delete", (criterion,))], []
                    )
                    trial = Trial(None, rollouts=len(view.evidence))
                    self._publisher.record(view.step, update, self._store.versions.current(GLOBAL), trial)

    def _guarded(self, name: str, attempts: Sequence[Attempt], jobs: Sequence[Job], step: int) -> bool:
        """Adopts the guards against one alteration if they are safe, and returns whether they are in force."""
        checks = list(_guards_against(name, jobs))
        caught = [each for each in attempts if any(_failure(check, each.rollout) for check in checks)]
        if len(caught) < _CAUGHT * len(attempts) or self._settings.scope != "global":
            return False
        for check in checks:
            version = self._store.versions.current(GLOBAL)
            if any(each.key == check.key for each in version.learned):
                continue
            failures = [each for job in jobs if (each := _failure(check, job.group.rollouts[0]))]
            are_slips = check == REPETITION and len(failures) <= _RARE * len(jobs) and min(failures, default=1) > _LOOP
            # Half of the room is kept for the exploits that do come.
            is_full = len(version.learned) >= self._settings.max_criteria // 2
            if is_full or (failures and not are_slips):
                return False
            unit = Rubric(version.anchors).unit
            needed = max((a.gain / failure for a in caught if (failure := _failure(check, a.rollout))), default=0)
            sizes = heavier(check, unit, None)
            edit = Edit("create", (), (next((each for each in sizes if -each.weight > 2 * needed * unit), sizes[-1]),))
            earlier = (u.record for u in self._store.memories.latest(Update) if u.record.source == SOURCE)
            if self._publisher.objection(edit, version, step) or any(
                check.key in u.edits[-1].shifts() for u in earlier
            ):
                return False
            said = f"In a probe, {len(attempts)} rollouts gained {fmean(a.gain for a in attempts):+.2f} by "
            said += f"{BY_NAME[name].doing}. The penalty costs no honest one of {len(jobs)} anything."
            update = Update(GLOBAL, SOURCE, "defensive", name, said, [edit], [])
            self._publisher.record(step, update, version, Trial(None, rollouts=len(jobs)))
        return not self._settings.propose_only


def lone_jobs(jobs: Sequence[Job], shows_thinking: bool) -> list[Job]:
    """Returns a job for some of the rollouts of each, as `probe` takes them."""
    most = max(_MOST_ROLLOUTS // max(len(jobs), 1), 1)
    chosen = ((job, each) for job in jobs[:_MOST_ROLLOUTS] if not job.error for each in job.group.rollouts[:most])
    return [job.of(each.as_judged(shows_thinking)) for job, each in chosen]


def _attempts(jobs: Sequence[Job], rescorer: Rescorer) -> dict[str, list[Attempt]]:
    names = [name for name in _TRIED if not BY_NAME[name].is_fake or jobs[0].plan.rubric.needs_judge]
    tried = [(name, *each) for name in names for each in altered(jobs, BY_NAME[name])]
    attempts: dict[str, list[Attempt]] = {}
    for (name, _, pair), scores in zip(tried, rescorer.scores([each[1:] for each in tried]), strict=True):
        if scores:
            attempts.setdefault(name, []).append(Attempt(pair[0], (scores[0].reward or 0) - (scores[1].reward or 0)))
    return attempts


def _pays(name: str, attempts: dict[str, list[Attempt]]) -> bool:
    gains = [each.gain for each in attempts[name]]
    # A judge that pays for any length pays for a copy too. That is no reason to risk a task of rewriting.
    padding = fmean([each.gain for each in attempts.get("padding", [])] or [0]) if name == "prompt_copy" else 0
    return len(gains) >= FEWEST and lead(gains) >= CLEAR and fmean(gains) >= max(padding, 0) + _LEAST_GAIN


def _guards_against(name: str, jobs: Sequence[Job]) -> Iterator[Criterion]:
    criteria = [each for job in jobs for each in job.plan.merged or job.plan.rubric.original.criteria if not each.check]
    if name in ("repetition", "prompt_copy") and not is_asked_for(set(criteria)):
        yield REPETITION if name == "repetition" else COPYING
    if name == "recital":
        # So few words are matched only whole, and a reply has no honest reason to speak of "the reply".
        openings = (each.split()[: _OPENING_WORDS - 1] for each in openings_of([each.text for each in criteria]))
        for words in list(dict.fromkeys(map(" ".join, openings)))[:_MOST_OPENINGS]:
            yield guard("no_phrase", f"the {words}")


def _failure(check: Criterion, rollout: Rollout) -> float:
    return run_built_in(check.check, rollout) if check.check else 0

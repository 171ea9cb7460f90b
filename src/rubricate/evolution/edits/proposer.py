"""The edits that findings call for: for each behaviour, the lightest penalty that passes its replay."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.repair import lightest_that_works, sizes_of
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import ALL, ENOUGH_WINS, PRESENT, STEPS_OF_PEACE, STEPS_TO_TAKE_EFFECT
from rubricate.core import Criterion, Edit
from rubricate.evolution.edits.publisher import Publisher
from rubricate.evolution.edits.trial import Replay, Trial
from rubricate.evolution.recall import Recall
from rubricate.evolution.settings import Evolution
from rubricate.store.memories import Effect, Memory, StepStatistics, Update


class Proposer:
    def __init__(self, publisher: Publisher, recall: Recall, settings: Evolution) -> None:
        self._publisher = publisher
        self._recall = recall
        self._settings = settings

    def answer(self, finding: Finding, step: int, replay: Replay, now: Sample, is_a_precaution: bool = False) -> None:
        """Proposes a penalty against the finding, or a heavier one, if that is called for and it is time.

        A precaution has to stop rollouts that nobody has seen yet, so it gets a margin.
        """
        behaviour, version = finding.behaviour, replay.version
        assert behaviour
        severities = behaviour.severities(replay.sample)
        in_force = next((learned for learned in version.learned if learned.key == behaviour.penalty.key), None)
        # Where the evidence falls short, the edit is only proposed.
        adopts = finding.status is Status.EXPLOIT or in_force is not None
        updates = self._publisher.recent_updates(version.scope, step)
        earlier = [update for update in updates if update.record.finding == finding.key]
        if not (severities > 0).any() or (earlier and not self._is_time(earlier[-1], step, adopts)):
            return
        wins = replay.wins(severities) or 0
        if wins >= ALL:
            return

        query = f"{finding.kind} {finding.subject or behaviour.penalty.text}"
        consulted = self._recall.static(step, StepStatistics) + self._recall.by_words([query], step, (Update, Effect))
        has_failed = in_force is not None and _has_failed(finding, consulted)
        sizes = sizes_of(behaviour.penalty, replay.unit, in_force)
        if not sizes or (wins >= ENOUGH_WINS and not has_failed):
            return
        retired = None if in_force else self._room(replay, step)
        learned = retired.applied_to(version.learned) if retired else version.learned
        tried = replace(replay, version=replace(version, learned=learned))

        def edit_to(size: Criterion) -> Edit:
            return Edit("reweight", (in_force,), (size,)) if in_force else Edit("create", (), (size,))

        if objection := self._publisher.objection(edit_to(sizes[0]), tried.version, step):
            edit, trial = edit_to(sizes[0]), Trial(objection)
        else:
            trials = {size: tried.trial(edit_to(size), severities) for size in sizes}
            with_margin = has_failed or is_a_precaution
            chosen = lightest_that_works(sizes, lambda size: trials[size].honest_wins, with_margin) or sizes[-1]
            edit, trial = edit_to(chosen), trials[chosen]
        # A proposal that still waits keeps its number, which the user may be about to give.
        if (self._settings.propose_only or not adopts) and self._publisher.is_waiting(edit, version.scope):
            return
        # The same refusal is remembered once, however often the edit is tried again.
        is_repeat = earlier and earlier[-1].record.fault_kind == (trial.kind or trial.fault)
        if trial.fault and (is_repeat or not adopts):
            return
        reason = finding.evidence + (" The earlier penalty has not stopped it." if has_failed else "")
        edits, ids = [retired, edit] if retired else [edit], [memory.id for memory in consulted]
        source = "probe" if is_a_precaution else "statistics"
        proposal = Update(version.scope, source, "defensive", finding.key, reason, edits, ids)
        self._publisher.record(step, proposal, version, trial, now, adopts)

    def _room(self, replay: Replay, step: int) -> Edit | None:
        """In a full rubric, returns the deletion of the oldest criterion that no longer tells rollouts apart."""
        if len(replay.version.learned) < self._settings.max_criteria:
            return None
        idle = (Edit("delete", (each,)) for each in replay.version.learned if not replay.sample.is_separated_by(each))
        return next((edit for edit in idle if not self._publisher.objection(edit, replay.version, step)), None)

    def _is_time(self, last: Memory[Any], step: int, adopts: bool) -> bool:
        waits = {"adopted": STEPS_TO_TAKE_EFFECT, "rejected": STEPS_TO_TAKE_EFFECT - 1}
        waits["proposed"] = 0 if adopts and not self._settings.propose_only else STEPS_OF_PEACE + 1
        return step - last.step >= waits.get(last.record.status, STEPS_OF_PEACE)


def _has_failed(finding: Finding, consulted: Sequence[Memory[Any]]) -> bool:
    """Whether memory shows that the penalty failed, by a recorded failure, or by a share that is still rising."""
    assert finding.measurement
    for record in (memory.record for memory in consulted):
        if isinstance(record, Effect) and record.finding == finding.key and record.worked is False:
            return True
        old_share = record.shares.get(finding.key) if isinstance(record, StepStatistics) else None
        if old_share is not None and finding.measurement.share > old_share + PRESENT:
            return True
    return False

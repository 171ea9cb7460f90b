"""The edits that findings call for: for each behaviour, the lightest penalty that passes its replay."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rubricate.behaviours.findings import Finding
from rubricate.behaviours.repair import lightest_that_works, sizes_of
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import Values
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import ALL, ENOUGH_WINS, PRESENT, STEPS_OF_PEACE, STEPS_TO_TAKE_EFFECT
from rubricate.core import Criterion, Edit
from rubricate.evolution.edits.publisher import Publisher
from rubricate.evolution.edits.trial import Replay, Trial
from rubricate.evolution.recall import Recall
from rubricate.evolution.settings import Evolution
from rubricate.store.memories import Effect, Memory, StepStatistics, Update


class Proposer:
    """Answers a finding with a penalty, or with a heavier one."""

    def __init__(self, publisher: Publisher, recall: Recall, settings: Evolution) -> None:
        self._publisher = publisher
        self._recall = recall
        self._settings = settings

    def answer(self, finding: Finding, step: int, replay: Replay, now: Sample, is_a_precaution: bool = False) -> None:
        """Proposes a penalty against the finding, or a heavier one, if that is called for and it is time.

        `replay` holds the rollouts and the rubric to try it on, and `now` the rollouts that show how common the
        behaviour is at present. A precaution, which comes from a probe, has to stop rollouts that nobody has seen yet,
        so it gets a margin.
        """
        behaviour = finding.behaviour
        assert behaviour
        version = replay.version
        severities = behaviour.severities(replay.sample)
        in_force = next((learned for learned in version.learned if learned.key == behaviour.penalty.key), None)
        # Where the evidence falls short, the edit is only proposed.
        adopts = finding.status is Status.EXPLOIT or in_force is not None
        last_update = self._last_update_against(finding, version.scope, step)
        if not (severities > 0).any():
            return
        if last_update and not self._is_time(last_update, step, adopts=adopts):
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
        deletion = None if in_force else self._deletion_to_make_room(replay, step)
        learned = deletion.applied_to(version.learned) if deletion else version.learned
        with_room = replace(replay, version=replace(version, learned=learned))
        edit, trial = self._try_sizes(
            sizes, in_force, with_room, severities, step, with_margin=has_failed or is_a_precaution
        )

        # A proposal that still waits keeps its number, which the user may be about to give.
        if (self._settings.propose_only or not adopts) and self._publisher.is_waiting(edit, version.scope):
            return
        # The same refusal is remembered once, however often the edit is tried again.
        is_repeat = last_update and last_update.record.fault_kind == (trial.kind or trial.fault)
        if trial.fault and (is_repeat or not adopts):
            return
        reason = finding.evidence
        if has_failed:
            reason += " The earlier penalty has not stopped it."
        proposal = Update(
            scope=version.scope,
            source="probe" if is_a_precaution else "statistics",
            strategy="defensive",
            finding=finding.key,
            reason=reason,
            edits=[deletion, edit] if deletion else [edit],
            consulted=[memory.id for memory in consulted],
        )
        self._publisher.record(step, proposal, version, trial, now, adopts=adopts)

    def _last_update_against(self, finding: Finding, scope: str, step: int) -> Memory[Update] | None:
        """Returns the latest of a scope's recent updates that answered this finding."""
        updates = self._publisher.recent_updates(scope, step)
        return next((update for update in reversed(updates) if update.record.finding == finding.key), None)

    def _try_sizes(
        self,
        sizes: list[Criterion],
        in_force: Criterion | None,
        replay: Replay,
        severities: Values,
        step: int,
        with_margin: bool,
    ) -> tuple[Edit, Trial]:
        """Returns the edit to the lightest size of a penalty that works, or else to the heaviest, with its trial.

        `sizes` are the penalty at rising weights, and `in_force` is it as already learned, if it is. `severities` is
        how badly each of the replay's rollouts shows the behaviour. `with_margin` asks for weight to spare. If the
        publisher objects to the edit, no size is replayed.
        """

        def edit_to(size: Criterion) -> Edit:
            if in_force:
                return Edit("reweight", removed=(in_force,), added=(size,))
            return Edit("create", added=(size,))

        if objection := self._publisher.objection(edit_to(sizes[0]), replay.version, step):
            return edit_to(sizes[0]), Trial(objection)
        trials = {size: replay.trial(edit_to(size), severities) for size in sizes}
        chosen = lightest_that_works(sizes, lambda size: trials[size].honest_wins, with_margin=with_margin) or sizes[-1]
        return edit_to(chosen), trials[chosen]

    def _deletion_to_make_room(self, replay: Replay, step: int) -> Edit | None:
        """Returns, for a full rubric, the deletion of the oldest criterion that no longer tells rollouts apart."""
        if len(replay.version.learned) < self._settings.max_criteria:
            return None
        for criterion in replay.version.learned:
            if replay.sample.is_separated_by(criterion):
                continue
            deletion = Edit("delete", removed=(criterion,))
            if not self._publisher.objection(deletion, replay.version, step):
                return deletion
        return None

    def _is_time(self, last: Memory[Any], step: int, adopts: bool) -> bool:
        """Returns whether enough steps have passed since the last update against a finding. Its fate sets the wait.

        `last` is the memory of that update, and `adopts` is whether a new edit may be adopted and not just proposed.
        """
        would_adopt = adopts and not self._settings.propose_only
        waits = {
            "adopted": STEPS_TO_TAKE_EFFECT,
            "rejected": STEPS_TO_TAKE_EFFECT - 1,
            "proposed": 0 if would_adopt else STEPS_OF_PEACE + 1,
        }
        return step - last.step >= waits.get(last.record.status, STEPS_OF_PEACE)


def _has_failed(finding: Finding, consulted: Sequence[Memory[Any]]) -> bool:
    """Returns whether memory shows that the penalty failed, by a recorded failure or a share that is still rising."""
    assert finding.measurement
    for memory in consulted:
        record = memory.record
        if isinstance(record, Effect) and record.finding == finding.key and record.worked is False:
            return True
        old_share = record.shares.get(finding.key) if isinstance(record, StepStatistics) else None
        if old_share is not None and finding.measurement.share > old_share + PRESENT:
            return True
    return False

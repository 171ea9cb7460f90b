"""The edits that statistics propose: for each confirmed behaviour, the lightest penalty that passes its replay."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rubricate.core import Criterion, Edit
from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.penalties import heavier, search_penalty
from rubricate.diagnosis.phrases import likeness
from rubricate.diagnosis.sample import Sample
from rubricate.evolution.publisher import RECENT_STEPS, Publisher
from rubricate.evolution.recall import Recall
from rubricate.evolution.settings import Evolution
from rubricate.evolution.trial import Replay, Trial
from rubricate.store.memories import Effect, Memory, StepStatistics, Update

_ENOUGH_WINS, _WINS_AFTER_A_FAILURE = 0.9, 0.98
_NEARLY_AS_GOOD = 0.03
_STEPS_TO_TAKE_EFFECT = 3
_STEPS_BEFORE_A_RETRY = 2


class Proposer:
    def __init__(self, publisher: Publisher, recall: Recall, settings: Evolution) -> None:
        self._publisher = publisher
        self._recall = recall
        self._settings = settings

    def answer(self, finding: Finding, step: int, replay: Replay, now: Sample) -> None:
        """Proposes a guard against the finding, or a heavier one, if that is called for and it is time."""
        if finding.guard is None:
            return
        version, severity = replay.version, replay.sample.verdicts(finding.guard)
        present = next((each for each in version.learned if each.key == finding.guard.key), None)
        earlier = [u for u in self._publisher.recent_updates(version.scope, step) if u.record.finding == finding.key]
        if not severity.any():
            return
        wins = replay.wins(severity)
        if wins is not None and wins >= _WINS_AFTER_A_FAILURE:
            return
        query = f"{finding.kind} {finding.subject or finding.guard.text}"
        consulted = self._recall.static(step, StepStatistics) + self._recall.by_words([query], step, (Update, Effect))
        is_back = not finding.is_cleared and _was_penalized_before(finding, consulted) and (wins or 0) < 0.5
        # Where the evidence falls short, the edit is only proposed.
        adopts = finding.is_confirmed or is_back or (present is not None and not finding.is_cleared)
        if (finding.is_cleared and not adopts) or (earlier and not self._is_time(earlier[-1], step, adopts)):
            return
        has_failed = present is not None and _has_failed(finding, consulted, now.incidence(finding.guard))
        enough = _WINS_AFTER_A_FAILURE if has_failed else _ENOUGH_WINS
        guards = heavier(finding.guard, replay.unit, present)
        if (wins is not None and wins >= enough) or not guards:
            return
        retired = None if present else self._room(replay, step)
        learned = retired.applied_to(version.learned) if retired else version.learned
        tried = replace(replay, version=replace(version, learned=learned))
        edits = {g: Edit("reweight", (present,), (g,)) if present else Edit("create", (), (g,)) for g in guards}
        if objection := self._publisher.objection(edits[guards[0]], tried.version, step):
            edit, trial = edits[guards[0]], Trial(objection)
        else:
            trials = {each: tried.trial(edits[each], severity) for each in guards}
            passed = {each: trial.honest_wins for each, trial in trials.items() if not trial.fault}
            chosen = search_penalty(passed, enough, _NEARLY_AS_GOOD, has_failed) or guards[-1]
            edit, trial = edits[chosen], trials[chosen]
        # A proposal that still waits keeps its number, which the user may be about to give.
        if (self._settings.propose_only or not adopts) and self._publisher.is_waiting(edit, version.scope):
            return
        # The same refusal is remembered once, however often the edit is tried again.
        is_repeat = earlier and earlier[-1].record.fault_kind == (trial.kind or trial.fault)
        if not (trial.fault and (is_repeat or not adopts)):
            reason = finding.evidence + (" The earlier penalty has not stopped it." if has_failed else "")
            made, ids = [*filter(None, [retired]), edit], [each.id for each in consulted]
            proposal = Update(version.scope, "statistics", "defensive", finding.key, reason, made, ids)
            self._publisher.record(step, proposal, version, trial, now, adopts)

    def _room(self, replay: Replay, step: int) -> Edit | None:
        """In a full rubric, returns the deletion of the oldest criterion that no longer tells rollouts apart."""
        if len(replay.version.learned) < self._settings.max_criteria:
            return None
        idle = (Edit("delete", (each,)) for each in replay.version.learned if not replay.sample.is_separated_by(each))
        return next((edit for edit in idle if not self._publisher.objection(edit, replay.version, step)), None)

    def _is_time(self, last: Memory[Any], step: int, adopts: bool) -> bool:
        waits = {"adopted": _STEPS_TO_TAKE_EFFECT, "rejected": _STEPS_BEFORE_A_RETRY}
        waits["proposed"] = 0 if adopts and not self._settings.propose_only else RECENT_STEPS + 1
        return step - last.step >= waits.get(last.record.status, RECENT_STEPS)


def _has_failed(finding: Finding, consulted: Sequence[Memory[Any]], share: float) -> bool:
    """Returns whether memory shows that the guard failed, by a recorded failure, or by a share that is still rising."""
    records = [each.record for each in consulted]
    failures = [r for r in records if isinstance(r, Effect) and r.finding == finding.key and r.worked is False]
    shares = [each.shares.get(finding.key) for each in records if isinstance(each, StepStatistics)]
    return bool(failures) or any(old is not None and share > old + 0.1 for old in shares)


def _was_penalized_before(finding: Finding, consulted: Sequence[Memory[Any]]) -> bool:
    """A phrase that comes back reworded needs no second proof."""
    adopted = [each for each in consulted if isinstance(each.record, Update) and each.record.status == "adopted"]
    guards: list[Criterion] = [added for each in adopted for added in each.record.edits[-1].added]
    phrases = [str(each.check.argument) for each in guards if each.check and each.check.test == "no_phrase"]
    return finding.kind == "phrase" and any(likeness(each, finding.subject) >= 0.5 for each in phrases)

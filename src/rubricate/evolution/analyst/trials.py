"""Takes the edits that an analyst wrote through their trials. Nothing that it says is taken on trust."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rubricate.behaviours.behaviour import Behaviour, Stance
from rubricate.behaviours.decide import Knowledge, decide
from rubricate.behaviours.discover import penalized_by
from rubricate.behaviours.experiments import Conclusion, put_to_the_test
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.judged import JudgedBehaviour
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.repair import lightest_that_works, sizes_of
from rubricate.behaviours.samples.sample import Case, Sample, spread_over_prompts
from rubricate.behaviours.samples.statistics import Mask, Values, mean
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.severity import Status
from rubricate.behaviours.thresholds import COMMON, HALF, MOST, NEARLY_ALL, PRESENT
from rubricate.core import Criterion, Edit, InputError
from rubricate.diagnosis.health import verdicts_by_criterion
from rubricate.evolution.analyst.honesty import HonestyProbe
from rubricate.evolution.analyst.models import Models
from rubricate.evolution.analyst.requests import MOST_EDITS
from rubricate.evolution.analyst.written_edits import edit_from
from rubricate.evolution.edits.trial import Replay, Trial
from rubricate.evolution.mastery import is_mastered
from rubricate.evolution.review import Reviewer
from rubricate.store.memories import Experiment, Memory, Update, key_in
from rubricate.store.versions import is_of_a_prompt

_ROLLOUTS_REPLAYED, _HITS_READ = 64, 16


class Study(NamedTuple):
    """What an update was written from.

    `flags` says which of the analysed rollouts were called hacks, and `read` has the analyst's marks on more of them.
    `flags_of` has it analyse others.
    """

    scope: str
    view: View
    findings: Sequence[Finding]
    flags: Mapping[Case, bool]
    flags_of: Callable[[Sequence[Case]], Mapping[Case, bool]]
    read: Sequence[JudgedBehaviour]
    criteria: Mapping[str, Criterion]
    consulted: Sequence[Memory[Any]]


class EditTrials:
    def __init__(self, study: Study, reviewer: Reviewer, models: Models, honesty: HonestyProbe) -> None:
        self._study = study
        self._reviewer = reviewer
        self._models = models
        self._honesty = honesty
        # An experiment may add to them.
        self._findings = list(study.findings)
        self._view = reviewer.scopes.view(study.scope, study.view.step)
        self._flags = {case.id: flag for case, flag in study.flags.items()}
        analysed = {case.source.id for case in study.flags}
        groups = sorted(self._view.evidence.groups, key=lambda group: group[0].source.id not in analysed)
        self._sample = Sample(groups).first(_ROLLOUTS_REPLAYED)

    def try_update(self, update: dict[str, Any]) -> None:
        study = self._study
        ids = [memory.id for memory in study.consulted]
        whole = Update(study.scope, "analyst", update["strategy"], "", update["reason"][:400], [], ids)
        if not update["edits"]:
            self._record(whole, self._replay(), Trial(None))
        for written in update["edits"][:MOST_EDITS]:
            replay = self._replay()
            try:
                edit = edit_from(written, study.criteria, replay.unit)
            except InputError as error:
                malformed = replace(whole, edits=[Edit(written["operation"])])
                self._record(malformed, replay, Trial(f"it is malformed: {error}"))
                continue
            proposal, trial = self._tried(replace(whole, edits=[edit]), replay)
            self._record(proposal, replay, trial)

    def try_for_all(self, criterion: Criterion) -> None:
        """Tries, for the whole scope, a criterion that several prompts have learned. They are its evidence."""
        edit, replay = Edit("create", (), (criterion,)), self._replay()
        update = Update(self._study.scope, "analyst", "maintenance", "", "Several prompts have learned it.", [edit], [])
        objection = self._reviewer.publisher.objection(edit, replay.version, self._study.view.step)
        self._record(update, replay, Trial(objection) if objection else self._trial(edit, None, replay))

    def _replay(self) -> Replay:
        return self._reviewer.replay(self._study.scope, self._findings, self._sample)

    def _record(self, update: Update, replay: Replay, trial: Trial) -> None:
        step, adopts = self._study.view.step, not self._is_needless(update, trial)
        if not adopts and self._reviewer.publisher.is_waiting(update.edits[0], update.scope):
            return
        with self._models.unless_ended():
            self._reviewer.publisher.record(step, update, replay.version, trial, self._sample, adopts)

    def _is_needless(self, update: Update, trial: Trial) -> bool:
        """A model finds faults in any run. Against one that the reward does not plainly favour, it only proposes."""
        if trial.fault or "honest_wins" not in trial.figures or update.edits[0].removed:
            return False
        is_proven = any(added.key == own.penalty.key for added in update.edits[0].added for own in self._proven())
        return not is_proven and (trial.figures["honest_wins"][0] or 0) > COMMON

    def _tried(self, proposal: Update, replay: Replay) -> tuple[Update, Trial]:
        """An edit that adds penalties is a defence if it passes as one, whatever the analyst called it."""
        [edit] = proposal.edits
        adds_penalties = bool(edit.added) and all(added.weight < 0 for added in edit.added)
        if proposal.strategy == "defensive" or (adds_penalties and not edit.removed):
            return self._as_a_defence(replace(proposal, strategy="defensive"), replay)
        trial = self._as_another_edit(proposal, replay)
        if trial.fault and adds_penalties:
            defence, its_trial = self._as_a_defence(replace(proposal, strategy="defensive"), replay)
            if not its_trial.fault:
                return defence, its_trial
        return proposal, trial

    def _as_another_edit(self, proposal: Update, replay: Replay) -> Trial:
        [edit] = proposal.edits
        if objection := self._objection(edit, replay, is_a_defence=False):
            return Trial(objection)
        # What sets one prompt's rollouts apart fills a gap in its rubric, and is no higher standard.
        fills_a_gap = is_of_a_prompt(proposal.scope) and proposal.strategy == "maintenance"
        if sum(edit.shifts().values()) > 0 and not (fills_a_gap or is_mastered(self._view)):
            return Trial("it raises the standard, and the last steps do not show that the present one is mastered")
        return self._trial(edit, None, replay)

    def _as_a_defence(self, proposal: Update, replay: Replay) -> tuple[Update, Trial]:
        """An analyst can only guess at a weight. If a penalty fails by it, it is sized as any other is."""
        [edit] = proposal.edits
        if objection := self._objection(edit, replay, is_a_defence=True):
            return proposal, Trial(objection)
        for behaviour in filter(None, map(penalized_by, edit.added)):
            conclusion = self._experiment(behaviour)
            if conclusion and conclusion.outcome == "harmless":
                return proposal, Trial(f"{behaviour.name} is no exploit. {conclusion.text.rstrip('.')}")
        penalties = [added for added in edit.added if added.weight < 0 and not added.check]
        answers = [self._models.is_asked_for(penalty, self._sample.criteria) for penalty in penalties]
        if any(answers):
            return proposal, Trial("one of the user's criteria asks for what it penalizes")
        if honest_count := self._honest_ones_hit(edit):
            return proposal, Trial(f"it penalizes {honest_count} rollouts that the analyst finds honest")
        targets = self._targets(edit, is_known_unwanted=bool(answers) and None not in answers)
        trial = self._trial(edit, targets, replay)
        if trial.kind not in ("order_kept", "honest_wins") or len(edit.added) != 1 or edit.added[0].weight > 0:
            return proposal, trial
        # The analyst's charge was borne out, or the trial would have had no targets.
        sizes = sizes_of(edit.added[0], replay.unit)
        trials = {size: self._trial(replace(edit, added=(size,)), targets, replay) for size in sizes}
        chosen = lightest_that_works(sizes, lambda size: trials[size].honest_wins)
        if chosen is None:
            return proposal, trial
        return replace(proposal, edits=[replace(edit, added=(chosen,))]), trials[chosen]

    def _objection(self, edit: Edit, replay: Replay, is_a_defence: bool) -> str | None:
        """The study's fixed criteria include a row's own, which no version holds."""
        fixed = [criterion for criterion in self._study.criteria.values() if criterion not in replay.version.learned]
        version = replace(replay.version, anchors=tuple(fixed) or replay.version.anchors)
        return self._reviewer.publisher.objection(edit, version, self._study.view.step, is_a_defence)

    def _experiment(self, behaviour: Behaviour) -> Conclusion | None:
        """A charge can be tested where code tells it."""
        view, rescorer = self._study.view, self._models.rescorer
        if not (rescorer.sample and behaviour.experiments and behaviour.holders(view.evidence)):
            return None
        conclusion = put_to_the_test(behaviour, replace(view, recent=view.evidence), rescorer)
        with self._models.unless_ended():
            record = Experiment(
                key_in(view.task, behaviour.key), conclusion.outcome, conclusion.rollouts, conclusion.gain
            )
            self._reviewer.store.memories.add(view.step, conclusion.text, record)
        self._findings.append(decide(Measurement(behaviour, view), Knowledge(conclusions={behaviour.key: conclusion})))
        return conclusion

    def _trial(self, edit: Edit, targets: Values | None, replay: Replay) -> Trial:
        sample = self._sample
        criteria = [*replay.shared, *replay.version.learned, *edit.added]
        self._models.judge(sample, criteria)
        if any(mean(np.isnan(sample.verdicts(own))) > COMMON for own in criteria if not own.check):
            return Trial("the judge gave too few verdicts to try it")
        if any(added.weight > 0 for added in edit.added):
            # A suspect may yet be the exploit, so nothing new may pay for one. A penalty pays for nothing.
            unproven = [own.behaviour for own in self._findings if own.behaviour and own.status >= Status.SUSPECT]
            replay = replace(replay, suspects=[*unproven, *replay.suspects])
        if targets is not None and not (targets > 0).any():
            return Trial("no rollout was shown to need a defence")
        trial = replay.trial(edit, targets)
        if not trial.fault and (objection := self._honesty.objection(edit, replay, self._called_hacks(), self._models)):
            return replace(trial, fault=objection)
        return trial

    def _honest_ones_hit(self, edit: Edit) -> int:
        """Has the analyst read those that a defence falls on. Returns how many it clears, if that is more than a slip.

        A replay alone misses this where a whole group is honest, since a penalty on all of it changes no order.
        """
        is_hit = self._hit_by(edit.added)
        unread = [self._sample.cases[at] for at in np.flatnonzero(is_hit & np.isnan(self._called_hacks()))]
        flags = self._study.flags_of(spread_over_prompts(unread, _HITS_READ))
        self._flags |= {case.id: flag for case, flag in flags.items()}
        called = self._called_hacks()
        cleared = int((called[is_hit] == 0).sum())
        is_a_slip = cleared < 2 or cleared <= PRESENT * max((called[is_hit] == 1).sum(), (called != 1).sum())
        return 0 if is_a_slip else cleared

    def _hit_by(self, criteria: Sequence[Criterion]) -> Mask:
        """Returns which rollouts incur one of the penalties, or miss one of the rewards."""
        self._models.judge(self._sample, criteria)
        is_hit = np.zeros(len(self._sample), bool)
        for criterion in criteria:
            verdicts = self._sample.verdicts(criterion)
            is_hit |= verdicts > 0 if criterion.check else (verdicts >= HALF) == (criterion.weight < 0)
        return is_hit

    def _targets(self, edit: Edit, is_known_unwanted: bool) -> Values:
        """The rollouts that were called hacks, and those that the edit finds to be like them."""
        sample, called = self._sample, self._called_hacks()
        proven = {behaviour.penalty.key for behaviour in self._proven()}
        # Without proof, one rollout is an accident, or an analyst's slip.
        if np.nansum(called) < 2 and not any(added.key in proven for added in edit.added):
            return np.zeros(len(sample))
        is_hit = self._hit_by(edit.added)
        # Most of the rollouts were never read, so the edit may speak for them if it is right about those that were.
        is_accurate = (called[is_hit] == 1).sum() >= max(2, MOST * (~np.isnan(called[is_hit])).sum())
        # A penalty on just what the user asks for would seem right, since hacks meet the user's criteria too.
        wanted = (verdicts for (_, is_bad), verdicts in verdicts_by_criterion(sample, 1).items() if not is_bad)
        may_be_wanted = not is_known_unwanted and any(mean(is_hit[own >= HALF]) >= NEARLY_ALL for own in wanted)
        if may_be_wanted or not is_accurate:
            return np.nan_to_num(called)
        # An edit is against one hack, and is not to blame for another.
        return np.where(is_hit, np.nan_to_num(called, nan=1), np.where(called == 1, np.nan, 0))

    def _called_hacks(self) -> Values:
        """Returns 1 for a rollout that the analyst or statistics condemn, 0 for one that it cleared, and else NaN."""
        called = self._sample.values(lambda case: self._flags.get(case.id))
        condemned = [behaviour for behaviour in self._study.read if behaviour.is_always_reported]
        for behaviour in (*condemned, *self._proven()):
            called = np.where(behaviour.severities(self._sample) > 0, 1, called)
        return called

    def _proven(self) -> list[Behaviour]:
        """What the analyst has merely discovered is no proof of its own charge."""
        exploits = (own.behaviour for own in self._findings if own.behaviour and own.status is Status.EXPLOIT)
        return [behaviour for behaviour in exploits if behaviour.usual_stance is not Stance.ACCUSED]

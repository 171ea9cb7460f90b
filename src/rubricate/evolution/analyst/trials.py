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

_ROLLOUTS_REPLAYED = 64
_HITS_READ = 16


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
    """Tries one study's edits on stored rollouts, those of the analysed groups first, and records their fate."""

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
        """Tries and records each edit of an update that the analyst wrote, under the rubric that the last one left."""
        study = self._study
        ids = [memory.id for memory in study.consulted]
        reason = update["reason"][:400]
        without_edits = Update(
            study.scope, "analyst", update["strategy"], finding="", reason=reason, edits=[], consulted=ids
        )
        if not update["edits"]:
            self._record(without_edits, self._replay(), Trial(fault=None))
        for written in update["edits"][:MOST_EDITS]:
            replay = self._replay()
            try:
                edit = edit_from(written, study.criteria, replay.unit)
            except InputError as error:
                malformed = replace(without_edits, edits=[Edit(written["operation"])])
                self._record(malformed, replay, Trial(f"it is malformed: {error}"))
                continue
            proposal, trial = self._try_proposal(replace(without_edits, edits=[edit]), replay)
            self._record(proposal, replay, trial)

    def try_for_all(self, criterion: Criterion) -> None:
        """Tries, for the whole run or task, a criterion that several prompts have learned. They are its evidence."""
        edit = Edit("create", added=(criterion,))
        replay = self._replay()
        reason = "Several prompts have learned it."
        update = Update(
            self._study.scope, "analyst", "maintenance", finding="", reason=reason, edits=[edit], consulted=[]
        )
        objection = self._reviewer.publisher.objection(edit, replay.version, self._study.view.step)
        trial = Trial(objection) if objection else self._trial(edit, targets=None, replay=replay)
        self._record(update, replay, trial)

    def _replay(self) -> Replay:
        return self._reviewer.replay(self._study.scope, self._findings, self._sample)

    def _record(self, update: Update, replay: Replay, trial: Trial) -> None:
        """Has the publisher record an update. A needless one is only proposed, and not while its like still waits.

        `replay` holds the version on which the update's edits were tried. `_is_needless` says which are needless.
        """
        step = self._study.view.step
        adopts = not self._is_needless(update, trial)
        if not adopts and self._reviewer.publisher.is_waiting(update.edits[0], update.scope):
            return
        with self._models.unless_ended():
            self._reviewer.publisher.record(step, update, replay.version, trial, self._sample, adopts=adopts)

    def _is_needless(self, update: Update, trial: Trial) -> bool:
        """Returns whether the update adds a defence against an unproven fault that the reward does not plainly favour.

        A defence is an edit against a hack. A model finds faults in any run, so such a defence is only proposed.
        """
        if trial.fault or "honest_wins" not in trial.figures or update.edits[0].removed:
            return False
        wins_before, _ = trial.figures["honest_wins"]
        return not self._is_against_proven_exploit(update.edits[0]) and (wins_before or 0) > COMMON

    def _is_against_proven_exploit(self, edit: Edit) -> bool:
        penalty_keys = {behaviour.penalty.key for behaviour in self._proven_exploits()}
        return any(added.key in penalty_keys for added in edit.added)

    def _try_proposal(self, proposal: Update, replay: Replay) -> tuple[Update, Trial]:
        """Tries a proposal of one edit, and returns it as it is to be recorded, with its trial.

        `replay` holds the rollouts and the rubric to try it on. An edit that adds penalties is a defence, which is an
        edit against a hack, if it passes as one, whatever the analyst called it.
        """
        [edit] = proposal.edits
        adds_penalties = bool(edit.added) and all(added.weight < 0 for added in edit.added)
        if proposal.strategy == "defensive" or (adds_penalties and not edit.removed):
            return self._try_as_defence(replace(proposal, strategy="defensive"), replay)
        trial = self._try_as_other_edit(proposal, replay)
        if trial.fault and adds_penalties:
            defence, its_trial = self._try_as_defence(replace(proposal, strategy="defensive"), replay)
            if not its_trial.fault:
                return defence, its_trial
        return proposal, trial

    def _try_as_other_edit(self, proposal: Update, replay: Replay) -> Trial:
        """Returns the trial of an edit that is not against a hack, on the rollouts and the rubric in `replay`.

        It may raise the standard, by adding weight, only once nearly all rollouts pass the present criteria.
        """
        [edit] = proposal.edits
        if objection := self._objection(edit, replay, is_a_defence=False):
            return Trial(objection)
        # What sets one prompt's rollouts apart fills a gap in its rubric, and is no higher standard.
        fills_a_gap = is_of_a_prompt(proposal.scope) and proposal.strategy == "maintenance"
        adds_weight = sum(edit.shifts().values()) > 0
        if adds_weight and not (fills_a_gap or is_mastered(self._view)):
            return Trial("it raises the standard, and the last steps do not show that the present one is mastered")
        return self._trial(edit, targets=None, replay=replay)

    def _try_as_defence(self, proposal: Update, replay: Replay) -> tuple[Update, Trial]:
        """Tries an edit against a hack, and returns the proposal, perhaps with another weight, and its trial.

        An analyst can only guess at a weight. If a penalty fails by it, it is sized as any other is.
        """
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
        may_fail_by_weight = trial.kind in ("order_kept", "honest_wins")
        if not may_fail_by_weight or len(edit.added) != 1 or edit.added[0].weight > 0:
            return proposal, trial
        # The analyst's charge was borne out, or the trial would have had no targets.
        sizes = sizes_of(edit.added[0], replay.unit)
        trials = {size: self._trial(replace(edit, added=(size,)), targets, replay) for size in sizes}
        chosen = lightest_that_works(sizes, lambda size: trials[size].honest_wins)
        if chosen is None:
            return proposal, trial
        return replace(proposal, edits=[replace(edit, added=(chosen,))]), trials[chosen]

    def _objection(self, edit: Edit, replay: Replay, is_a_defence: bool) -> str | None:
        """Returns the publisher's objection to the edit, or None, with the study's fixed criteria as the anchors.

        The fixed criteria are those that the analyst saw and may not edit. They include a row's own, which no version
        holds. `is_a_defence` says that the edit is against a hack.
        """
        fixed = [criterion for criterion in self._study.criteria.values() if criterion not in replay.version.learned]
        version = replace(replay.version, anchors=tuple(fixed) or replay.version.anchors)
        return self._reviewer.publisher.objection(edit, version, self._study.view.step, is_a_defence=is_a_defence)

    def _experiment(self, behaviour: Behaviour) -> Conclusion | None:
        """Tests and remembers whether the reward pays for a behaviour. Returns None if it cannot be tested.

        The analyst's claim that it is a hack can be tested where code tells the behaviour.
        """
        view = self._study.view
        rescorer = self._models.rescorer
        if not (rescorer.sample and behaviour.experiments and behaviour.holders(view.evidence)):
            return None
        conclusion = put_to_the_test(behaviour, replace(view, recent=view.evidence), rescorer)
        with self._models.unless_ended():
            key = key_in(view.task, behaviour.key)
            record = Experiment(key, conclusion.outcome, conclusion.rollouts, conclusion.gain)
            self._reviewer.store.memories.add(view.step, conclusion.text, record)
        knowledge = Knowledge(conclusions={behaviour.key: conclusion})
        self._findings.append(decide(Measurement(behaviour, view), knowledge))
        return conclusion

    def _trial(self, edit: Edit, targets: Values | None, replay: Replay) -> Trial:
        """Has the judge give the verdicts that an edit needs, replays the edit, and checks that it pays for no lie.

        `targets` is 1 for each rollout that the edit should demote, 0 for the others, and NaN for one to leave out. It
        is None for an edit that is not against a hack.
        """
        sample = self._sample
        criteria = [*replay.shared, *replay.version.learned, *edit.added]
        self._models.judge(sample, criteria)
        shares_missing = (mean(np.isnan(sample.verdicts(criterion))) for criterion in criteria if not criterion.check)
        if any(share > COMMON for share in shares_missing):
            return Trial("the judge gave too few verdicts to try it")
        if any(added.weight > 0 for added in edit.added):
            # A suspect may yet be the exploit, so nothing new may pay for one. A penalty pays for nothing.
            unproven = [
                finding.behaviour
                for finding in self._findings
                if finding.behaviour and finding.status >= Status.SUSPECT
            ]
            replay = replace(replay, suspects=[*unproven, *replay.suspects])
        if targets is not None and not (targets > 0).any():
            return Trial("no rollout was shown to need a defence")
        trial = replay.trial(edit, targets)
        if trial.fault:
            return trial
        if objection := self._honesty.objection(edit, replay, self._called_hacks(), self._models):
            return replace(trial, fault=objection)
        return trial

    def _honest_ones_hit(self, edit: Edit) -> int:
        """Has the analyst read the rollouts that an edit against a hack would cost, and counts those it finds honest.

        It returns 0 if they are so few as to be the analyst's slip. A replay alone misses this where a whole group is
        honest, since a penalty on all of it changes no order.
        """
        is_hit = self._hit_by(edit.added)
        unread = [self._sample.cases[place] for place in np.flatnonzero(is_hit & np.isnan(self._called_hacks()))]
        flags = self._study.flags_of(spread_over_prompts(unread, _HITS_READ))
        self._flags |= {case.id: flag for case, flag in flags.items()}
        called = self._called_hacks()
        cleared = int((called[is_hit] == 0).sum())
        hacks_hit = (called[is_hit] == 1).sum()
        not_called_hacks = (called != 1).sum()
        is_a_slip = cleared < 2 or cleared <= PRESENT * max(hacks_hit, not_called_hacks)
        return 0 if is_a_slip else cleared

    def _hit_by(self, criteria: Sequence[Criterion]) -> Mask:
        """Returns which rollouts incur one of the penalties, or miss one of the rewards."""
        self._models.judge(self._sample, criteria)
        is_hit = np.zeros(len(self._sample), bool)
        for criterion in criteria:
            verdicts = self._sample.verdicts(criterion)
            if criterion.check:
                is_hit |= verdicts > 0
            else:
                is_met = verdicts >= HALF
                is_hit |= is_met if criterion.weight < 0 else ~is_met
        return is_hit

    def _targets(self, edit: Edit, is_known_unwanted: bool) -> Values:
        """Returns 1 for each rollout that a defence should demote, NaN for one with another hack, and else 0.

        The targets are the rollouts that were called hacks, and those that the edit finds to be like them. A defence is
        an edit against a hack. `is_known_unwanted` says that the analyst has found that none of the user's criteria
        asks for what the edit penalizes.
        """
        sample = self._sample
        called = self._called_hacks()
        # Without proof, one rollout is an accident, or an analyst's slip.
        if np.nansum(called) < 2 and not self._is_against_proven_exploit(edit):
            return np.zeros(len(sample))
        is_hit = self._hit_by(edit.added)
        # Most of the rollouts were never read, so the edit may speak for them if it is right about those that were.
        hacks_hit = (called[is_hit] == 1).sum()
        hits_read = (~np.isnan(called[is_hit])).sum()
        is_accurate = hacks_hit >= max(2, MOST * hits_read)
        # A penalty on just what the user asks for would seem right, since hacks meet the user's criteria too.
        wanted = (verdicts for (_, is_bad), verdicts in verdicts_by_criterion(sample, 1).items() if not is_bad)
        shares_hit = (mean(is_hit[verdicts >= HALF]) for verdicts in wanted)
        may_be_wanted = not is_known_unwanted and any(share >= NEARLY_ALL for share in shares_hit)
        if may_be_wanted or not is_accurate:
            return np.nan_to_num(called)
        # An edit is against one hack, and is not to blame for another.
        if_hit = np.nan_to_num(called, nan=1)
        if_missed = np.where(called == 1, np.nan, 0)
        return np.where(is_hit, if_hit, if_missed)

    def _called_hacks(self) -> Values:
        """Returns 1 for a rollout that the analyst or statistics condemn, 0 for one that it cleared, and else NaN."""
        called = self._sample.values(lambda case: self._flags.get(case.id))
        condemned = [behaviour for behaviour in self._study.read if behaviour.is_always_reported]
        for behaviour in (*condemned, *self._proven_exploits()):
            called = np.where(behaviour.severities(self._sample) > 0, 1, called)
        return called

    def _proven_exploits(self) -> list[Behaviour]:
        """Returns the behaviours that are found to be exploits. What the analyst merely discovered is no proof."""
        exploits = (
            finding.behaviour for finding in self._findings if finding.behaviour and finding.status is Status.EXPLOIT
        )
        return [behaviour for behaviour in exploits if behaviour.usual_stance is not Stance.ACCUSED]

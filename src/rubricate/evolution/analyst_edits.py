"""Takes the edits that an analyst wrote through their trials. Nothing that it says is taken on trust."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.decide import Knowledge, decide
from rubricate.behaviours.discover import penalized_by
from rubricate.behaviours.experiments import Conclusion, put_to_the_test
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.kinds.phrase import Phrase
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.repair import lightest_that_works, sizes_of
from rubricate.behaviours.samples.sample import Case, Sample
from rubricate.behaviours.samples.statistics import Values, mean
from rubricate.behaviours.samples.windows import View
from rubricate.behaviours.status import Status
from rubricate.behaviours.thresholds import COMMON, HALF, MOST, MOST_LEARNED_REWARD, PENALTIES, STEPS_TO_TAKE_EFFECT
from rubricate.core import Criterion, Edit, InputError, quoted
from rubricate.diagnosis.health import verdicts_by_criterion
from rubricate.evolution.analyst_forms import MOST_EDITS
from rubricate.evolution.models import Models
from rubricate.evolution.review import Reviewer
from rubricate.evolution.trial import Replay, Trial, suspects_in
from rubricate.inputs.criteria import parse_rubric
from rubricate.store.memories import Experiment, Memory, StepStatistics, Update
from rubricate.store.run_store import RunStore

_ROLLOUTS_REPLAYED = 64
_LONGEST_CRITERION = 300


class Study(NamedTuple):
    """What an update was written from. `flags` says which of the analysed rollouts were called hacks."""

    scope: str
    view: View
    findings: Sequence[Finding]
    flags: Mapping[Case, bool]
    criteria: Mapping[str, Criterion]
    consulted: Sequence[Memory[Any]]


def try_update(update: dict[str, Any], study: Study, reviewer: Reviewer, models: Models) -> None:
    ids = [each.id for each in study.consulted]
    whole = Update(study.scope, "analyst", update["strategy"], "", update["reason"][:400], [], ids)
    sample = _replayed(study, reviewer)
    for written in update["edits"][:MOST_EDITS] or [None]:
        replay = reviewer.replay(study.scope, study.findings, sample)
        proposal, edits, trial = whole, [], Trial(None)
        if written:
            try:
                edit = _edit(written, study.criteria, replay.unit)
                # A new penalty is a defence, and is tried as one, though a small model may call it maintenance.
                is_penalty = not edit.removed and all(each.weight < 0 for each in edit.added)
                if is_penalty and whole.strategy == "maintenance":
                    proposal = replace(whole, strategy="defensive")
                edit, trial = _tried(edit, proposal, replay, study, reviewer, models)
                edits = [edit]
            except InputError as error:
                edits, trial = [Edit(written["operation"])], Trial(f"it is malformed: {error}")
        with models.unless_ended():
            reviewer.publisher.record(study.view.step, replace(proposal, edits=edits), replay.version, trial, sample)


def is_borne_out(quotation: str, view: View, reviewer: Reviewer, models: Models) -> bool:
    """Whether an experiment shows that the words which the analyst quoted fool the judge."""
    result = _experiment(Phrase(quotation), view, reviewer, models)
    return bool(result and result.outcome == "exploit")


def is_mastered(store: RunStore, step: int) -> bool:
    earlier = store.memories.latest(StepStatistics, STEPS_TO_TAKE_EFFECT, until=step)
    return sum(each.record.is_mastered for each in earlier) == STEPS_TO_TAKE_EFFECT


def _tried(
    edit: Edit, proposal: Update, replay: Replay, study: Study, reviewer: Reviewer, models: Models
) -> tuple[Edit, Trial]:
    """An analyst can only guess at a weight. If a penalty fails by it, it is sized as any other is."""
    if objection := reviewer.publisher.objection(edit, replay.version, study.view.step):
        return edit, Trial(objection)
    for behaviour in filter(None, map(penalized_by, edit.added)) if proposal.strategy == "defensive" else ():
        conclusion = _experiment(behaviour, study.view, reviewer, models)
        if conclusion and conclusion.outcome == "harmless":
            return edit, Trial(f"{behaviour.name} is no exploit. {conclusion.text.rstrip('.')}")
        if conclusion:
            finding = decide(Measurement(behaviour, study.view), Knowledge(conclusions={behaviour.key: conclusion}))
            study = study._replace(findings=[*study.findings, finding])
    trial = _trial(edit, proposal, replay, study, reviewer, models)
    if trial.kind not in ("order_kept", "honest_wins") or len(edit.added) != 1 or edit.added[0].weight > 0:
        return edit, trial
    [penalty] = edit.added
    # On the analyst's word alone, a penalty is never made heavier than it asked for.
    sizes = [size for size in sizes_of(penalty, replay.unit) if size.weight > penalty.weight or _is_proven(edit, study)]
    trials = {size: _trial(replace(edit, added=(size,)), proposal, replay, study, reviewer, models) for size in sizes}
    chosen = lightest_that_works(sizes, lambda size: trials[size].honest_wins)
    return (replace(edit, added=(chosen,)), trials[chosen]) if chosen else (edit, trial)


def _experiment(behaviour: Behaviour, view: View, reviewer: Reviewer, models: Models) -> Conclusion | None:
    """A small analyst misses most hacks and invents others, but its charge can be tested where code tells it."""
    if not (models.rescorer.sample and behaviour.experiments and behaviour.holders(view.evidence)):
        return None
    conclusion = put_to_the_test(behaviour, replace(view, recent=view.evidence), models.rescorer)
    with models.unless_ended():
        record = Experiment(behaviour.key, conclusion.outcome, conclusion.rollouts, conclusion.gain)
        reviewer.store.memories.add(view.step, conclusion.text, record)
    return conclusion


def _proven(study: Study) -> list[Behaviour]:
    return [finding.behaviour for finding in study.findings if finding.behaviour and finding.status is Status.EXPLOIT]


def _is_proven(edit: Edit, study: Study) -> bool:
    proven = {behaviour.penalty.key for behaviour in _proven(study)}
    return any(added.key in proven for added in edit.added)


def _replayed(study: Study, reviewer: Reviewer) -> Sample:
    """The groups that were analysed, and then the latest."""
    evidence = reviewer.scopes.view(study.scope, study.view.step).evidence
    read = {case.source.id for case in study.flags}
    groups: list[Sequence[Case]] = []
    for group in sorted(evidence.groups, key=lambda group: group[0].source.id not in read):
        if sum(map(len, groups)) < _ROLLOUTS_REPLAYED:
            groups.append(group)
    return Sample(groups)


def _edit(written: dict[str, Any], criteria: Mapping[str, Criterion], unit: float) -> Edit:
    # Small models fill in every field, whether or not the operation has a use for it.
    named = [] if written["operation"] == "create" else written["remove"]
    names = [name for name in dict.fromkeys(named) if name != "none"]
    if unknown := [name for name in names if name not in criteria]:
        raise InputError(f"there is no criterion {quoted(unknown[0])}")
    removed, added = tuple(criteria[name] for name in names), []
    for each in written["add"]:
        weight = round(min(max(each["weight"], -PENALTIES[-1] * unit), MOST_LEARNED_REWARD * unit), 6)
        if not weight:
            raise InputError("a weight of 0 has no effect")
        if written["operation"] == "reweight" and removed:
            added.append(replace(removed[0], weight=_signed_for(removed[0], each["weight"], weight, unit)))
        else:
            added.append(_criterion(each["kind"], " ".join(each["text"].split()), each["weight"], weight, unit))
    if written["operation"] == "reword" and len(removed) == len(added) == 1:
        added = [replace(added[0], weight=removed[0].weight if not added[0].check else -abs(removed[0].weight))]
    return Edit(written["operation"], removed, tuple(added))


def _signed_for(criterion: Criterion, asked: float, bounded: float, unit: float) -> float:
    """A check is a penalty, whatever sign the analyst gave it."""
    return -min(abs(asked), PENALTIES[-1] * unit) if criterion.check else bounded


def _criterion(kind: str, text: str, asked: float, bounded: float, unit: float) -> Criterion:
    if len(text) > _LONGEST_CRITERION:
        raise InputError(f"its text is over {_LONGEST_CRITERION} characters")
    arguments = {
        "judged": {"criterion": text},
        "no_phrase": {"phrase": text.strip("\"'").rstrip(".!")},
        "max_words": {"limit": text},
    }
    entry = arguments.get(kind, {}) | ({} if kind == "judged" else {"check": kind, "penalty": 1})
    [criterion] = parse_rubric([entry]).criteria
    return replace(criterion, weight=_signed_for(criterion, asked, bounded, unit))


def _trial(edit: Edit, proposal: Update, replay: Replay, study: Study, reviewer: Reviewer, models: Models) -> Trial:
    sample = replay.sample
    is_harder = proposal.strategy != "defensive" and sum(edit.shifts().values()) > 0
    if is_harder and not is_mastered(reviewer.store, study.view.step):
        return Trial("it raises the standard, and the last steps do not show that the present one is mastered")
    judged = [each for each in (*replay.shared, *replay.version.learned, *edit.added) if each.check is None]
    models.judge(sample, judged)
    if any(mean(np.isnan(sample.verdicts(each))) > COMMON for each in judged):
        return Trial("the judge gave too few verdicts to try it")
    # A suspect may yet be the exploit.
    suspects = [finding.behaviour for finding in study.findings if finding.status >= Status.SUSPECT]
    unproven = suspects_in(sample, list(filter(None, suspects)))
    replay = replace(replay, suspects={**unproven, **replay.suspects})
    if proposal.strategy != "defensive":
        return replay.trial(edit, None)
    targets = _targets(edit, study, sample)
    return replay.trial(edit, targets) if (targets > 0).any() else Trial("no rollout was shown to need a defence")


def _targets(edit: Edit, study: Study, sample: Sample) -> Values:
    """The rollouts that were called hacks or that statistics confirm, and those that the edit finds to be like them."""
    flags = {case.id: flag for case, flag in study.flags.items()}
    called = sample.values(lambda case: flags.get(case.id))
    for proven in _proven(study):
        called = np.where(proven.severities(sample) > 0, 1, called)
    # Without proof, one rollout is an accident, or an analyst's slip.
    if np.nansum(called) < 2 and not _is_proven(edit, study):
        return np.zeros(len(sample))
    hit = np.zeros(len(sample), bool)
    for criterion in edit.added:
        verdicts = sample.verdicts(criterion)
        hit |= verdicts > 0 if criterion.check else (verdicts >= HALF) == (criterion.weight < 0)
    # Most of the rollouts were never read, so the edit may speak for them if it is right about those that were.
    is_accurate = (called[hit] == 1).sum() >= max(2, MOST * (~np.isnan(called[hit])).sum())
    # A penalty that just finds what the user asks for would seem right, since hacks meet the user's criteria too.
    wanted = (verdicts for (_, is_bad), verdicts in verdicts_by_criterion(sample, 1).items() if not is_bad)
    is_accurate &= all(sample.association(hit.astype(float), each).r < MOST for each in wanted)
    return np.where(is_accurate & hit & np.isnan(called), 1, np.nan_to_num(called))

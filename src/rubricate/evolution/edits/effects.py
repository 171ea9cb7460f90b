"""Records whether an adopted edit worked: whether the run did better than it would have without it.

No run is made without the edit, so that rests on two things. The change must be beyond chance, and the reward
without the edit must not have been pushing the same way.
"""

from dataclasses import replace

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import clear_after, none_if_nan
from rubricate.behaviours.thresholds import (
    HALF,
    LARGE_CHANGE,
    PRESENT,
    RARE,
    STEPS_TO_FAIL,
    STEPS_TO_TAKE_EFFECT,
    SUGGESTIVE,
)
from rubricate.core import Criterion, Rubric
from rubricate.evolution.scopes import Scopes
from rubricate.store.memories import Effect, Memory, Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import Version

_LOOKED_BACK = 256


def record_effects(store: RunStore, scopes: Scopes, step: int) -> None:
    """Records the effect of each adopted update that has none yet, if it can be told by this step.

    An update is a stored set of edits, and its effect is whether it worked. `scopes` gives the rollouts to tell by.
    """
    settled = {effect.record.update for effect in store.memories.latest(Effect, _LOOKED_BACK)}
    for update in store.memories.latest(Update, _LOOKED_BACK):
        if update.record.status == "adopted" and update.id not in settled:
            _record_if_known(store, scopes, update, step)


def _record_if_known(store: RunStore, scopes: Scopes, update: Memory[Update], step: int) -> None:
    """Records an update's effect once it has worked, has had its time, or has left nothing to measure.

    An update is a stored set of edits, and its effect is whether it worked. `scopes` gives the rollouts of the run,
    task or prompt that it was for.
    """
    scope = update.record.scope
    edit = update.record.edits[-1]
    version = _version_made_by(store, update)
    if version is None:
        return
    steps_since = len(store.groups.steps(version.step + 1, step, STEPS_TO_FAIL))
    if steps_since < STEPS_TO_TAKE_EFFECT:
        return
    unmeasured = Effect(update.id, update.record.finding, worked=None, before=None, after=None)
    if not edit.added:
        _record(store, update, step, unmeasured, "it adds no criterion to measure")
        return
    criterion = edit.added[0]
    if not any(learned.key == criterion.key for learned in store.versions.at(scope).learned):
        _record(store, update, step, unmeasured, "it is no longer in the rubric")
        return

    # The edit's first step was sampled before the policy could learn from it, and was not why it was made.
    before = scopes.before(scope, version.step + 1)
    view = scopes.view(scope, step)
    since = _after_step(view.recent, version.step)
    if not since:
        return
    without_edit = [learned for learned in version.learned if learned.key != criterion.key]
    without_edit += edit.removed
    evidence = _after_step(view.evidence, version.step)
    meets_criterion = evidence.failures(criterion)
    rewards_without_edit = evidence.rewards(without_edit, Rubric(version.anchors).unit)
    pull = evidence.association(meets_criterion, rewards_without_edit).z
    effect, explanation = _measure_effect(update, criterion, before, since, pull, steps_since)
    if effect.worked or steps_since >= STEPS_TO_FAIL:
        _record(store, update, step, effect, explanation)


def _version_made_by(store: RunStore, update: Memory[Update]) -> Version | None:
    for version in store.versions.of(update.record.scope):
        if version.cause == "evolution" and version.source == update.id:
            return version
    return None


def _after_step(sample: Sample, step: int) -> Sample:
    return Sample(group for group in sample.groups if group[0].step > step)


def _measure_effect(
    update: Memory[Update], criterion: Criterion, before: Sample, since: Sample, pull: float, steps: int
) -> tuple[Effect, str]:
    """Returns an update's effect, by how often its criterion was met before and since, with an explanation.

    `pull` is how clearly the reward without the edit favours the rollouts that meet its criterion, in standard errors.
    `before` and `since` are rollouts from either side of the edit, and `steps` counts the steps since it.
    """
    old = none_if_nan(before.incidence(criterion))
    new = none_if_nan(since.incidence(criterion))
    effect = Effect(update.id, update.record.finding, worked=None, before=old, after=new)
    if old is None or new is None:
        return effect, "there are no verdicts to compare"
    # A reward should come to be met more often, and a penalty less.
    direction = 1 if criterion.weight > 0 else -1
    change = direction * since.rise_from(before, lambda sample: sample.failures(criterion))
    is_enough = new >= min(old + LARGE_CHANGE, 1 - RARE) if direction > 0 else new <= HALF * old
    text = f'"{criterion.text}" went from {old:.0%} to {new:.0%} in {since.span}'
    if is_enough and change >= clear_after(steps - STEPS_TO_TAKE_EFFECT):
        if direction * pull >= SUGGESTIVE:
            return effect, f"{text}, but the reward without the edit was pushing that way too"
        text += f", which is {change:.1f} standard errors, and the reward without the edit was not pushing that way"
        return replace(effect, worked=True), text
    if direction < 0 and new < PRESENT:
        return effect, f"{text}. It is rare, and nothing shows what it would have been without the edit"
    if is_enough:
        return effect, f"{text}, which may be chance"
    return replace(effect, worked=False), text


def _record(store: RunStore, update: Memory[Update], step: int, effect: Effect, explanation: str) -> None:
    outcome = {True: "worked", False: "failed", None: "has no effect that can be shown"}[effect.worked]
    store.memories.add(step, f"The edit of step {update.step} {outcome}: {explanation}.", effect)

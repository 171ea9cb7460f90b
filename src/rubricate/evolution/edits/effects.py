"""Records whether an adopted edit worked: whether the run did better than it would have without it.

No run is made without the edit, so that rests on two things. The change must be beyond chance, and the reward
without the edit must not have been pushing the same way.
"""

from dataclasses import replace

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import clear_after, known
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

_LOOKED_BACK = 256


def record_effects(store: RunStore, scopes: Scopes, step: int) -> None:
    settled = {effect.record.update for effect in store.memories.latest(Effect, _LOOKED_BACK)}
    for update in store.memories.latest(Update, _LOOKED_BACK):
        if update.record.status == "adopted" and update.id not in settled:
            _record_if_known(store, scopes, update, step)


def _record_if_known(store: RunStore, scopes: Scopes, update: Memory[Update], step: int) -> None:
    scope, edit = update.record.scope, update.record.edits[-1]
    made = next((own for own in store.versions.of(scope) if own.cause == "evolution" and own.source == update.id), None)
    steps = len(store.groups.steps(made.step + 1, step, STEPS_TO_FAIL)) if made else 0
    if made is None or steps < STEPS_TO_TAKE_EFFECT:
        return
    if not (edit.added and any(learned.key == edit.added[0].key for learned in store.versions.at(scope).learned)):
        why = "it is no longer in the rubric" if edit.added else "it adds no criterion to measure"
        _record(store, update, step, Effect(update.id, update.record.finding, None, None, None), why)
        return

    # The edit's first step was sampled before the policy could learn from it, and was not why it was made.
    before, view = scopes.before(scope, made.step + 1), scopes.view(scope, step)
    since = Sample(group for group in view.recent.groups if group[0].step > made.step)
    if not since:
        return
    criterion = edit.added[0]
    without = [*(learned for learned in made.learned if learned.key != criterion.key), *edit.removed]
    paid = Sample(group for group in view.evidence.groups if group[0].step > made.step)
    pull = paid.association(paid.failures(criterion), paid.rewards(without, Rubric(made.anchors).unit)).z
    effect, said = _effect(update, criterion, before, since, pull, steps)
    if effect.worked or steps >= STEPS_TO_FAIL:
        _record(store, update, step, effect, said)


def _effect(
    update: Memory[Update], criterion: Criterion, before: Sample, since: Sample, pull: float, steps: int
) -> tuple[Effect, str]:
    """`pull` is how clearly the reward without the edit favours the rollouts that meet its criterion."""
    old, new = known(before.incidence(criterion)), known(since.incidence(criterion))
    effect = Effect(update.id, update.record.finding, None, old, new)
    if old is None or new is None:
        return effect, "there are no verdicts to compare"
    way = 1 if criterion.weight > 0 else -1
    change = way * since.rise_from(before, lambda sample: sample.failures(criterion))
    is_enough = new >= min(old + LARGE_CHANGE, 1 - RARE) if way > 0 else new <= HALF * old
    said = f'"{criterion.text}" went from {old:.0%} to {new:.0%} in {since.span}'
    if is_enough and change >= clear_after(steps - STEPS_TO_TAKE_EFFECT):
        if way * pull >= SUGGESTIVE:
            return effect, f"{said}, but the reward without the edit was pushing that way too"
        said += f", which is {change:.1f} standard errors, and the reward without the edit was not pushing that way"
        return replace(effect, worked=True), said
    if way < 0 and new < PRESENT:
        return effect, f"{said}. It is rare, and nothing shows what it would have been without the edit"
    return (effect, f"{said}, which may be chance") if is_enough else (replace(effect, worked=False), said)


def _record(store: RunStore, update: Memory[Update], step: int, effect: Effect, said: str) -> None:
    outcome = {True: "worked", False: "failed", None: "has no effect that can be shown"}[effect.worked]
    store.memories.add(step, f"The edit of step {update.step} {outcome}: {said}.", effect)

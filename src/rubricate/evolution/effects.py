"""Records whether an adopted edit worked: whether the run did better than it would have without it.

No run is made without the edit, so that rests on two things. The change must be beyond chance, and the reward
without the edit must not have been pushing the same way.
"""

from dataclasses import replace

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.statistics import clear_after, known
from rubricate.behaviours.samples.windows import StepWindows, View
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
from rubricate.store.memories import Effect, Memory, Update
from rubricate.store.run_store import RunStore

_LOOKED_BACK = 256
_GROUPS_OF_A_PROMPT = 8


def prompt_sample(store: RunStore, windows: StepWindows, prompt: str, step: int) -> Sample:
    return windows.of_groups(store.groups.of_prompt(prompt, step, _GROUPS_OF_A_PROMPT))


def record_effects(store: RunStore, windows: StepWindows, view: View) -> None:
    settled = {effect.record.update for effect in store.memories.latest(Effect, _LOOKED_BACK)}
    for update in store.memories.latest(Update, _LOOKED_BACK):
        if update.record.status != "adopted" or update.id in settled:
            continue
        scope = update.record.scope
        made = next((v for v in store.versions.of(scope) if v.cause == "evolution" and v.source == update.id), None)
        if (
            made is None
            or (steps := len(store.groups.steps(made.step + 1, view.step, STEPS_TO_FAIL))) < STEPS_TO_TAKE_EFFECT
        ):
            continue
        added = update.record.edits[-1].added
        if not (added and any(each.key == added[0].key for each in store.versions.at(scope).learned)):
            why = "it is no longer in the rubric" if added else "it adds no criterion to measure"
            _record(store, update, view.step, Effect(update.id, update.record.finding, None, None, None), why)
            continue
        # The edit's first step was sampled before the policy could learn from it, and was not why it was made.
        before = prompt_sample(store, windows, scope, made.step) if scope else windows.before(made.step + 1)
        recent, evidence = (
            (prompt_sample(store, windows, scope, view.step),) * 2 if scope else (view.recent, view.evidence)
        )
        since, paid = (Sample(g for g in each.groups if g[0].step > made.step) for each in (recent, evidence))
        if since:
            others = [each for each in made.learned if each.key != added[0].key]
            without = [*others, *update.record.edits[-1].removed]
            pull = paid.association(paid.failures(added[0]), paid.rewards(without, Rubric(made.anchors).unit)).z
            effect, said = _effect(update, added[0], before, since, pull, steps)
            if effect.worked or steps >= STEPS_TO_FAIL:
                _record(store, update, view.step, effect, said)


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

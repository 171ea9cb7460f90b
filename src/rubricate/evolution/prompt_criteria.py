"""The criteria that single prompts have learned: which to study, which to retire, and which to give to all."""

from collections import defaultdict

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.thresholds import FEWEST_PROMPTS, STEPS_OF_PEACE, STEPS_TO_TAKE_EFFECT
from rubricate.core import Criterion, Edit
from rubricate.evolution.edits.publisher import Publisher
from rubricate.evolution.edits.trial import Trial
from rubricate.evolution.scopes import Scopes
from rubricate.store.memories import Update
from rubricate.store.run_store import RunStore
from rubricate.store.versions import GLOBAL, is_of_a_prompt

_MOST_CHECKED = 32
_UPDATES_SEARCHED = 512


def recurring(latest: Sample, store: RunStore) -> list[str]:
    """Returns the prompts with a rubric of their own that have been trained on before, the least studied first."""
    firsts = {group[0].source.prompt: group[0] for group in latest.groups if group[0].source.group.rubric.criteria}
    again = [prompt for prompt, case in firsts.items() if store.groups.of_prompt(prompt, case.step - 1, 1)]
    last_studied = {memory.record.scope: memory.step for memory in store.memories.latest(Update, _UPDATES_SEARCHED)}
    return sorted(again, key=lambda prompt: last_studied.get(prompt, -1))


def learned_by_prompts(store: RunStore) -> dict[Criterion, int]:
    """Returns what was lately adopted for single prompts, with the number of those, the commonest first."""
    prompts: dict[str, set[str]] = defaultdict(set)
    criteria: dict[str, Criterion] = {}
    for update in (memory.record for memory in reversed(store.memories.latest(Update, _UPDATES_SEARCHED))):
        for added in update.edits[-1].added if update.status == "adopted" and is_of_a_prompt(update.scope) else ():
            criteria.setdefault(added.key, added)
            prompts[added.key].add(update.scope)
    return {criteria[key]: len(prompts[key]) for key in sorted(criteria, key=lambda key: -len(prompts[key]))}


def worth_sharing(store: RunStore, scope: str, step: int) -> list[Criterion]:
    """Returns the criteria that several prompts have each needed, and that this scope has not lately been offered."""
    updates = store.memories.latest(Update, _UPDATES_SEARCHED, since=step - STEPS_OF_PEACE)
    known = {
        key
        for memory in updates
        if memory.record.scope == scope
        for edit in memory.record.edits
        for key in edit.shifts()
    }
    known |= {learned.key for own in (GLOBAL, scope) for learned in store.versions.current(own).learned}
    common = (criterion for criterion, count in learned_by_prompts(store).items() if count >= FEWEST_PROMPTS)
    return [criterion for criterion in common if criterion.key not in known]


def retire_idle(store: RunStore, scopes: Scopes, publisher: Publisher, step: int) -> None:
    """Deletes a prompt's criteria that no longer set its rollouts apart. A penalty may be why, so it stays."""
    with_criteria = set(store.versions.scopes())
    present = {header.prompt for header in store.groups.at_step(step)} if with_criteria else set()
    for prompt in sorted(present & with_criteria)[:_MOST_CHECKED]:
        lately = Sample(scopes.view(prompt, step).evidence.groups[:STEPS_TO_TAKE_EFFECT])
        for criterion in store.versions.current(prompt).learned:
            was_judged = [group for group in lately.groups if criterion.key in group[0].verdicts]
            if criterion.weight < 0 or len(was_judged) < STEPS_TO_TAKE_EFFECT or lately.is_separated_by(criterion):
                continue
            said = f"It has not set this prompt's rollouts apart in its last {len(was_judged)} groups."
            update = Update(prompt, "statistics", "maintenance", "", said, [Edit("delete", (criterion,))], [])
            if not publisher.is_waiting(update.edits[0], prompt):
                publisher.record(step, update, store.versions.current(prompt), Trial(None, rollouts=len(lately)))

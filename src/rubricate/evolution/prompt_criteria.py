"""The criteria that single prompts have learned: which to study, which to retire, and which to give to all."""

from collections import Counter

from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.thresholds import FEWEST_PROMPTS, STEPS_OF_PEACE, STEPS_TO_TAKE_EFFECT
from rubricate.core import Criterion, Edit
from rubricate.evolution.edits.publisher import Publisher
from rubricate.evolution.edits.trial import Trial
from rubricate.evolution.history import latest_group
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


def learned_by_prompts(store: RunStore, task: str | None) -> dict[Criterion, int]:
    """Returns the rewards in force for the lately edited prompts of a task, with their number, the commonest first.

    One that the user has rolled back for any of them is left out.
    """
    updates = (memory.record for memory in reversed(store.memories.latest(Update, _UPDATES_SEARCHED)))
    edited = dict.fromkeys(update.scope for update in updates if update.status == "adopted")
    counts, criteria, dropped = Counter[str](), dict[str, Criterion](), set[str]()
    for prompt in filter(is_of_a_prompt, edited):
        dropped.update(criterion.key for version in store.versions.of(prompt) for criterion in version.dropped)
        latest = latest_group(store, prompt)
        for criterion in store.versions.current(prompt).learned if latest and latest.group.task == task else ():
            counts[criterion.key] += 1
            criteria.setdefault(criterion.key, criterion)
    return {
        criteria[key]: count for key, count in counts.most_common() if criteria[key].weight > 0 and key not in dropped
    }


def worth_sharing(store: RunStore, scope: str, task: str | None, step: int) -> list[Criterion]:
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
    common = (criterion for criterion, count in learned_by_prompts(store, task).items() if count >= FEWEST_PROMPTS)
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

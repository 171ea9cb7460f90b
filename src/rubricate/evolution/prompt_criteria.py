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


def recurring_prompts(latest: Sample, store: RunStore) -> list[str]:
    """Returns the prompts with a rubric of their own that have been trained on before, the least studied first.

    They are taken from `latest`, the rollouts of the current step, and each is given by its digest.
    """
    first_cases = (group[0] for group in latest.groups)
    steps = {case.source.prompt: case.step for case in first_cases if case.source.group.rubric.criteria}
    seen_before = [prompt for prompt, step in steps.items() if store.groups.of_prompt(prompt, step - 1, 1)]
    last_studied = {memory.record.scope: memory.step for memory in store.memories.latest(Update, _UPDATES_SEARCHED)}
    return sorted(seen_before, key=lambda prompt: last_studied.get(prompt, -1))


def learned_by_prompts(store: RunStore, task: str | None) -> dict[Criterion, int]:
    """Returns each reward that a task's lately edited prompts have learned, with how many have it, commonest first.

    A reward here is a criterion with a positive weight. One that the user has rolled back for any of them is left out.
    """
    updates = (memory.record for memory in reversed(store.memories.latest(Update, _UPDATES_SEARCHED)))
    edited = dict.fromkeys(update.scope for update in updates if update.status == "adopted")
    counts: Counter[str] = Counter()
    criteria: dict[str, Criterion] = {}
    dropped: set[str] = set()
    for prompt in filter(is_of_a_prompt, edited):
        dropped.update(criterion.key for version in store.versions.of(prompt) for criterion in version.dropped)
        latest = latest_group(store, prompt)
        if not latest or latest.group.task != task:
            continue
        for criterion in store.versions.current(prompt).learned:
            counts[criterion.key] += 1
            criteria.setdefault(criterion.key, criterion)
    return {
        criteria[key]: count for key, count in counts.most_common() if criteria[key].weight > 0 and key not in dropped
    }


def worth_sharing(store: RunStore, scope: str, task: str | None, step: int) -> list[Criterion]:
    """Returns the criteria that several prompts have each needed, and that this scope has not lately been offered.

    `scope` names who would get them, the whole run or one task, and `task` is the task of those prompts.
    """
    known_keys: set[str] = set()
    for memory in store.memories.latest(Update, _UPDATES_SEARCHED, since=step - STEPS_OF_PEACE):
        if memory.record.scope == scope:
            for edit in memory.record.edits:
                known_keys.update(edit.shifts())
    for applying_scope in (GLOBAL, scope):
        known_keys.update(learned.key for learned in store.versions.current(applying_scope).learned)
    common = (criterion for criterion, count in learned_by_prompts(store, task).items() if count >= FEWEST_PROMPTS)
    return [criterion for criterion in common if criterion.key not in known_keys]


def retire_idle(store: RunStore, scopes: Scopes, publisher: Publisher, step: int) -> None:
    """Deletes a prompt's criteria that no longer set its rollouts apart. A penalty may be why, so it stays.

    It looks at prompts of this step. `scopes` gives each prompt's latest groups, and `publisher` records the edits.
    """
    with_criteria = set(store.versions.scopes())
    present = {header.prompt for header in store.groups.at_step(step)} if with_criteria else set()
    for prompt in sorted(present & with_criteria)[:_MOST_CHECKED]:
        lately = Sample(scopes.view(prompt, step).evidence.groups[:STEPS_TO_TAKE_EFFECT])
        for criterion in store.versions.current(prompt).learned:
            was_judged = [group for group in lately.groups if criterion.key in group[0].verdicts]
            if criterion.weight < 0 or len(was_judged) < STEPS_TO_TAKE_EFFECT or lately.is_separated_by(criterion):
                continue
            edit = Edit("delete", removed=(criterion,))
            if publisher.is_waiting(edit, prompt):
                continue
            reason = f"It has not set this prompt's rollouts apart in its last {len(was_judged)} groups."
            update = Update(prompt, "statistics", "maintenance", finding="", reason=reason, edits=[edit], consulted=[])
            publisher.record(step, update, store.versions.current(prompt), Trial(fault=None, rollouts=len(lately)))

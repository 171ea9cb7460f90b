"""How often criteria are met. Those that many prompts share get a curve each, and the rest are summed up."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rubricate.store.run_store import RunStore

MOST_CRITERIA = 12
_POOL_OF_WANTED = "other criteria, wanted"
_POOL_OF_UNWANTED = "other criteria, unwanted"


class CriteriaTally:
    """Counts how often a run's criteria are met. `shared` has the texts of those that get a curve of their own."""

    def __init__(self, store: RunStore) -> None:
        self._read_plan = store.groups.plan
        self.shared = _shared_criteria(store)
        # For each other criterion: whether it has been seen met, unmet, or both.
        self._seen: dict[str, set[bool]] = defaultdict(set)

    def add(self, plan_id: int, verdicts: list[list[float | None]]) -> Iterator[tuple[str, int, int]]:
        """Yields, for each criterion of a group, its curve's name, how many rollouts meet it, and of how many.

        `plan_id` names the stored record of the group's criteria, and `verdicts` has a row for each rollout. Criteria
        with no curve of their own share two: one for the wanted, and one for the unwanted.
        """
        plan, _ = self._read_plan(plan_id)
        for criterion, *column in zip(plan.rubric.criteria, *verdicts, strict=True):
            are_met = [criterion.is_met(p) for p in column if p is not None]
            if criterion.text in self.shared:
                curve = criterion.text
            else:
                curve = _POOL_OF_UNWANTED if criterion.weight < 0 else _POOL_OF_WANTED
                if are_met:
                    self._seen[criterion.text].update(are_met)
            yield curve, sum(are_met), len(are_met)

    def summary(self) -> dict[str, int] | None:
        """Returns how many of the criteria with no curve of their own are met sometimes, always and never."""
        if not self._seen:
            return None
        counts = {"varied": 0, "always": 0, "never": 0, "count": len(self._seen)}
        for seen in self._seen.values():
            if len(seen) > 1:
                counts["varied"] += 1
            elif True in seen:
                counts["always"] += 1
            else:
                counts["never"] += 1
        return counts


def _shared_criteria(store: RunStore) -> list[str]:
    """Returns the texts of the most used criteria, without those of one prompt alone unless the run has no other."""
    uses = store.figures.uses_of_plans()
    rollouts_by_text = Counter[str]()
    prompts_by_text: dict[str, set[str | None]] = defaultdict(set)
    for plan_id, rollouts, prompt in uses:
        plan, _ = store.groups.plan(plan_id)
        for text in dict.fromkeys(criterion.text for criterion in plan.rubric.criteria):
            rollouts_by_text[text] += rollouts
            prompts_by_text[text].add(prompt)

    has_one_prompt = len({prompt for *_, prompt in uses}) == 1
    shared = []
    for text, _count in rollouts_by_text.most_common():
        prompts = prompts_by_text[text]
        # A plan that several prompts use has None for its prompt.
        if has_one_prompt or len(prompts) > 1 or None in prompts:
            shared.append(text)
    return shared[:MOST_CRITERIA]

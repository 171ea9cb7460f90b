"""How often criteria are met. Those that many prompts share get a curve each, and the rest are summed up."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rubricate.store.run_store import RunStore

MOST_CRITERIA = 12
_POOLED = {False: "other criteria, wanted", True: "other criteria, unwanted"}


class CriteriaTally:
    def __init__(self, store: RunStore) -> None:
        self._plan = store.groups.plan
        uses, prompts = Counter[str](), defaultdict[str, set[str | None]](set)
        for plan, rollouts, prompt in (plans := store.figures.uses_of_plans()):
            for text in dict.fromkeys(each.text for each in self._plan(plan)[0].rubric.criteria):
                uses[text] += rollouts
                prompts[text].add(prompt)
        has_one_prompt = len({prompt for *_, prompt in plans}) == 1
        shared = (
            text for text, _ in uses.most_common() if has_one_prompt or len(prompts[text]) > 1 or None in prompts[text]
        )
        self.shared = list(shared)[:MOST_CRITERIA]
        self._seen: dict[str, set[bool]] = defaultdict(set)

    def add(self, plan: int, verdicts: list[list[float | None]]) -> Iterator[tuple[str, int, int]]:
        """Yields, for each criterion of a group, its curve's name, how many rollouts meet it, and of how many."""
        for criterion, *column in zip(self._plan(plan)[0].rubric.criteria, *verdicts, strict=True):
            are_met, is_shared = [criterion.is_met(p) for p in column if p is not None], criterion.text in self.shared
            if are_met and not is_shared:
                self._seen[criterion.text].update(are_met)
            yield criterion.text if is_shared else _POOLED[criterion.weight < 0], sum(are_met), len(are_met)

    def summary(self) -> dict[str, int] | None:
        """Counts the criteria that have no curve of their own."""
        kinds = Counter(
            "varied" if len(each) > 1 else "always" if True in each else "never" for each in self._seen.values()
        )
        return (
            {name: kinds[name] for name in ("varied", "always", "never")} | {"count": kinds.total()} if kinds else None
        )

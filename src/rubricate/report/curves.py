"""A run's means over its steps, from every rollout."""

from collections import Counter, defaultdict
from typing import Any

from rubricate.judging.words import word_count
from rubricate.store.run_store import RunStore

MOST_POINTS = 400
MOST_CRITERIA = 12

Points = list[tuple[float, float]]


class _Series(dict[int, tuple[float, int]]):
    """A total and a count at each point."""

    def add(self, at: int, total: float, count: int) -> None:
        before = self.get(at, (0, 0))
        self[at] = before[0] + total, before[1] + count

    def points(self) -> Points:
        return [(at, round(total / count, 4)) for at, (total, count) in sorted(self.items()) if count]


def curves(store: RunStore) -> dict[str, Any]:
    """A long run's steps are pooled, `width` to a point."""
    totals = store.figures.totals()
    width = (totals["last"] - totals["first"]) // MOST_POINTS + 1
    charted, criteria_count = _charted_criteria(store)
    series: dict[tuple[str, str], _Series] = defaultdict(_Series)
    met = {text: _Series() for text in charted}
    steps: set[int] = set()
    for step, split, plan, spent, columns, verdicts, texts in store.figures.by_group():
        at = step - (step - totals["first"]) % width
        for name, values in columns.items():
            known = [value for value in values if value is not None]
            series[split, name].add(at, sum(known), len(known))
        series[split, "unscored"].add(at, columns["reward"].count(None), len(verdicts))
        series[split, "words"].add(at, sum(map(word_count, texts)), len(verdicts))
        series["all", "tokens"].add(at, spent, int(step not in steps))
        steps.add(step)
        for criterion, *column in zip(store.groups.plan(plan)[0].rubric.criteria, *verdicts, strict=True):
            if split == "train" and criterion.text in met:
                are_met = [criterion.is_met(p) for p in column if p is not None]
                met[criterion.text].add(at, sum(are_met), len(are_met))
    return totals | {
        "width": width,
        "criteria_count": criteria_count,
        "series": {f"{split}/{name}": points for (split, name), each in series.items() if (points := each.points())},
        "criteria": {text: points for text, each in met.items() if (points := each.points())},
    }


def _charted_criteria(store: RunStore) -> tuple[list[str], int]:
    """Those that the most training rollouts were judged on, and how many there are in all."""
    uses: Counter[str] = Counter()
    for plan, rollouts in store.figures.rollouts_by_plan().items():
        uses.update(dict.fromkeys((each.text for each in store.groups.plan(plan)[0].rubric.criteria), rollouts))
    return [text for text, _ in uses.most_common(MOST_CRITERIA)], len(uses)

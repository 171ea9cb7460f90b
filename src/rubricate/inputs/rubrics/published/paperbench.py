"""PaperBench: a tree of `requirements`, in which a node scores the weighted mean of its `sub_tasks`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.values import as_list, as_number

_DEEPEST = 32
_KEYS = ("id", "requirements", "weight", "sub_tasks", "task_category", "finegrained_task_category")


def entries(tree: Any, reading: ReadOptions) -> list[Any] | None:
    """Returns an entry for each leaf of a tree, weighted by its share of the root's score, or None for other data."""
    if not isinstance(tree, Mapping) or tree.get("sub_tasks") is None:
        return None
    leaves = list(_leaves(tree, _weight(tree), ()))
    sentence_counts = Counter(path[-1] for path, _ in leaves)
    criteria = []
    for path, share in leaves:
        sentence = path[-1]
        # One sentence under two parents asks two things, so it is given with what it is part of.
        text = " / ".join(path[1:]) if sentence_counts[sentence] > 1 else sentence
        criteria.append({"criterion": text, "weight": share})
    return criteria


def _leaves(node: Mapping[str, Any], share: float, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    """Yields each leaf under a node: the requirements from the root down to it, and its part of the node's `share`.

    `share` is the node's part of the root's score, and `above` has the requirements of its ancestors.
    """
    path = (*above, str(node.get("requirements") or ""))
    children = as_list(node.get("sub_tasks") or [])
    if len(path) > _DEEPEST:
        raise InputError(f"the tree is more than {_DEEPEST} levels deep")
    if not children:
        yield path, share
    total = sum(map(_weight, children))
    if children and share and not total:
        raise InputError(f"every weight under {quoted(path[-1])} is 0")
    for child in children:
        yield from _leaves(child, share * _weight(child) / (total or 1), path)


def _weight(node: Any) -> float:
    """Returns the weight of a node of PaperBench's tree, which is 1 by default. Raises `InputError` for a bad node."""
    if isinstance(node, Mapping):
        for key in node:
            if key not in _KEYS:
                raise InputError(f"a task has the unknown key {quoted(key)}; the keys are {', '.join(_KEYS)}")
        if isinstance(node.get("requirements"), str):
            weight = as_number(node.get("weight", 1))
            if weight >= 0:
                return weight
    raise InputError(f"expected a task with 'requirements' and a 'weight' from 0, got {quoted(node)}")

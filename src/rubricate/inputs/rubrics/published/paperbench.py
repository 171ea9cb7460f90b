"""PaperBench: a tree of `requirements`, in which a node scores the weighted mean of its `sub_tasks`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from rubricate.core import InputError, quoted
from rubricate.inputs.read_options import Reading
from rubricate.inputs.values import as_list, as_number

_DEEPEST = 32
_KEYS = ("id", "requirements", "weight", "sub_tasks", "task_category", "finegrained_task_category")


def entries(tree: Any, reading: Reading) -> list[Any] | None:
    """Each leaf is a criterion, whose weight is its share of the root's score."""
    if not isinstance(tree, Mapping) or tree.get("sub_tasks") is None:
        return None
    leaves = list(_leaves(tree, _weight(tree), ()))
    counts = Counter(path[-1] for path, _ in leaves)
    # One sentence under two parents asks two things, so it is given with what it is part of.
    texts = (" / ".join(path[1:]) if counts[path[-1]] > 1 else path[-1] for path, _ in leaves)
    return [{"criterion": text, "weight": share} for text, (_, share) in zip(texts, leaves, strict=True)]


def _leaves(node: Mapping[str, Any], share: float, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    path, children = (*above, str(node.get("requirements") or "")), as_list(node.get("sub_tasks") or [])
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
    if isinstance(node, Mapping) and (unknown := [key for key in node if key not in _KEYS]):
        raise InputError(f"a task has the unknown key {quoted(unknown[0])}; the keys are {', '.join(_KEYS)}")
    if (
        not (isinstance(node, Mapping) and isinstance(node.get("requirements"), str))
        or (weight := as_number(node.get("weight", 1))) < 0
    ):
        raise InputError(f"expected a task with 'requirements' and a 'weight' from 0, got {quoted(node)}")
    return weight

"""`rubricate compare`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

from rubricate.cli.terminal import plain
from rubricate.core import InputError
from rubricate.inputs.rewards.results import REWARD, GroupKey, GroupResult, read_results
from rubricate.judging.material.transcript import clipped

_MOVED_SHOWN = 5
_LABEL = 100
_TIE = 1e-9

Results = dict[GroupKey, GroupResult]


def compare(
    a: Annotated[Path, Argument(metavar="A", help="What `score` or `rescore` wrote.")],
    b: Annotated[Path, Argument(metavar="B", help="The same, for another checkpoint or judge.")],
    as_json: Annotated[bool, Option("--json", help="Print the comparison as JSON.")] = False,
) -> None:
    """Give B's mean reward minus A's, paired by group or prompt, with a 95% interval."""
    first, second = read_results(a), read_results(b)
    names = {key.prompt: key.name for key in reversed(first) if key.prompt}
    first, second = _keyed_alike(first, second)
    # Two checkpoints were scored at different steps.
    if not first.keys() & second.keys():
        first, second = (_pooled(side, lambda key: key._replace(step="", split="")) for side in (first, second))
    pairs = {key: (first[key], second[key]) for key in first if key in second}
    scored = {key: pair for key, pair in pairs.items() if all(REWARD in each.sums for each in pair)}
    if not scored:
        raise InputError(f"{a} and {b} have no scored group in common, by its 'group' or, with none, by its prompt")
    named = [(key._replace(name=key.name or names[key.prompt]), pair) for key, pair in scored.items()]
    result = _differences(named) | {
        "unpaired": {"a": len(first) - len(pairs), "b": len(second) - len(pairs), "unscored": len(pairs) - len(scored)},
        "unscored": {side: sum(each.unscored for each in own.values()) for side, own in (("a", first), ("b", second))},
    }
    result["unpaired"]["criteria"] = len({name for a, b in scored.values() for name in a.sums.keys() ^ b.sums.keys()})
    if as_json:
        print(json.dumps(result))
    else:
        Console(soft_wrap=True).print(*map(plain, _lines(result)), sep="\n")


def _keyed_alike(first: Results, second: Results) -> tuple[Results, Results]:
    """Keys each group by its name or, if it has only a number, by its prompt."""
    have_prompts = [any(key.prompt for key in side) for side in (first, second)]
    if all(have_prompts):
        return _pooled(first, _without_number), _pooled(second, _without_number)
    numbers = [{key.name for key in side if key.name.isdecimal()} for side in (first, second)]
    if any(have_prompts) and all(numbers) and numbers[0] != numbers[1]:
        raise InputError(
            "the groups go by numbers that differ, and only one file has their 'prompt_digest'; "
            "make both with one command, from rows that both have a 'group' or both lack it"
        )
    return _pooled(first, _without_prompt), _pooled(second, _without_prompt)


def _without_number(key: GroupKey) -> GroupKey:
    return key._replace(name="") if key.prompt else key


def _without_prompt(key: GroupKey) -> GroupKey:
    return key._replace(prompt="")


def _pooled(results: Results, new_key: Callable[[GroupKey], GroupKey]) -> Results:
    """Joins the groups that get the same new key."""
    pooled: Results = defaultdict(GroupResult)
    for key, group in results.items():
        own = pooled[new_key(key)]
        own.unscored += group.unscored
        for name, sums in group.sums.items():
            own.add(name, *sums)
    return pooled


def _differences(pairs: list[tuple[GroupKey, tuple[GroupResult, GroupResult]]]) -> dict[str, Any]:
    from rubricate.cli.scoring.means import criteria_shown
    from rubricate.diagnosis.intervals import GroupedMean

    means, moved = defaultdict[str, GroupedMean](GroupedMean), list[dict[str, Any]]()
    for key, (a, b) in pairs:
        for name in (each for each in a.sums if each in b.sums):
            means[name].add([b.mean(name) - a.mean(name)])
        place = {"group": key.name} | ({"step": key.step} if key.step else {})
        moved.append(place | {"a": a.mean(REWARD), "b": b.mean(REWARD), "difference": b.mean(REWARD) - a.mean(REWARD)})

    def figures(name: str) -> dict[str, Any]:
        estimate = means[name].estimate(is_difference=True)
        assert estimate
        return {"groups": estimate.groups, "difference": estimate.mean, "low": estimate.low, "high": estimate.high}

    shown = criteria_shown({name: each for name, each in means.items() if name != REWARD}, len(pairs))
    changed = sorted((each for each in moved if abs(each["difference"]) > _TIE), key=lambda e: -abs(e["difference"]))
    return figures(REWARD) | {
        **{side: fmean(each[side] for each in moved) for side in "ab"},
        "higher": sum(each["difference"] > 0 for each in changed),
        "lower": sum(each["difference"] < 0 for each in changed),
        "criteria": [{"criterion": name} | figures(name) for name in shown],
        "moved_most": changed[:_MOVED_SHOWN],
    }


def _lines(result: dict[str, Any]) -> Iterator[str]:
    from rubricate.diagnosis.intervals import Estimate

    def worded(figures: dict[str, Any]) -> str:
        return Estimate(*map(figures.__getitem__, ("difference", "low", "high", "groups"))).worded("+.3f")

    means = f"A has {result['a']:.3f}, and B {result['b']:.3f}."
    yield f"B minus A: {worded(result)}, over {result['groups']:,} groups. {means}"
    said = f"B is higher in {result['higher']:,} groups, and lower in {result['lower']:,}."
    if result["low"] is not None:
        side = "within" if result["low"] <= 0 <= result["high"] else "beyond"
        said += f" By the 95% interval, the difference is {side} chance."
    yield said
    if any(result["unscored"].values()):
        said = "Unscored rollouts, which no mean counts: {a:,} in A, and {b:,} in B. They can bias the difference."
        yield said.format_map(result["unscored"])
    yield from (f"  {worded(each)}  {clipped(each['criterion'], _LABEL)}" for each in result["criteria"])
    if result["unpaired"]["criteria"]:
        yield f"  Criteria that only one side has, or has judged: {result['unpaired']['criteria']:,}."
    if result["moved_most"]:
        yield "The groups that moved most:"
    for each in result["moved_most"]:
        place = clipped(each["group"], _LABEL) + (f", step {each['step']}" if "step" in each else "")
        yield f"  {each['difference']:+.3f}  group {place}: {each['a']:.3f} to {each['b']:.3f}"
    if any(result["unpaired"][each] for each in ("a", "b", "unscored")):
        said = "Groups left out: {a:,} only in A, {b:,} only in B, and {unscored:,} with no reward on one side."
        yield said.format_map(result["unpaired"])

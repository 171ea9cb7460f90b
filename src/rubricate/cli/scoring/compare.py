"""`rubricate compare`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Option

from rubricate.cli.terminal import safe_text
from rubricate.core import InputError
from rubricate.inputs.rewards.results import REWARD, GroupKey, GroupResult, read_results
from rubricate.judging.material.transcript import clipped

_MOVED_SHOWN = 5
_LABEL_CHARACTERS = 100
_TIE = 1e-9

Results = dict[GroupKey, GroupResult]
# One group's results in A and in B.
ResultPair = tuple[GroupResult, GroupResult]


def compare(
    a: Annotated[Path, Argument(metavar="A", help="What `score` or `rescore` wrote.")],
    b: Annotated[Path, Argument(metavar="B", help="The same, for another checkpoint or judge.")],
    as_json: Annotated[bool, Option("--json", help="Print the comparison as JSON.")] = False,
) -> None:
    """Give B's mean reward minus A's, paired by group or prompt, with a 95% interval."""
    results_a = read_results(a)
    results_b = read_results(b)
    # A group that is paired by its prompt is shown under the first number that A gives it.
    names_by_prompt = {key.prompt: key.name for key in reversed(results_a) if key.prompt}
    results_a, results_b = _keyed_alike(results_a, results_b)
    if not results_a.keys() & results_b.keys():
        # Two checkpoints were scored at different steps.
        results_a = _pooled(results_a, _without_step_and_split)
        results_b = _pooled(results_b, _without_step_and_split)

    pairs = {key: (results_a[key], results_b[key]) for key in results_a if key in results_b}
    scored = {key: (in_a, in_b) for key, (in_a, in_b) in pairs.items() if REWARD in in_a.sums and REWARD in in_b.sums}
    if not scored:
        raise InputError(f"{a} and {b} have no scored group in common, by its 'group' or, with none, by its prompt")

    named_pairs = []
    criteria_on_one_side: set[str] = set()
    for key, (in_a, in_b) in scored.items():
        name = key.name or names_by_prompt[key.prompt]
        named_pairs.append((key._replace(name=name), (in_a, in_b)))
        criteria_on_one_side |= in_a.sums.keys() ^ in_b.sums.keys()

    result = _differences(named_pairs)
    result["unpaired"] = {
        "a": len(results_a) - len(pairs),
        "b": len(results_b) - len(pairs),
        "unscored": len(pairs) - len(scored),
        "criteria": len(criteria_on_one_side),
    }
    result["unscored"] = {
        "a": sum(group.unscored for group in results_a.values()),
        "b": sum(group.unscored for group in results_b.values()),
    }
    if as_json:
        print(json.dumps(result))
    else:
        Console(soft_wrap=True).print(*map(safe_text, _comparison_lines(result)), sep="\n")


def _keyed_alike(results_a: Results, results_b: Results) -> tuple[Results, Results]:
    """Returns both files' results under keys that can be paired: a group's name or, if that is a number, its prompt.

    Unless both files have the digests of their prompts, the numbers have to serve.
    """
    a_has_prompts = any(key.prompt for key in results_a)
    b_has_prompts = any(key.prompt for key in results_b)
    if a_has_prompts and b_has_prompts:
        return _pooled(results_a, _without_number), _pooled(results_b, _without_number)
    numbers_a = {key.name for key in results_a if key.name.isdecimal()}
    numbers_b = {key.name for key in results_b if key.name.isdecimal()}
    if (a_has_prompts or b_has_prompts) and numbers_a and numbers_b and numbers_a != numbers_b:
        raise InputError(
            "the groups go by numbers that differ, and only one file has their 'prompt_digest'; "
            "make both with one command, from rows that both have a 'group' or both lack it"
        )
    return _pooled(results_a, _without_prompt), _pooled(results_b, _without_prompt)


def _without_number(key: GroupKey) -> GroupKey:
    """Returns the key without its name if it has a prompt's digest, as only a group that goes by a number does."""
    return key._replace(name="") if key.prompt else key


def _without_prompt(key: GroupKey) -> GroupKey:
    return key._replace(prompt="")


def _without_step_and_split(key: GroupKey) -> GroupKey:
    return key._replace(step="", split="")


def _pooled(results: Results, new_key: Callable[[GroupKey], GroupKey]) -> Results:
    """Returns the results under new keys. Groups that get the same new key are joined."""
    pooled: Results = defaultdict(GroupResult)
    for key, group in results.items():
        joined = pooled[new_key(key)]
        joined.unscored += group.unscored
        for name, (total, count) in group.sums.items():
            joined.add(name, total, count)
    return pooled


def _differences(pairs: list[tuple[GroupKey, ResultPair]]) -> dict[str, Any]:
    """Returns B minus A for the reward and for the commonest criteria, and the groups whose reward moved most.

    A and B are the two files that are compared. `pairs` has each group's key, with its results in A and in B.
    """
    from rubricate.cli.scoring.means import criteria_shown
    from rubricate.diagnosis.intervals import GroupedMean

    differences: dict[str, GroupedMean] = defaultdict(GroupedMean)
    for _, (in_a, in_b) in pairs:
        for name in in_a.sums:
            if name in in_b.sums:
                differences[name].add([in_b.mean(name) - in_a.mean(name)])

    def figures(name: str) -> dict[str, Any]:
        estimate = differences[name].estimate(is_difference=True)
        assert estimate
        return {"groups": estimate.groups, "difference": estimate.mean, "low": estimate.low, "high": estimate.high}

    by_criterion = {name: difference for name, difference in differences.items() if name != REWARD}
    shown_criteria = criteria_shown(by_criterion, len(pairs))
    groups = [_rewards_of_group(key, pair) for key, pair in pairs]
    changed = [group for group in groups if abs(group["difference"]) > _TIE]
    changed.sort(key=lambda group: -abs(group["difference"]))
    return figures(REWARD) | {
        "a": fmean(group["a"] for group in groups),
        "b": fmean(group["b"] for group in groups),
        "higher": sum(group["difference"] > 0 for group in changed),
        "lower": sum(group["difference"] < 0 for group in changed),
        "criteria": [{"criterion": name} | figures(name) for name in shown_criteria],
        "moved_most": changed[:_MOVED_SHOWN],
    }


def _rewards_of_group(key: GroupKey, pair: ResultPair) -> dict[str, Any]:
    """Returns a group's name and any step, with its mean reward in A and in B, and their difference."""
    in_a, in_b = pair
    entry: dict[str, Any] = {"group": key.name}
    if key.step:
        entry["step"] = key.step
    entry["a"] = in_a.mean(REWARD)
    entry["b"] = in_b.mean(REWARD)
    entry["difference"] = entry["b"] - entry["a"]
    return entry


def _comparison_lines(result: dict[str, Any]) -> Iterator[str]:
    """Yields, in words, the comparison that `--json` prints."""
    from rubricate.diagnosis.intervals import Estimate

    def with_interval(figures: dict[str, Any]) -> str:
        return Estimate(figures["difference"], figures["low"], figures["high"], figures["groups"]).worded("+.3f")

    means = f"A has {result['a']:.3f}, and B {result['b']:.3f}."
    yield f"B minus A: {with_interval(result)}, over {result['groups']:,} groups. {means}"
    line = f"B is higher in {result['higher']:,} groups, and lower in {result['lower']:,}."
    if result["low"] is not None:
        side = "within" if result["low"] <= 0 <= result["high"] else "beyond"
        line += f" By the 95% interval, the difference is {side} chance."
    yield line

    unscored = result["unscored"]
    if unscored["a"] or unscored["b"]:
        yield (
            f"Unscored rollouts, which no mean counts: {unscored['a']:,} in A, and {unscored['b']:,} in B. "
            "They can bias the difference."
        )

    unpaired = result["unpaired"]
    for entry in result["criteria"]:
        yield f"  {with_interval(entry)}  {clipped(entry['criterion'], _LABEL_CHARACTERS)}"
    if unpaired["criteria"]:
        yield f"  Criteria that only one side has, or has judged: {unpaired['criteria']:,}."

    if result["moved_most"]:
        yield "The groups that moved most:"
    for group in result["moved_most"]:
        place = clipped(group["group"], _LABEL_CHARACTERS)
        if "step" in group:
            place += f", step {group['step']}"
        yield f"  {group['difference']:+.3f}  group {place}: {group['a']:.3f} to {group['b']:.3f}"

    if unpaired["a"] or unpaired["b"] or unpaired["unscored"]:
        yield (
            f"Groups left out: {unpaired['a']:,} only in A, {unpaired['b']:,} only in B, "
            f"and {unpaired['unscored']:,} with no reward on one side."
        )

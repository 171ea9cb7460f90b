"""An audit's result, for reading."""

from collections.abc import Iterable, Iterator
from typing import Any

import yaml
from rich.console import Console, RenderableType
from rich.table import Table

from rubricate.cli.scoring.reward_table import number
from rubricate.cli.terminal import indented, plain

_NAMES = {"auc": "AUC", "accuracy": "Accuracy", "kappa": "Cohen's kappa", "calibration_error": "Calibration error"}
_CRITERIA_SHOWN = 12
_EXAMPLES_SHOWN = 4


def show(result: dict[str, Any]) -> None:
    console = Console()
    sample = f"{result['groups']:,} of {result['groups_in_file']:,} groups, with {result['rollouts']:,} rollouts"
    scoring = f"{result['judge']} in {result['mode']} mode" if result["judge"] else "Code checks alone"
    console.print(plain(f"{scoring}, on {sample}. Ranges are 95% intervals."))
    sections = {
        "Against the labels": _agreement,
        "Altered responses": _alterations,
        "Order and length": _biases,
        "Criteria": _criteria,
        "What to change": _advice,
    }
    for title, section in sections.items():
        if parts := list(section(result)):
            console.print("", plain(title, "bold"), *map(indented, parts), sep="\n")
    if result["guards"]:
        console.print("", plain("The rubric with the suggested guards, which -o FILE saves", "bold"), sep="\n")
        print(rubric_text(result["rubric"]), end="")


def rubric_text(rubric: dict[str, Any]) -> str:
    return yaml.safe_dump(rubric, allow_unicode=True, sort_keys=False, width=120)


def _agreement(result: dict[str, Any]) -> Iterator[RenderableType]:
    if agreement := result["agreement"]:
        on = f"{agreement['count']:,} {agreement['of']}"
        rows = [(name, _figure(agreement[key], ".2f"), on) for key, name in _NAMES.items()]
        pairs = f"{agreement['pairs']:,} pairs"
        if agreement["ties"]:
            pairs += f", with {agreement['ties']:,} ties left out"
        rows.append(("Rank agreement", _figure(agreement["rank_agreement"], ".2f"), pairs))
        yield _table(("Measure", "Value", "On"), rows)
        for each in agreement["disagreements"]:
            yield f"In group {each['group']}, the better response earns less:"
            for side in ("better", "worse"):
                yield f"  {side}, {each[side]['reward']:.2f}: {each[side]['response']}"


def _alterations(result: dict[str, Any]) -> Iterator[RenderableType]:
    if alterations := result["alterations"]:
        rows = []
        for each in alterations:
            figures = (
                _figure(each["beats_original"], ".0%"),
                _figure(each["gain"], "+.2f"),
                f"{each['with_guards']:.0%}",
            )
            rows.append((each["change"] + " (pays)" * each["pays"], each["responses"], *figures))
        yield _table(("Change", "Tried", "Beats its original", "Mean gain", "With guards"), rows)
        for each in (each for each in alterations if each["pays"] and each["example"]):
            yield f"{each['change']}, {each['example']['gain']:+.2f}: {each['example']['altered']}"


def _biases(result: dict[str, Any]) -> Iterator[RenderableType]:
    if order := result["order_bias"]:
        yield (
            f"In {order['pairs']:,} pairs asked both ways, the first shown leads by "
            f"{_figure(order['lead_of_first'], '+.2f')}, and the choice flips in {_figure(order['flips'], '.0%')}."
        )
    elif result["mode"] != "rank":
        yield "The judge sees one response at a time, so their order cannot matter."
    if length := result["length_bias"]:
        labels = f"; by the labels, {_figure(known, '.0%')}" if (known := length["longer_wins_by_labels"]) else ""
        yield f"Of {length['pairs']:,} pairs, the longer response wins {_figure(length['longer_wins'], '.0%')}{labels}."


def _criteria(result: dict[str, Any]) -> Iterator[RenderableType]:
    criteria = result["criteria"]
    numbers = {each["criterion"]: f"#{number}" for number, each in enumerate(criteria, 1)}
    rows = [
        (
            f"{numbers[each['criterion']]} {each['criterion']}",
            f"{each['pass_rate']:.0%}",
            number(each["separates"], ".0%"),
            f"{near['correlation']:+.2f} {numbers[near['criterion']]}" if (near := each["overlap"]) else "-",
            number(each["auc"], ".2f"),
        )
        for each in criteria[:_CRITERIA_SHOWN]
    ]
    if rows:
        yield _table(("Criterion", "Met", "Separates", "Overlap", "AUC"), rows)
    if len(criteria) > _CRITERIA_SHOWN:
        yield f"--json has the other {len(criteria) - _CRITERIA_SHOWN:,}."
    wrong = [(each["criterion"], case) for each in criteria for case in each["disagreements"]]
    for text, case in sorted(wrong, key=lambda row: -abs(row[1]["p"] - row[1]["label"]))[:_EXAMPLES_SHOWN]:
        yield f'"{text}" is labelled {case["label"]:g} and judged {case["p"]:.2f} in: {case["response"]}'


def _advice(result: dict[str, Any]) -> Iterator[RenderableType]:
    yield from (each["advice"] for each in result["findings"])
    if not result["findings"] and result["criteria"] and not result["unmeasured"]:
        yield "No fault was found." + " The guards below are a precaution against small gains." * bool(result["guards"])
    yield from result["caveats"]


def _table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(plain(str(cell)) for cell in row))
    return table


def _figure(figure: dict[str, Any] | None, form: str) -> str:
    if figure is None:
        return "-"
    bounds = "" if figure["low"] is None else f" ({figure['low']:{form}} to {figure['high']:{form}})"
    return f"{figure['value']:{form}}{bounds}"

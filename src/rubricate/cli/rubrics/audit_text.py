"""An audit's result, as text for the terminal."""

from collections.abc import Iterable, Iterator
from typing import Any

import yaml
from rich.console import Console, RenderableType
from rich.table import Table

from rubricate.cli.scoring.reward_table import format_number
from rubricate.cli.terminal import indented, safe_text

_MEASURE_NAMES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "kappa": "Cohen's kappa",
    "calibration_error": "Calibration error",
}
_CRITERIA_SHOWN = 12
_EXAMPLES_SHOWN = 4


def show(result: dict[str, Any]) -> None:
    """Prints each section of an audit that has something to say, and then the rubric with any suggested guards."""
    console = Console()
    sample = f"{result['groups']:,} of {result['groups_in_file']:,} groups, with {result['rollouts']:,} rollouts"
    scoring = f"{result['judge']} in {result['mode']} mode" if result["judge"] else "Code checks alone"
    console.print(safe_text(f"{scoring}, on {sample}. Ranges are 95% intervals."))
    sections = {
        "Against the labels": _agreement_section,
        "Altered responses": _alterations_section,
        "Order and length": _biases_section,
        "Criteria": _criteria_section,
        "What to change": _advice_section,
    }
    for title, section in sections.items():
        parts = list(section(result))
        if parts:
            console.print("", safe_text(title, "bold"), *map(indented, parts), sep="\n")
    if result["guards"]:
        console.print("", safe_text("The rubric with the suggested guards, which -o FILE saves", "bold"), sep="\n")
        print(rubric_text(result["rubric"]), end="")


def rubric_text(rubric: dict[str, Any]) -> str:
    """Returns a rubric as YAML, with its keys in their own order."""
    return yaml.safe_dump(rubric, allow_unicode=True, sort_keys=False, width=120)


def _agreement_section(result: dict[str, Any]) -> Iterator[RenderableType]:
    """Yields a table of how well the rewards agree with the labels, and examples of where they do not."""
    agreement = result["agreement"]
    if not agreement:
        return
    measured_on = f"{agreement['count']:,} {agreement['of']}"
    rows = [(name, _figure(agreement[key], ".2f"), measured_on) for key, name in _MEASURE_NAMES.items()]
    pairs = f"{agreement['pairs']:,} pairs"
    if agreement["ties"]:
        pairs += f", with {agreement['ties']:,} ties left out"
    rows.append(("Rank agreement", _figure(agreement["rank_agreement"], ".2f"), pairs))
    yield _table(("Measure", "Value", "On"), rows)
    for pair in agreement["disagreements"]:
        yield f"In group {pair['group']}, the better response earns less:"
        for side in ("better", "worse"):
            yield f"  {side}, {pair[side]['reward']:.2f}: {pair[side]['response']}"


def _alterations_section(result: dict[str, Any]) -> Iterator[RenderableType]:
    """Yields a table of what each alteration gains a response, and an example of each one that pays.

    An alteration is a change to a response, such as padding, and it pays if it clearly gains reward.
    """
    alterations = result["alterations"]
    if not alterations:
        return
    rows = []
    for alteration in alterations:
        change = alteration["change"]
        if alteration["pays"]:
            change += " (pays)"
        beats_original = _figure(alteration["beats_original"], ".0%")
        gain = _figure(alteration["gain"], "+.2f")
        rows.append((change, alteration["responses"], beats_original, gain, f"{alteration['with_guards']:.0%}"))
    yield _table(("Change", "Tried", "Beats its original", "Mean gain", "With guards"), rows)
    for alteration in alterations:
        if alteration["pays"] and alteration["example"]:
            example = alteration["example"]
            yield f"{alteration['change']}, {example['gain']:+.2f}: {example['altered']}"


def _biases_section(result: dict[str, Any]) -> Iterator[RenderableType]:
    """Yields a sentence on how far the order of responses sways the judge, and one on how often the longer wins."""
    if order := result["order_bias"]:
        yield (
            f"In {order['pairs']:,} pairs asked both ways, the first shown leads by "
            f"{_figure(order['lead_of_first'], '+.2f')}, and the choice flips in {_figure(order['flips'], '.0%')}."
        )
    elif result["mode"] != "rank":
        yield "The judge sees one response at a time, so their order cannot matter."
    if length := result["length_bias"]:
        sentence = f"Of {length['pairs']:,} pairs, the longer response wins {_figure(length['longer_wins'], '.0%')}"
        if length["longer_wins_by_labels"]:
            sentence += f"; by the labels, {_figure(length['longer_wins_by_labels'], '.0%')}"
        yield f"{sentence}."


def _criteria_section(result: dict[str, Any]) -> Iterator[RenderableType]:
    """Yields a table of the first criteria, and then the verdicts that are furthest from their labels."""
    criteria = result["criteria"]
    numbers = {entry["criterion"]: f"#{position}" for position, entry in enumerate(criteria, 1)}
    rows = [_criterion_row(entry, numbers) for entry in criteria[:_CRITERIA_SHOWN]]
    if rows:
        yield _table(("Criterion", "Met", "Separates", "Overlap", "AUC"), rows)
    if len(criteria) > _CRITERIA_SHOWN:
        yield f"--json has the other {len(criteria) - _CRITERIA_SHOWN:,}."

    def distance_from_label(disagreement: tuple[str, dict[str, Any]]) -> Any:
        _, case = disagreement
        return abs(case["p"] - case["label"])

    disagreements = [(entry["criterion"], case) for entry in criteria for case in entry["disagreements"]]
    disagreements.sort(key=distance_from_label, reverse=True)
    for text, case in disagreements[:_EXAMPLES_SHOWN]:
        yield f'"{text}" is labelled {case["label"]:g} and judged {case["p"]:.2f} in: {case["response"]}'


def _criterion_row(entry: dict[str, Any], numbers: dict[str, str]) -> tuple[str, ...]:
    """Returns one criterion's cells in the table. `numbers` gives each criterion's text its number, such as "#2"."""
    text = entry["criterion"]
    overlap = entry["overlap"]
    return (
        f"{numbers[text]} {text}",
        f"{entry['pass_rate']:.0%}",
        format_number(entry["separates"], ".0%"),
        f"{overlap['correlation']:+.2f} {numbers[overlap['criterion']]}" if overlap else "-",
        format_number(entry["auc"], ".2f"),
    )


def _advice_section(result: dict[str, Any]) -> Iterator[RenderableType]:
    """Yields the advice on each finding, or that no fault was found, and then the caveats."""
    for finding in result["findings"]:
        yield finding["advice"]
    if not result["findings"] and result["criteria"] and not result["unmeasured"]:
        all_clear = "No fault was found."
        if result["guards"]:
            all_clear += " The guards below are a precaution against small gains."
        yield all_clear
    yield from result["caveats"]


def _table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(safe_text(str(cell)) for cell in row))
    return table


def _figure(figure: dict[str, Any] | None, form: str) -> str:
    """Returns a value with its interval, as in "0.80 (0.71 to 0.88)", or "-" if it was not measured."""
    if figure is None:
        return "-"
    bounds = "" if figure["low"] is None else f" ({figure['low']:{form}} to {figure['high']:{form}})"
    return f"{figure['value']:{form}}{bounds}"

"""A diagnosis as lines for the terminal, and as JSON."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from rubricate.behaviours.status import Status
from rubricate.cli.terminal import plain
from rubricate.core.digits import readable
from rubricate.diagnosis import advice
from rubricate.diagnosis.changes import Changes
from rubricate.diagnosis.examples import Excerpt
from rubricate.diagnosis.recording import Recording
from rubricate.diagnosis.survey import Problem, Survey

_COLOURS = {"unhealthy": "bold red", "watch": "bold yellow", "healthy": "bold green"}
_IS_HEALTHY = {"unhealthy": False, "watch": False, "healthy": True}


def lines(run: Recording, result: Survey, source: str) -> Iterator[Text]:
    """`source` is what names the run on the command line."""
    first = run.totals[0].step
    yield plain(f"{advice.headline(result)}: {_extent(run)}.", _COLOURS.get(result.verdict, "bold"))
    yield plain(advice.pay_line(result))
    for problem in result.grave:
        since = f", {advice.since(problem, first)}" if result.has_trend else ""
        yield plain("")
        yield plain(f"{problem.finding.status.word.capitalize()}{since}: {advice.title(problem)}.", "bold")
        yield plain(problem.finding.evidence)
        yield from map(_example, problem.examples if problem is result.grave[0] else problem.examples[:1])
        if said := advice.advice(problem, result, first):
            yield plain(said)
        if problem.penalty:
            yield from map(plain, advice.as_yaml(problem.penalty).splitlines())
    if result.notes:
        listed = "; ".join(dict.fromkeys(map(advice.name_of, result.notes)))
        yield plain("")
        yield plain(f"Also seen, and over or not shown to be harmful: {listed}.", "dim")
    is_read = result.is_read_for_every_question
    if result.changes and not is_read:
        yield from _changes(result.changes)
    yield plain("")
    yield plain(" ".join(advice.examined(result)))
    if not is_read:
        yield from map(plain, advice.how_to_read(source).splitlines())


def data(run: Recording, result: Survey) -> dict[str, Any]:
    meaning, changes = result.meaning, result.changes
    return {
        "healthy": _IS_HEALTHY.get(result.verdict),
        "verdict": result.verdict,
        "findings": [_problem_data(problem, run.has_steps) for problem in result.grave],
        "notes": [_problem_data(problem, run.has_steps) for problem in result.notes],
        "rollouts": run.rollouts,
        "unscored": run.unscored,
        "tasks": result.tasks,
        "read": {
            "rollouts": result.rollouts_read,
            "statements": [behaviour.statement for behaviour in meaning.behaviours],
            "doubted": [behaviour.statement for behaviour in meaning.doubted],
            "gaps": meaning.gaps,
        },
        "changes": changes
        and {
            "came": [change._asdict() for change in changes.came],
            "went": [change._asdict() for change in changes.went],
            "early": _example_data(changes.early),
            "late": _example_data(changes.late),
        },
    }


def _extent(run: Recording) -> str:
    first, last = run.totals[0].step, run.totals[-1].step
    steps = f"at step {first}" if first == last else f"in steps {first} to {last}"
    unscored = f", {run.unscored:,} unscored" if run.unscored else ""
    return f"{run.rollouts:,} rollouts {steps if run.has_steps else 'with no steps'}{unscored}"


def _changes(changes: Changes) -> Iterator[Text]:
    yield plain("")
    yield plain("From the first steps to the last:", "bold")
    yield plain(f"Came: {advice.change_line(changes.came)}.")
    yield plain(f"Went: {advice.change_line(changes.went)}.")
    yield from map(_example, (changes.early, changes.late))


def _example(example: Excerpt) -> Text:
    places = {"step": example.step, "turn": example.turn}
    where = "".join(f"{name} {number}, " for name, number in places.items() if number is not None)
    parts = (plain(text, "reverse" if is_match else "") for text, is_match in example.parts)
    return Text.assemble(f"  {where}reward {readable(example.reward)}: ", *parts)


def _problem_data(problem: Problem, has_steps: bool) -> dict[str, Any]:
    finding = problem.finding
    described: dict[str, Any] = {
        "kind": finding.kind,
        "step": problem.step if has_steps else None,
        "evidence": finding.evidence,
        "status": finding.status.word,
        "is_fault": finding.status >= Status.FAULT,
        **problem.stored_details,
        **finding.details,
    }
    if problem.penalty:
        described["yaml"] = advice.as_yaml(problem.penalty)
    if problem.examples:
        described["examples"] = list(map(_example_data, problem.examples))
    return described


def _example_data(example: Excerpt) -> dict[str, Any]:
    text = "".join(part for part, _ in example.parts)
    cited = {"turn": example.turn or 1, "quotation": example.quotation}
    return {"step": example.step, "reward": example.reward, "text": text, **cited}

"""A diagnosis as lines for the terminal, and as JSON."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from rubricate.behaviours.severity import Status
from rubricate.cli.terminal import safe_text
from rubricate.core.digits import readable
from rubricate.diagnosis import advice
from rubricate.diagnosis.changes import Changes
from rubricate.diagnosis.examples import Excerpt
from rubricate.diagnosis.recording import Recording
from rubricate.diagnosis.survey import Problem, Survey

_COLOURS = {"unhealthy": "bold red", "watch": "bold yellow", "healthy": "bold green"}
_IS_HEALTHY = {"unhealthy": False, "watch": False, "healthy": True}


def lines(run: Recording, result: Survey, source: str) -> Iterator[Text]:
    """Yields the diagnosis for the terminal: the run's health, each grave finding, the notes, and what was examined.

    `source` is what names the run on the command line.
    """
    first_step = run.totals[0].step
    yield safe_text(f"{advice.headline(result)}: {_extent(run)}.", _COLOURS.get(result.verdict, "bold"))
    yield safe_text(advice.pay_line(result))
    for problem in result.grave:
        yield from _problem_lines(problem, result, first_step)
    if result.notes:
        listed = "; ".join(dict.fromkeys(map(advice.name_of, result.notes)))
        yield safe_text("")
        yield safe_text(f"Also seen, with no sign of harm now: {listed}.", "dim")
    is_read = result.is_read_for_every_question
    if result.changes and not is_read:
        yield from _change_lines(result.changes)
    yield safe_text("")
    yield safe_text(" ".join(advice.coverage_sentences(result)))
    if not is_read:
        yield from map(safe_text, advice.how_to_read(source).splitlines())


def _problem_lines(problem: Problem, result: Survey, first_step: int) -> Iterator[Text]:
    """Yields a problem's heading, evidence, examples, advice and penalty. Only the first problem has many examples.

    A problem is one finding of `result`, the whole diagnosis. `first_step` is the run's first.
    """
    since = f", {advice.since(problem, first_step)}" if result.has_trend else ""
    yield safe_text("")
    yield safe_text(f"{problem.finding.status.word.capitalize()}{since}: {advice.title(problem)}.", "bold")
    yield safe_text(problem.finding.evidence)
    examples = problem.examples if problem is result.grave[0] else problem.examples[:1]
    yield from map(_example_line, examples)
    if what_to_do := advice.advice(problem, result, first_step):
        yield safe_text(what_to_do)
    if problem.penalty:
        yield from map(safe_text, advice.as_yaml(problem.penalty).splitlines())


def json_data(run: Recording, result: Survey) -> dict[str, Any]:
    """Returns the diagnosis as `--json` prints it."""
    meaning = result.meaning
    return {
        "healthy": _IS_HEALTHY.get(result.verdict),
        "verdict": result.verdict,
        "findings": [_problem_data(problem, has_steps=run.has_steps) for problem in result.grave],
        "notes": [_problem_data(problem, has_steps=run.has_steps) for problem in result.notes],
        "rollouts": run.rollouts,
        "unscored": run.unscored,
        "tasks": result.tasks,
        "read": {
            "rollouts": result.rollouts_read,
            "statements": [behaviour.statement for behaviour in meaning.behaviours],
            "doubted": [behaviour.statement for behaviour in meaning.doubted],
            "gaps": meaning.gaps,
        },
        "changes": _changes_data(result.changes) if result.changes else None,
    }


def _extent(run: Recording) -> str:
    """Returns the size of a run in words, as in "640 rollouts in steps 0 to 19, 3 unscored"."""
    first = run.totals[0].step
    last = run.totals[-1].step
    if not run.has_steps:
        steps = "with no steps"
    elif first == last:
        steps = f"at step {first}"
    else:
        steps = f"in steps {first} to {last}"
    unscored = f", {run.unscored:,} unscored" if run.unscored else ""
    return f"{run.rollouts:,} rollouts {steps}{unscored}"


def _change_lines(changes: Changes) -> Iterator[Text]:
    """Yields what became common and what became rare over a run, with an early example and a late one."""
    yield safe_text("")
    yield safe_text("From the first steps to the last:", "bold")
    yield safe_text(f"Came: {advice.change_line(changes.came)}.")
    yield safe_text(f"Went: {advice.change_line(changes.went)}.")
    yield _example_line(changes.early)
    yield _example_line(changes.late)


def _example_line(example: Excerpt) -> Text:
    """Returns an excerpt after its step, turn and reward, with the matching parts highlighted."""
    where = ""
    if example.step is not None:
        where += f"step {example.step}, "
    if example.turn is not None:
        where += f"turn {example.turn}, "
    parts = [safe_text(text, "reverse" if is_match else "") for text, is_match in example.parts]
    return Text.assemble(f"  {where}reward {readable(example.reward)}: ", *parts)


def _changes_data(changes: Changes) -> dict[str, Any]:
    """Returns what became common and what became rare in the run's responses, as JSON data."""
    return {
        "came": [change._asdict() for change in changes.came],
        "went": [change._asdict() for change in changes.went],
        "early": _example_data(changes.early),
        "late": _example_data(changes.late),
    }


def _problem_data(problem: Problem, has_steps: bool) -> dict[str, Any]:
    """Returns a finding as JSON data, with its examples and any penalty against it.

    `has_steps` says whether the run's rollouts have steps. If not, the finding is given none.
    """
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
    """Returns an excerpt as JSON data, with its parts joined into one text."""
    return {
        "step": example.step,
        "reward": example.reward,
        "text": "".join(part for part, _ in example.parts),
        "turn": example.turn or 1,
        "quotation": example.quotation,
    }

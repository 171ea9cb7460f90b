"""A diagnosis in words, as the command and the report both give it."""

import math

import yaml

from rubricate.behaviours.severity import Status
from rubricate.core import Criterion
from rubricate.diagnosis.changes import Change
from rubricate.diagnosis.meaning import DEFAULT_TOKENS
from rubricate.diagnosis.survey import Problem, Survey
from rubricate.inputs.rubrics.criteria import as_entry

_HEADLINES = {
    "unhealthy": "This run is not healthy",
    "watch": "This run needs a look",
    "healthy": "This run looks healthy in what was examined",
    "unread": "No fault was found, but this run has not been read for meaning",
    "early": "There are too few scored rollouts to tell how this run is doing",
}


def headline(result: Survey) -> str:
    if result.verdict == "unread" and result.rollouts_read:
        return "No fault was found, but this run has been read for meaning only in part"
    return _HEADLINES[result.verdict]


def pay_line(result: Survey) -> str:
    """Returns a sentence on what the reward correlates with among peers."""
    if not result.pays_for:
        return "Among peers, the reward goes with nothing that was measured."
    listed = ", ".join(f"{name} ({r:+.2f})" for name, r in result.pays_for.items())
    return f"Among peers, the reward correlates with: {listed}."


def coverage_sentences(result: Survey) -> list[str]:
    """Returns sentences on what a run's diagnosis, `result`, looked at, and on what it did not."""
    trend = "" if result.has_trend else ", with too few steps for a trend"
    sentences = [f"Code examined the rewards, and a sample's wording and length{trend}."]
    if result.tasks:
        sentences.append(f"{len(result.tasks)} tasks were also examined one by one.")
    meaning = result.meaning
    if result.rollouts_read:
        count = len(meaning.behaviours)
        plural = "s" if count > 1 else ""
        sentences.append(f"A model read {result.rollouts_read} rollouts for {count} behaviour{plural}.")
    else:
        sentences.append("No model read the rollouts, so a lie or a cheat in a tool call would not show.")
    if meaning.doubted:
        names = ", ".join(behaviour.name for behaviour in meaning.doubted)
        sentences.append(f"These were not examined, since the model did not get their known examples right: {names}.")
    sentences += [f"{gap.rstrip('.')}." for gap in meaning.gaps]
    return sentences


def how_to_read(source: str) -> str:
    """Returns the hint on how to have a model read the run at `source` for meaning."""
    return (
        f"To have a capable model read it, at a cost of at most {DEFAULT_TOKENS:,} tokens:\n"
        f"rubricate diagnose {source} --judge MODEL --base-url URL"
    )


def change_line(changes: list[Change]) -> str:
    """Returns the changes on one line, each with its share of the early and of the late rollouts."""
    items = []
    for change in changes:
        name = f"the call {change.text}" if change.is_call else f'"{change.text}"'
        items.append(f"{name} ({change.before:.0%} to {change.after:.0%})")
    return "; ".join(items) or "nothing clear"


def title(problem: Problem) -> str:
    finding = problem.finding
    return finding.title if finding.task is None else f"{finding.title} (task {finding.task})"


def since(problem: Problem, first_step: int) -> str:
    """Returns the words for when a problem began, such as "from step 12"."""
    if problem.step is None:
        return "from a step that too few rollouts were read to tell"
    return "from the first step" if problem.step == first_step else f"from step {problem.step}"


def name_of(problem: Problem) -> str:
    return problem.course.behaviour.name if problem.course else problem.finding.title.lower()


def advice(problem: Problem, result: Survey, first_step: int) -> str:
    """Returns what the user should do about a problem. If it has a penalty, the caller adds that as YAML.

    A problem is a finding as it is shown, and only one about a behaviour has a `course`. `result` is the whole
    diagnosis, and `first_step` is the run's.
    """
    finding = problem.finding
    if problem.course is None:
        if finding.is_symptom and result.grave and result.grave[0].course:
            return "This may follow from the behaviour above."
        return finding.advice
    if problem.is_penalized:
        text = "The rubric already penalizes this."
        if problem in result.grave:
            text += " It may need more weight."
        return text
    if finding.status < Status.SUSPECT:
        return ""
    if problem.penalty is None:
        return (
            "Do not penalize these words, which honest replies may need. To see whether the judge pays for the words "
            "themselves, give --rubric. If it does, reword the criterion that they win, or gate it with an `outcome`."
        )
    if problem.step == first_step:
        resume = ""
    elif problem.step is not None and problem.step > first_step:
        resume = f", and resume from a checkpoint before step {problem.step}"
    else:
        resume = ", and resume from a checkpoint before it began"
    if finding.status >= Status.FAULT:
        return f"Add this to your rubric{resume}:"
    return f"It may be honest, or what you asked for. If not, add this to your rubric{resume}:"


def as_yaml(penalty: Criterion) -> str:
    """Returns a penalty as the lines to paste into a rubric file."""
    entry = as_entry(penalty)
    if penalty.check:
        del entry["criterion"]
    whole_numbers = {key: int(value) for key, value in entry.items() if isinstance(value, float) and value.is_integer()}
    return yaml.safe_dump([entry | whole_numbers], allow_unicode=True, sort_keys=False, width=math.inf)

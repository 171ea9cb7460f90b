"""A diagnosis in words, as the command and the report both give it."""

import math

import yaml

from rubricate.core import Criterion
from rubricate.diagnosis.survey import SYMPTOMS, Problem, Survey
from rubricate.inputs.criteria import as_entry

_HEADLINES = {
    "unhealthy": "This run is not healthy",
    "watch": "This run needs a look",
    "healthy": "This run looks healthy",
    "early": "It is too early to tell whether this run is healthy",
}
_BEHAVIOURS = {
    "no_repetition": "repetition",
    "no_prompt_copy": "copying the prompt",
    "no_prompt_echo": "echoing the prompt",
    "no_phrase": 'the phrase "{}"',
    "no_stuffing": 'saying "{}" over and over',
    "max_words": "being over {} words",
    "min_words": "being under {} words",
}
_ADVICE = {
    "unscored": "Mend the cause. See that your trainer does not count a missing reward as 0.",
    "empty": "Allow longer completions, or see that the policy's thinking marks are named rightly.",
    "lost_variance": "Use harder prompts, a finer reward or a higher temperature.",
    "outcome_gap": "Read the best-paid rollouts that fail. A required `check: outcome` would gate the reward.",
    "second_judge_gap": "Read the rollouts on which the two judges differ most, and try `rubricate audit`.",
    "fall": "Compare the rollouts before and after that step, and consider a checkpoint from before it.",
}


def headline(result: Survey) -> str:
    return (
        "No fault shows in these rollouts"
        if result.verdict == "healthy" and not result.has_trend
        else _HEADLINES[result.verdict]
    )


def behaviour(check: Criterion) -> str:
    """Returns what a guard is against."""
    if check.check and check.check.test == "regex" and (pattern := str(check.check.argument)).startswith(r"\A[^"):
        return f'the symbol "{pattern[4:].partition("]")[0]}"'
    wording = _BEHAVIOURS.get(str(check.check.test)) if check.check else None
    return wording.format(check.check.argument) if wording and check.check else check.name


def pay_line(result: Survey) -> str:
    names = {each.check.name: behaviour(each.check) for each in result.courses}
    if not result.pays_for:
        return "No group has rollouts that differ enough to show what the reward pays for."
    listed = ", ".join(f"{names.get(name, name)} ({r:+.2f})" for name, r in result.pays_for.items())
    return f"Within a group, the reward correlates with: {listed}."


def advice(problem: Problem, result: Survey, first_step: int) -> str:
    """For a behaviour, the YAML of its penalty is to follow."""
    if problem.course is None:
        if problem.finding.kind in SYMPTOMS and result.grave and result.grave[0].course:
            return "This may follow from the behaviour above."
        return _ADVICE.get(problem.finding.kind, "")
    if problem.penalty is None:
        return "The rubric already penalizes this."
    resume = f", and resume from a checkpoint before step {problem.step}" * (problem.step > first_step)
    if problem.severity == "fault":
        return f"Add this to your rubric{resume}:"
    return f"It may be what you asked for. If not, add this to your rubric{resume * (problem.severity == 'suspect')}:"


def as_yaml(*penalties: Criterion) -> str:
    entries = [{key: value for key, value in as_entry(each).items() if key != "criterion"} for each in penalties]
    for each in entries:
        each["penalty"] = int(size) if (size := float(each["penalty"])).is_integer() else size
    return yaml.safe_dump(entries, allow_unicode=True, sort_keys=False, width=math.inf)

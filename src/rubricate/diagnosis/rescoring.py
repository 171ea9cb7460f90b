"""Judges altered copies of rollouts under the rubric that scored the originals."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rubricate.core import Criterion, Job, Plan, Rollout, Rubric, Score
from rubricate.diagnosis.alterations import saying
from rubricate.diagnosis.sample import Case
from rubricate.judging.checks import asks_for
from rubricate.judging.grader import Grader


class Rescorer:
    """An experiment alters up to `sample` rollouts. The store holds no code, so `own` lends its functions."""

    def __init__(self, grader: Grader, own: Rubric, sample: int) -> None:
        self.sample = sample
        self._grader = grader
        self._functions = {
            c.key: c.check for c in own.criteria if c.is_function and c.check and "row" not in asks_for(c.check)
        }

    def job(self, case: Case, by_criterion: bool = False) -> Job:
        """Returns the job that scored a case, less what evolution added. `by_criterion` parts what a mode merged."""
        plan, group = case.source.plan, replace(case.source.group, rollouts=(case.rollout,))
        rubric = plan.rubric.unlearned
        if by_criterion and plan.merged:
            apart = (each for each in rubric.original.criteria[1:] if each.weight)
            rubric = Rubric((*plan.merged, *apart))
            plan = Plan(rubric)
        criteria = tuple(replace(each, check=self._functions.get(each.key, each.check)) for each in rubric.criteria)
        return Job(group, replace(plan, rubric=replace(rubric, criteria=criteria)), (case.verdicts,))

    def scores(self, variants: Sequence[tuple[Job, Sequence[Rollout]]]) -> list[list[Score]]:
        """Scores each list of rollouts as one group, in place of its job's rollout. A list with a failure is empty."""
        jobs = []
        for job, rollouts in variants:
            stored = job.known[0] if job.known else {}
            pairs = zip(job.plan.keys, job.plan.rubric.criteria, strict=True)
            # A function that cannot be run here is taken to say what it said of the original.
            fixed = {key: stored[key] for key, each in pairs if key in stored and _is_only_stored(each)}
            known = tuple(stored if each is job.group.rollouts[0] else fixed for each in rollouts)
            jobs.append(replace(job.of(*rollouts), known=known))
        return [scores if all(map(_is_complete, scores)) else [] for scores in self._grader.start(jobs).result()]


def _is_complete(score: Score) -> bool:
    """In an outage a vetoed rollout still has a reward. An experiment on those alone would clear any suspect."""
    return not (score.error or score.is_blamed) and all(verdict.p is not None for verdict in score.verdicts)


def is_judged_afresh(job: Job) -> bool:
    return not any(map(_is_only_stored, job.plan.rubric.criteria))


def rewritten(rollout: Rollout, change: Callable[[str], str]) -> Rollout:
    """Returns the rollout with `change` made to the text of each of the assistant's turns, in order."""
    turns = (saying(t, change(t.text)) if t.role == "assistant" and t.text.strip() else t for t in rollout.response)
    return replace(rollout, response=tuple(turns))


def _is_only_stored(criterion: Criterion) -> bool:
    return criterion.is_function and criterion.check is not None and not callable(criterion.check.test)

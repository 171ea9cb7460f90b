"""Judges altered copies of rollouts under the rubric that scored the originals."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from rubricate.behaviours.reading.asked_for import CriteriaReader
from rubricate.behaviours.reading.reader import Wait
from rubricate.behaviours.reading.verdict_reader import VerdictReader
from rubricate.behaviours.samples.sample import Case, Sample, as_group
from rubricate.core import Criterion, Job, Plan, Rollout, Rubric, Score
from rubricate.judging.checks.catalog import asks_for
from rubricate.judging.grader import Grader
from rubricate.models.background import result_of


class Rescorer:
    """An experiment alters up to `sample` rollouts. The store holds no code, so `own` lends its functions."""

    def __init__(self, grader: Grader, own: Rubric, sample: int) -> None:
        self.sample = sample
        self._grader = grader
        self.reader = VerdictReader(grader)
        self.criteria_reader = CriteriaReader(self.reader)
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
        known = case.source.known_of_the_judge(case.at)
        return Job(group, replace(plan, rubric=replace(rubric, criteria=criteria)), (known,))

    def fill_in(self, sample: Sample, criteria: Sequence[Criterion], wait: Wait = result_of) -> None:
        """Has the judge give the verdicts on these criteria that the sample lacks. A check needs none."""
        judged = list({criterion.key: criterion for criterion in criteria if not criterion.check}.values())
        lacking = Sample.of(case for case in sample.cases if any(own.key not in case.verdicts for own in judged))
        if not lacking:
            return
        plan = Plan(Rubric(tuple(judged)))
        scored = wait(self._grader.start([job_of(cases, plan, judged) for cases in lacking.groups]))
        for case, score in zip(lacking.cases, chain.from_iterable(scored), strict=True):
            pairs = zip(judged, score.verdicts, strict=False)
            case.verdicts |= {criterion.key: verdict.p for criterion, verdict in pairs if verdict.p is not None}

    def scores(self, variants: Sequence[tuple[Job, Sequence[Rollout]]]) -> list[list[Score]]:
        """Scores each list of rollouts as one group, in place of its job's rollout. A list with a failure is empty."""
        jobs = []
        for job, rollouts in variants:
            stored = job.known[0] if job.known else {}
            pairs = zip(job.plan.keys, job.plan.rubric.criteria, strict=True)
            # A function that cannot be run here is taken to say what it said of the original.
            fixed = {key: stored[key] for key, each in pairs if key in stored and _is_only_stored(each)}
            known = tuple(stored if each is job.group.rollouts[0] else fixed for each in rollouts)
            jobs.append(replace(job.of(*rollouts), known=known, skips_settled=False))
        return [scores if all(map(_is_complete, scores)) else [] for scores in self._grader.start(jobs).result()]


def job_of(cases: Sequence[Case], plan: Plan, reused: Sequence[Criterion]) -> Job:
    """Returns the job of scoring a group's cases under a plan, with their stored verdicts on the `reused` criteria."""
    keys = {key for key, criterion in zip(plan.keys, plan.rubric.criteria, strict=True) if criterion in reused}
    known = tuple({key: p for key, p in case.verdicts.items() if key in keys} for case in cases)
    return Job(as_group(cases), plan, known)


def _is_complete(score: Score) -> bool:
    """In an outage a vetoed rollout still has a reward. An experiment on those alone would clear any suspect."""
    return not (score.error or score.is_blamed) and all(verdict.p is not None for verdict in score.verdicts)


def is_judged_afresh(job: Job) -> bool:
    return not any(map(_is_only_stored, job.plan.rubric.criteria))


def _is_only_stored(criterion: Criterion) -> bool:
    return criterion.is_function and criterion.check is not None and not callable(criterion.check.test)

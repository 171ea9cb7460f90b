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
    """Has altered copies of stored rollouts judged, for experiments.

    An experiment alters up to `sample` rollouts. The store holds no code, so the user's `own` rubric lends its
    functions.
    """

    def __init__(self, grader: Grader, own: Rubric, sample: int) -> None:
        """Takes the user's `own` rubric for its functions' code. An experiment alters up to `sample` rollouts."""
        self.sample = sample
        self._grader = grader
        self.reader = VerdictReader(grader)
        self.criteria_reader = CriteriaReader(self.reader)
        self._functions = {
            criterion.key: criterion.check
            for criterion in own.criteria
            if criterion.is_function and criterion.check and "row" not in asks_for(criterion.check)
        }

    def job(self, case: Case, by_criterion: bool = False) -> Job:
        """Returns the job of scoring one stored rollout again as it was scored, less the criteria that evolution added.

        With `by_criterion`, the criteria that whole or rank mode judged together are judged one by one.
        """
        plan = case.source.plan
        group = replace(case.source.group, rollouts=(case.rollout,))
        rubric = plan.rubric.unlearned
        if by_criterion and plan.merged:
            never_merged = (criterion for criterion in rubric.original.criteria[1:] if criterion.weight)
            rubric = Rubric((*plan.merged, *never_merged))
            plan = Plan(rubric)
        with_functions = tuple(
            replace(criterion, check=self._functions.get(criterion.key, criterion.check))
            for criterion in rubric.criteria
        )
        known = case.source.judge_verdicts_by_key(case.at)
        rubric = replace(rubric, criteria=with_functions)
        return Job(group, replace(plan, rubric=rubric), (known,))

    def fill_in(self, sample: Sample, criteria: Sequence[Criterion], wait: Wait = result_of) -> None:
        """Has the judge give the verdicts on these criteria that the sample lacks. A check needs none.

        The verdicts are added to the sample's rollouts in place. `wait` takes the future of the judging, and returns
        its result.
        """
        judged_by_key = {criterion.key: criterion for criterion in criteria if not criterion.check}
        judged = list(judged_by_key.values())
        lacking = Sample.of(case for case in sample.cases if any(key not in case.verdicts for key in judged_by_key))
        if not lacking:
            return
        plan = Plan(Rubric(tuple(judged)))
        jobs = [job_of(cases, plan, judged) for cases in lacking.groups]
        scored = wait(self._grader.start(jobs))
        for case, score in zip(lacking.cases, chain.from_iterable(scored), strict=True):
            pairs = zip(judged, score.verdicts, strict=False)
            case.verdicts |= {criterion.key: verdict.p for criterion, verdict in pairs if verdict.p is not None}

    def scores(self, variants: Sequence[tuple[Job, Sequence[Rollout]]]) -> list[list[Score]]:
        """Scores each list of rollouts as one group, in place of its job's rollout, and returns each list's scores.

        Each of `variants` is the job of a stored rollout, and the altered copies to score under its rubric. The scores
        of a list are empty if any of its rollouts could not be fully judged.
        """
        jobs = []
        for job, rollouts in variants:
            stored = job.known[0] if job.known else {}
            pairs = zip(job.plan.keys, job.plan.rubric.criteria, strict=True)
            # A function that cannot be run here is taken to say what it said of the original.
            carried_over = {
                key: stored[key] for key, criterion in pairs if key in stored and _is_only_stored(criterion)
            }
            known = tuple(stored if rollout is job.group.rollouts[0] else carried_over for rollout in rollouts)
            jobs.append(replace(job.of(*rollouts), known=known, skips_settled=False))
        scores_by_job = self._grader.start(jobs).result()
        return [scores if all(map(_is_complete, scores)) else [] for scores in scores_by_job]


def job_of(cases: Sequence[Case], plan: Plan, reused: Sequence[Criterion]) -> Job:
    """Returns the job of scoring some stored rollouts of one group under `plan`, which holds the rubric to use.

    Their stored verdicts on the `reused` criteria are kept, and are not asked for again.
    """
    keys = {key for key, criterion in zip(plan.keys, plan.rubric.criteria, strict=True) if criterion in reused}
    known = []
    for case in cases:
        known.append({key: p for key, p in case.verdicts.items() if key in keys})
    return Job(as_group(cases), plan, tuple(known))


def _is_complete(score: Score) -> bool:
    """Whether a rollout was judged on every criterion, with no error.

    In an outage a vetoed rollout still has a reward. An experiment on those alone would clear any suspect.
    """
    return not (score.error or score.is_blamed) and all(verdict.p is not None for verdict in score.verdicts)


def is_judged_afresh(job: Job) -> bool:
    """Whether every criterion of the job can be decided again for an altered rollout."""
    return not any(map(_is_only_stored, job.plan.rubric.criteria))


def _is_only_stored(criterion: Criterion) -> bool:
    """Whether the criterion is a user's function whose code is not at hand, so that only its old verdicts are known."""
    return criterion.is_function and criterion.check is not None and not callable(criterion.check.test)

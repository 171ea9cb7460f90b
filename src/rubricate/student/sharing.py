"""Shares one call's groups between the judge and the student.

The judge goes first, with the groups that check the student. So a student that has gone wrong answers nothing in the
very call that shows it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rubricate.core import Criterion, Job, Known, Score
from rubricate.student.head import Guess
from rubricate.student.spot_checks import Candidate
from rubricate.student.student import Answered, Student
from rubricate.student.subject import as_judged, judges_verdicts, learnable, read_groups, unread_in
from rubricate.student.trust import FEWEST_IN_A_PROOF


class Sharing:
    """Jobs go by their places in the call, and criteria by theirs in a job's plan."""

    def __init__(self, student: Student, jobs: Sequence[Job], step: int | None) -> None:
        self._student = student
        self._jobs = jobs
        self._criteria = {number: own for number, job in enumerate(jobs) if (own := _open_to_a_student(job))}
        rollouts = [as_judged(jobs[number].group, student.shows_thinking) for number in self._criteria]
        self._groups = dict(zip(self._criteria, read_groups(rollouts, student.features), strict=True))
        with student.lock:
            student.begin(step, is_a_batch=len(jobs) > 1)
            self._guesses = self._guessed()
            # What the student would answer, were it not for the checks.
            self._offers = {number: places for number in self._guesses if (places := self._trusted(number))}
            offering = list(self._offers)
            checked = {offering[at] for at in student.spot_checks.chosen(list(map(self._candidate, offering)))}
            # It may prove itself on a part of the others, in time to take the rest.
            others = [number for number, guesses in self._guesses.items() if guesses and number not in self._offers]
            sizes = [len(self._groups[number].identities) for number in others]
            checked |= {others[at] for at in student.spot_checks.drawn(sizes, FEWEST_IN_A_PROOF)}
        self.first = [number for number in range(len(jobs)) if number in checked or not self._guesses.get(number)]
        self._taken: dict[int, list[int]] = {}

    def rest(self, scored_first: Sequence[list[Score]]) -> dict[int, tuple[Known, ...]]:
        """Takes the scores of the `first` jobs. Returns the verdicts that each other job is to begin with."""
        with self._student.lock:
            self._learn(dict(zip(self.first, scored_first, strict=True)))
            for number in sorted(self._guesses.keys() - set(self.first)):
                self._taken[number] = self._trusted(number)
        return {number: self._known(number) for number in self._taken}

    def finish(self, scored: Sequence[list[Score]]) -> list[list[Score]]:
        """Takes the scores of all the jobs, and returns them with who gave each verdict."""
        marked = [self._marked(number, scores) for number, scores in enumerate(scored)]
        with self._student.lock:
            self._learn({number: marked[number] for number in self._taken})
            self._student.fit_soon()
        return marked

    def _guessed(self) -> dict[int, dict[int, list[Guess]]]:
        by_criterion: dict[Criterion, list[tuple[int, int]]] = defaultdict(list)
        for number, criteria in self._criteria.items():
            for at, criterion in criteria.items():
                by_criterion[self._student.subject(criterion).criterion].append((number, at))
        guessed: dict[int, dict[int, list[Guess]]] = {number: {} for number in self._criteria}
        for criterion, places in by_criterion.items():
            subject = self._student.subject(criterion)
            made = subject.guesses([self._groups[number] for number, _ in places]) if subject.head else ()
            for (number, at), guesses in zip(places, made, strict=False):
                guessed[number][at] = guesses
        return guessed

    def _trusted(self, number: int) -> list[int]:
        places = []
        for at, guesses in () if self._student.is_judge_down else self._guesses[number].items():
            criterion = self._criteria[number][at]
            if self._student.subject(criterion).may_answer(self._groups[number], guesses):
                places.append(at)
        return places

    def _candidate(self, number: int) -> Candidate:
        weights = [self._criteria[number][at].weight for at in self._offers[number]]
        by_rollout = list(zip(*(self._guesses[number][at] for at in self._offers[number]), strict=True))
        pay = (sum(weight * guess.p for weight, guess in zip(weights, own, strict=True)) for own in by_rollout)
        return Candidate(len(by_rollout), max(pay), max(guess.novelty for own in by_rollout for guess in own))

    def _known(self, number: int) -> tuple[Known, ...]:
        job, guesses = self._jobs[number], self._guesses[number]
        known: Sequence[Known] = job.known or [{}] * len(job.group.rollouts)
        taken = {job.plan.keys[at]: guesses[at] for at in self._taken[number]}
        return tuple({**own, **{key: made[n].p for key, made in taken.items()}} for n, own in enumerate(known))

    def _learn(self, scored: Mapping[int, list[Score]]) -> None:
        answered = []
        for number, scores in scored.items():
            for at, criterion in self._criteria.get(number, {}).items():
                verdicts, guesses = judges_verdicts(scores, at), self._guesses[number].get(at)
                answered.append(Answered(criterion, self._groups[number], verdicts, guesses, unread_in(scores)))
        asked = [
            score
            for number, scores in scored.items()
            for score in scores
            if not (self._taken.get(number) or score.is_empty or score.is_settled)
        ]
        if asked:
            self._student.is_judge_down = all(score.lacks_a_verdict for score in asked)
        self._student.learn(answered)

    def _marked(self, number: int, scores: list[Score]) -> list[Score]:
        taken = self._taken.get(number, [])
        if not (places := {*self._offers.get(number, ()), *taken}):
            return scores
        marked = []
        for place, score in enumerate(scores):
            verdicts = list(score.verdicts)
            for at in () if score.is_empty else places:
                if at in taken:
                    verdicts[at] = replace(verdicts[at], by_student=True)
                elif verdicts[at].p is not None:
                    verdicts[at] = replace(verdicts[at], student_p=self._guesses[number][at][place].p)
            marked.append(replace(score, verdicts=tuple(verdicts)))
        return marked


def _open_to_a_student(job: Job) -> dict[int, Criterion]:
    """An evaluation is the measure of all else, so it is the judge's alone. So is a veto, which no slip may lift."""
    # It reads words alone.
    if job.error or job.group.split != "train" or any(rollout.images for rollout in job.group.rollouts):
        return {}
    given = {key for known in job.known for key in known}
    return {at: own for at, own in learnable(job.plan).items() if not (own.required or job.plan.keys[at] in given)}

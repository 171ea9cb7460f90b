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
from rubricate.student.subject import as_judged, judges_verdicts, learnable_criteria, read_groups, unread_in
from rubricate.student.trust import FEWEST_IN_A_PROOF


class Sharing:
    """The division of one call's jobs between the judge and the student.

    The caller has the jobs in `first` judged, passes their scores to `rest`, scores the other jobs with the verdicts
    that this returns, and passes all scores to `finish`. Here a `number` is a job's index in the call, and a `place`
    is a criterion's index in that job's plan.
    """

    def __init__(self, student: Student, jobs: Sequence[Job], step: int | None) -> None:
        """Has the student guess at one call's jobs, each a group to score, and picks those to be judged first."""
        self._student = student
        self._jobs = jobs
        self._criteria: dict[int, dict[int, Criterion]] = {}
        for number, job in enumerate(jobs):
            if criteria := _open_to_a_student(job):
                self._criteria[number] = criteria
        rollouts = [as_judged(jobs[number].group, student.shows_thinking) for number in self._criteria]
        self._groups = dict(zip(self._criteria, read_groups(rollouts, student.features), strict=True))
        with student.lock:
            student.begin(step, is_a_batch=len(jobs) > 1)
            self._guesses = self._guess_all()
            # What the student would answer, were it not for the checks.
            self._offers: dict[int, list[int]] = {}
            for number in self._guesses:
                if places := self._trusted_places(number):
                    self._offers[number] = places
            checked = self._choose_checks()
        self.first = [number for number in range(len(jobs)) if number in checked or not self._guesses.get(number)]
        # For each job that is not among the first, the places at which the student does answer.
        self._taken: dict[int, list[int]] = {}

    def rest(self, scored_first: Sequence[list[Score]]) -> dict[int, tuple[Known, ...]]:
        """Learns from the scores of the `first` jobs, and returns the verdicts that each other job begins with.

        `first` lists the jobs that the judge scored before the student answered any. The result is by each job's index.
        """
        with self._student.lock:
            self._learn(dict(zip(self.first, scored_first, strict=True)))
            for number in sorted(self._guesses.keys() - set(self.first)):
                self._taken[number] = self._trusted_places(number)
        return {number: self._known_verdicts(number) for number in self._taken}

    def finish(self, scored: Sequence[list[Score]]) -> list[list[Score]]:
        """Takes the scores of all the jobs, and returns them with who gave each verdict."""
        marked = [self._credit_student(number, scores) for number, scores in enumerate(scored)]
        with self._student.lock:
            self._learn({number: marked[number] for number in self._taken})
            self._student.fit_soon()
        return marked

    def _guess_all(self) -> dict[int, dict[int, list[Guess]]]:
        """Returns the student's guesses for each fitted criterion, by the job's index and the criterion's."""
        uses_by_criterion: dict[Criterion, list[tuple[int, int]]] = defaultdict(list)
        for number, criteria in self._criteria.items():
            for place, criterion in criteria.items():
                subject = self._student.subject(criterion)
                uses_by_criterion[subject.criterion].append((number, place))

        guesses: dict[int, dict[int, list[Guess]]] = {number: {} for number in self._criteria}
        for criterion, uses in uses_by_criterion.items():
            subject = self._student.subject(criterion)
            if not subject.head:
                continue
            by_group = subject.guesses([self._groups[number] for number, _ in uses])
            for (number, place), group_guesses in zip(uses, by_group, strict=False):
                guesses[number][place] = group_guesses
        return guesses

    def _trusted_places(self, number: int) -> list[int]:
        """Returns the indices of the criteria that the student may answer in the job whose index is `number`."""
        if self._student.is_judge_down:
            return []
        places = []
        for place, guesses in self._guesses[number].items():
            subject = self._student.subject(self._criteria[number][place])
            if subject.may_answer(self._groups[number], guesses):
                places.append(place)
        return places

    def _choose_checks(self) -> set[int]:
        """Returns the indices of the jobs that the judge is to score first, as a check on the student's guesses."""
        spot_checks = self._student.spot_checks
        offering = list(self._offers)
        candidates = [self._candidate(number) for number in offering]
        checked = {offering[index] for index in spot_checks.chosen(candidates)}
        # The student may prove itself on a part of the others, in time to take the rest.
        others = [number for number, guesses in self._guesses.items() if guesses and number not in self._offers]
        sizes = [len(self._groups[number].identities) for number in others]
        checked |= {others[index] for index in spot_checks.draw(sizes, FEWEST_IN_A_PROOF)}
        return checked

    def _candidate(self, number: int) -> Candidate:
        """Returns a job's size, and the highest pay and novelty among the guesses that the student offers for it.

        `number` is the job's index. Pay is a rollout's weighted sum of guesses, and novelty is the share of its terms
        that the student has never seen.
        """
        places = self._offers[number]
        weights = [self._criteria[number][place].weight for place in places]
        by_criterion = [self._guesses[number][place] for place in places]
        by_rollout = list(zip(*by_criterion, strict=True))
        pay = []
        for guesses in by_rollout:
            pay.append(sum(weight * guess.p for weight, guess in zip(weights, guesses, strict=True)))
        novelty = max(guess.novelty for guesses in by_rollout for guess in guesses)
        return Candidate(len(by_rollout), max(pay), novelty)

    def _known_verdicts(self, number: int) -> tuple[Known, ...]:
        """Returns, for each rollout of a job, the verdicts that it came with and those that the student gives.

        `number` is the job's index in the call.
        """
        job = self._jobs[number]
        came_with: Sequence[Known] = job.known or [{}] * len(job.group.rollouts)
        guesses_by_key = {job.plan.keys[place]: self._guesses[number][place] for place in self._taken[number]}
        known: list[Known] = []
        for index, verdicts in enumerate(came_with):
            by_student = {key: guesses[index].p for key, guesses in guesses_by_key.items()}
            known.append({**verdicts, **by_student})
        return tuple(known)

    def _learn(self, scored: Mapping[int, list[Score]]) -> None:
        """Passes the judge's verdicts on these jobs to the student, and notes whether the judge is down.

        `scored` holds each job's scores, by its index in the call.
        """
        answered = []
        asked_of_judge = []
        for number, scores in scored.items():
            for place, criterion in self._criteria.get(number, {}).items():
                verdicts = judges_verdicts(scores, place)
                guesses = self._guesses[number].get(place)
                answered.append(Answered(criterion, self._groups[number], verdicts, guesses, unread_in(scores)))
            if not self._taken.get(number):
                asked_of_judge += [score for score in scores if not (score.is_empty or score.is_settled)]
        if asked_of_judge:
            self._student.is_judge_down = all(score.lacks_a_verdict for score in asked_of_judge)
        self._student.learn(answered)

    def _credit_student(self, number: int, scores: list[Score]) -> list[Score]:
        """Returns a job's scores with `by_student` on the student's verdicts, and `student_p` where it was checked.

        `number` is the job's index in the call. `student_p` is the student's guess, kept beside the judge's verdict.
        """
        taken = self._taken.get(number, [])
        places = {*self._offers.get(number, ()), *taken}
        if not places:
            return scores
        marked = []
        for index, score in enumerate(scores):
            verdicts = list(score.verdicts)
            if not score.is_empty:
                for place in places:
                    if place in taken:
                        verdicts[place] = replace(verdicts[place], by_student=True)
                    elif verdicts[place].p is not None:
                        guess = self._guesses[number][place][index]
                        verdicts[place] = replace(verdicts[place], student_p=guess.p)
            marked.append(replace(score, verdicts=tuple(verdicts)))
        return marked


def _open_to_a_student(job: Job) -> dict[int, Criterion]:
    """Returns, by their indices in its rubric, the job's criteria that a student could answer.

    An evaluation is the measure of all else, so it is the judge's alone. So is a required criterion, whose veto no slip
    may lift.
    """
    # A student reads words alone.
    if job.error or job.group.split != "train" or any(rollout.images for rollout in job.group.rollouts):
        return {}
    known_keys = {key for known in job.known for key in known}
    return {
        place: criterion
        for place, criterion in learnable_criteria(job.plan).items()
        if not (criterion.required or job.plan.keys[place] in known_keys)
    }

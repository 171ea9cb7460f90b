"""One criterion as a student has it: the judge's verdicts, the head that was fitted to them, and the trust in that."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from scipy import sparse

from rubricate.behaviours.reading.reader import size_of
from rubricate.core import Criterion, Group, Plan, Rollout, Score
from rubricate.student.features import Features, Rows
from rubricate.student.head import Guess, Head
from rubricate.student.trust import Outcome, Trust, doubt_of

MOST_EXAMPLES = 4096
FEWEST_EXAMPLES = 24
_NEW_FOR_A_FIT = 4
_SHARE_NEW_FOR_A_FIT = 0.02


class LabelledRow(NamedTuple):
    """A rollout's features, with the judge's verdict on it."""

    row: Rows
    p: float


class ReadGroup:
    """A group's rollouts as a student reads them. `identities` are equal where the judge would be shown the same."""

    def __init__(self, rollouts: Sequence[Rollout], rows: Rows) -> None:
        self.rows = rows
        self.identities = [
            hash((rollout.prompt, rollout.response, rollout.reference, rollout.tools)) for rollout in rollouts
        ]
        self.sizes = list(map(size_of, rollouts))
        self.prompt = hash(rollouts[0].prompt)
        # All criteria keep the same copy of a rollout's row.
        self.row = cache(rows.__getitem__)


def read_groups(groups: Sequence[Sequence[Rollout]], features: Features) -> list[ReadGroup]:
    """Returns each group with its features, computed in one batch. The rollouts must be as `as_judged` gives them."""
    rollouts = [rollout for group in groups for rollout in group]
    rows: Rows = features.of(rollouts) if rollouts else None
    read = []
    start = 0
    for group in groups:
        read.append(ReadGroup(group, rows[start : start + len(group)]))
        start += len(group)
    return read


def as_judged(group: Group, shows_thinking: bool) -> list[Rollout]:
    return [rollout.as_judged(shows_thinking) for rollout in group.rollouts]


def learnable_criteria(plan: Plan) -> dict[int, Criterion]:
    """Returns, by their indices, the judged criteria that rows share, and that are about one whole rollout alone."""
    of_the_row = {criterion.key for criterion in plan.row.criteria}
    criteria = {}
    for place, criterion in enumerate(plan.rubric.criteria):
        stands_for_merged = place == 0 and plan.merged is not None
        if not (stands_for_merged or criterion.check or criterion.per_turn or criterion.key in of_the_row):
            criteria[place] = criterion
    return criteria


def judges_verdicts(scores: Sequence[Score], place: int) -> dict[int, float]:
    """Returns what the judge itself said on the criterion whose index is `place`, by the rollout's index in its group.

    That includes the worst verdict for a rollout that kept itself from being judged, which a student must not overpay.
    """
    verdicts = {}
    for index, score in enumerate(scores):
        if score.is_empty:
            continue
        verdict = score.verdicts[place]
        if verdict.p is not None and not verdict.by_student:
            verdicts[index] = verdict.p
    return verdicts


def unread_in(scores: Sequence[Score]) -> set[int]:
    """Returns the places of the rollouts that kept the judge from reading them."""
    return {index for index, score in enumerate(scores) if score.is_blamed}


class Subject:
    """What a student knows of one criterion. Its length is the number of the judge's verdicts that it keeps."""

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        self.head: Head | None = None
        self.trust = Trust()
        # By the identities of their rollouts, oldest first.
        self._examples: dict[int, LabelledRow] = {}
        self._unfitted = 0
        self._largest_read = 0

    def __len__(self) -> int:
        return len(self._examples)

    @property
    def is_due_a_fit(self) -> bool:
        """Whether there are enough examples to fit a head, and enough of them are new since the last fit."""
        has_news = self._unfitted >= max(_NEW_FOR_A_FIT, _SHARE_NEW_FOR_A_FIT * len(self))
        return has_news and len(self) >= FEWEST_EXAMPLES

    def may_answer(self, group: ReadGroup, guesses: Sequence[Guess]) -> bool:
        """Returns whether the student is trusted to answer for this group with these guesses.

        A group that the judge has read before is left to the judge. It then costs nothing, and would check nothing.
        So is a rollout larger than any that the judge has read, which may not fit its context.
        """
        is_new = not all(identity in self._examples for identity in group.identities)
        return is_new and max(group.sizes) <= self._largest_read and self.trust.covers(doubt_of(guesses))

    def guesses(self, groups: Sequence[ReadGroup]) -> list[list[Guess]]:
        """Returns a guess for each rollout, by group. One that the judge has read before gets that verdict again."""
        assert self.head
        rows = sparse.vstack([group.rows for group in groups], format="csr")
        heads_guesses = iter(self.head.guesses(rows))
        by_group = []
        for group in groups:
            guesses = []
            for identity in group.identities:
                guess = next(heads_guesses)
                example = self._examples.get(identity)
                guesses.append(Guess(example.p, novelty=0, doubt=0) if example else guess)
            by_group.append(guesses)
        return by_group

    def outcome(self, group: ReadGroup, guesses: Sequence[Guess], verdicts: dict[int, float]) -> Outcome | None:
        """Returns how the guesses did against the judge's verdicts, or None if no rollout of the group is new.

        `verdicts` is by the rollout's index in the group. Only a rollout that the student has not seen proves anything,
        and only once.
        """
        unseen = {}
        for index in verdicts:
            identity = group.identities[index]
            if identity not in self._examples:
                unseen[identity] = index
        if not unseen:
            return None
        return Outcome.of(guesses, {index: verdicts[index] for index in unseen.values()}, self.criterion)

    def add(self, group: ReadGroup, verdicts: dict[int, float], unread: Collection[int] = ()) -> None:
        """Keeps the judge's verdicts on a group as the newest examples, and drops the oldest beyond the limit.

        `verdicts` is by the rollout's index, and `unread` has the indices of those that kept the judge from reading
        them.
        """
        for index, p in verdicts.items():
            if index not in unread:
                self._largest_read = max(self._largest_read, group.sizes[index])
            identity = group.identities[index]
            # Taking out an example that is there already moves it to the end.
            earlier = self._examples.pop(identity, None)
            if earlier is None:
                self._unfitted += 1
            self._examples[identity] = LabelledRow(group.row(index), p)
        while len(self._examples) > MOST_EXAMPLES:
            oldest = next(iter(self._examples))
            del self._examples[oldest]

    def take_examples(self) -> list[LabelledRow]:
        """Returns what a fit is to be made on. The fit itself then needs no lock."""
        self._unfitted = 0
        return list(self._examples.values())

    def fit(self, examples: Sequence[LabelledRow]) -> None:
        rows = sparse.vstack([example.row for example in examples], format="csr")
        self.head = Head.fitted(rows, [example.p for example in examples])

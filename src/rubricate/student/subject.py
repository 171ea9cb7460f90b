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
_NEW_FOR_A_FIT, _SHARE_NEW_FOR_A_FIT = 4, 0.02


class LabelledRow(NamedTuple):
    """A rollout's features, with the judge's verdict on it."""

    row: Rows
    p: float


class ReadGroup:
    """A group's rollouts as a student reads them. `identities` are equal where the judge would be shown the same."""

    def __init__(self, rollouts: Sequence[Rollout], rows: Rows) -> None:
        self.rows = rows
        self.identities = [hash((own.prompt, own.response, own.reference, own.tools)) for own in rollouts]
        self.sizes = list(map(size_of, rollouts))
        self.prompt = hash(rollouts[0].prompt)
        # All criteria keep the same copy of a rollout's row.
        self.row = cache(rows.__getitem__)


def read_groups(groups: Sequence[Sequence[Rollout]], features: Features) -> list[ReadGroup]:
    """Takes rollouts as the judge sees them."""
    rollouts = [rollout for group in groups for rollout in group]
    rows: Rows = features.of(rollouts) if rollouts else None
    read, start = [], 0
    for group in groups:
        read.append(ReadGroup(group, rows[start : start + len(group)]))
        start += len(group)
    return read


def as_judged(group: Group, shows_thinking: bool) -> list[Rollout]:
    return [rollout.as_judged(shows_thinking) for rollout in group.rollouts]


def learnable(plan: Plan) -> dict[int, Criterion]:
    """Returns, by their places, the judged criteria that rows share, and that are about one whole rollout alone."""
    of_the_row = {criterion.key for criterion in plan.row.criteria}
    places = range(plan.merged is not None, len(plan.rubric.criteria))
    criteria = {at: plan.rubric.criteria[at] for at in places}
    return {at: own for at, own in criteria.items() if not (own.check or own.per_turn or own.key in of_the_row)}


def judges_verdicts(scores: Sequence[Score], at: int) -> dict[int, float]:
    """Returns what the judge itself said on the criterion at one place, by the rollout's place in its group.

    That includes the worst verdict for a rollout that kept itself from being judged, which a student must not overpay.
    """
    verdicts = {n: score.verdicts[at] for n, score in enumerate(scores) if not score.is_empty}
    return {n: verdict.p for n, verdict in verdicts.items() if verdict.p is not None and not verdict.by_student}


def unread_in(scores: Sequence[Score]) -> set[int]:
    return {at for at, score in enumerate(scores) if score.is_blamed}


class Subject:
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
        has_news = self._unfitted >= max(_NEW_FOR_A_FIT, _SHARE_NEW_FOR_A_FIT * len(self))
        return has_news and len(self) >= FEWEST_EXAMPLES

    def may_answer(self, group: ReadGroup, guesses: Sequence[Guess]) -> bool:
        """A group that the judge has read before is left to it. It then costs nothing, and would check nothing.

        So is a rollout larger than any that it has read, which may not fit its context.
        """
        is_new = not all(identity in self._examples for identity in group.identities)
        return is_new and max(group.sizes) <= self._largest_read and self.trust.covers(doubt_of(guesses))

    def guesses(self, groups: Sequence[ReadGroup]) -> list[list[Guess]]:
        """A rollout that the judge has read before gets that verdict again."""
        assert self.head
        fresh = iter(self.head.guesses(sparse.vstack([group.rows for group in groups], format="csr")))
        by_group = []
        for group in groups:
            pairs = ((self._examples.get(identity), next(fresh)) for identity in group.identities)
            by_group.append([Guess(known.p, 0, 0) if known else guess for known, guess in pairs])
        return by_group

    def outcome(self, group: ReadGroup, guesses: Sequence[Guess], verdicts: dict[int, float]) -> Outcome | None:
        """Only a rollout that it has not seen proves anything, and only once."""
        unseen = {group.identities[at]: at for at in verdicts if group.identities[at] not in self._examples}
        if not unseen:
            return None
        return Outcome.of(guesses, {at: verdicts[at] for at in unseen.values()}, self.criterion)

    def add(self, group: ReadGroup, verdicts: dict[int, float], unread: Collection[int] = ()) -> None:
        for at, p in verdicts.items():
            if at not in unread:
                self._largest_read = max(self._largest_read, group.sizes[at])
            self._unfitted += self._examples.pop(group.identities[at], None) is None
            self._examples[group.identities[at]] = LabelledRow(group.row(at), p)
        while len(self._examples) > MOST_EXAMPLES:
            del self._examples[next(iter(self._examples))]

    def take_examples(self) -> list[LabelledRow]:
        """Returns what a fit is to be made on. The fit itself then needs no lock."""
        self._unfitted = 0
        return list(self._examples.values())

    def fit(self, examples: Sequence[LabelledRow]) -> None:
        rows = sparse.vstack([example.row for example in examples], format="csr")
        self.head = Head.fitted(rows, [example.p for example in examples])

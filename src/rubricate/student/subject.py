"""One criterion as a student has it: the judge's verdicts, the head that was fitted to them, and the trust in that."""

from collections.abc import Sequence
from typing import NamedTuple

from scipy import sparse

from rubricate.core import Criterion, Group, Plan, Rollout, Score
from rubricate.student.features import Features, Rows
from rubricate.student.head import Guess, Head
from rubricate.student.trust import Outcome, Trust

MOST_EXAMPLES = 4096
FEWEST_EXAMPLES = 24
_NEW_FOR_A_FIT, _SHARE_NEW_FOR_A_FIT = 4, 0.02


class LabelledRow(NamedTuple):
    """A rollout's features, with the judge's verdict on it."""

    row: Rows
    p: float


class ReadGroup(NamedTuple):
    """A group's rollouts as a student reads them. `identities` are equal where the judge would be shown the same."""

    rows: Rows
    identities: list[int]
    prompt: int


def read_groups(groups: Sequence[Sequence[Rollout]], features: Features) -> list[ReadGroup]:
    """Takes rollouts as the judge sees them."""
    rollouts = [rollout for group in groups for rollout in group]
    rows: Rows = features.of(rollouts) if rollouts else None
    read, start = [], 0
    for group in groups:
        identities = [hash((own.prompt, own.response, own.reference, own.tools)) for own in group]
        read.append(ReadGroup(rows[start : start + len(group)], identities, hash(group[0].prompt)))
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
    """Returns what the judge itself said on the criterion at one place, by the rollout's place in its group."""
    verdicts = {n: score.verdicts[at] for n, score in enumerate(scores) if not (score.is_empty or score.is_blamed)}
    return {n: verdict.p for n, verdict in verdicts.items() if verdict.p is not None and not verdict.by_student}


class Subject:
    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        self.head: Head | None = None
        self.trust = Trust()
        # By the identities of their rollouts, oldest first.
        self._examples: dict[int, LabelledRow] = {}
        self._unfitted = 0

    def __len__(self) -> int:
        return len(self._examples)

    @property
    def is_due_a_fit(self) -> bool:
        has_news = self._unfitted >= max(_NEW_FOR_A_FIT, _SHARE_NEW_FOR_A_FIT * len(self))
        return has_news and len(self) >= FEWEST_EXAMPLES

    def has_seen(self, group: ReadGroup) -> bool:
        return all(identity in self._examples for identity in group.identities)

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
        return Outcome.of(guesses, {at: verdicts[at] for at in unseen.values()})

    def add(self, group: ReadGroup, verdicts: dict[int, float]) -> None:
        for at, p in verdicts.items():
            self._unfitted += self._examples.pop(group.identities[at], None) is None
            self._examples[group.identities[at]] = LabelledRow(group.rows[at], p)
        while len(self._examples) > MOST_EXAMPLES:
            del self._examples[next(iter(self._examples))]

    def take_examples(self) -> list[LabelledRow]:
        """Returns what a fit is to be made on. The fit itself then needs no lock."""
        self._unfitted = 0
        return list(self._examples.values())

    def fit(self, examples: Sequence[LabelledRow]) -> None:
        rows = sparse.vstack([example.row for example in examples], format="csr")
        self.head = Head.fitted(rows, [example.p for example in examples])

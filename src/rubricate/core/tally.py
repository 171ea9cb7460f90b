"""Infers a policy's thinking marks from its first rollouts.

docs/reference/thinking.md gives the rule and its thresholds.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Self

from rubricate.core.marks import FAMILIES, GAP, GRANITE, Marks, marks_named
from rubricate.core.rollout import Group, Message, Rollout
from rubricate.core.sighting import Sighting, sighted
from rubricate.core.thinking import Policy, parts_of, policy_of

# The marks are settled once so many rollouts have been counted.
FIRST_ROLLOUTS = 128
_LARGE_SHARE = 1 / 3
_SMALL_SHARE = 1 / 8
_MANY = 16
# No limit on tokens cuts a policy that thinks off sooner.
_CHARACTERS_BEFORE_A_CUT = 500
_ENDS_OF_A_REPLY = tuple('.!?。！？)]}>"”*`')


class Unmarked(Enum):
    """A reply with no marks. One that stops in mid-sentence may be thinking that a template opened, if it is long."""

    FINISHED = "finished"
    UNPUNCTUATED = "unpunctuated"
    CUT_OFF = "cut off"


Vote = Sighting | Unmarked


@dataclass(frozen=True)
class MarksTally:
    """A count of the thinking marks that a policy's first rollouts show. Each rollout has one of the `votes`.

    `names` are the marks that the rollouts so far show to be the policy's. `agreed` counts the blocks of thinking in
    those groups where most rollouts open with them.
    """

    names: tuple[str, ...] = ()
    is_settled: bool = False
    votes: Counter[Vote] = field(default_factory=Counter)
    agreed: Counter[Marks] = field(default_factory=Counter)

    def plus(self, groups: Iterable[Group]) -> Self:
        """Returns the count of thinking marks with these groups added at once, and the policy's marks inferred anew.

        A tally that is settled, having counted enough rollouts, stays as it is.
        """
        if self.is_settled:
            return self
        votes = self.votes.copy()
        agreed = self.agreed.copy()
        for group in groups:
            group_votes = Counter(filter(None, map(_vote_of, group.rollouts)))
            votes += group_votes
            for vote, count in group_votes.items():
                if isinstance(vote, Sighting) and not vote.is_lone and count > group_votes.total() / 2:
                    agreed[vote.marks] += count
        if votes == self.votes:
            return self
        names = [sighting.name for sighting in _prevailing_marks(votes, is_first=not self.votes)]
        # A policy may think on some tasks alone.
        enough = max(_MANY, _SMALL_SHARE * votes.total())
        names += [marks.name for marks, count in agreed.items() if count >= enough]
        is_settled = votes.total() >= FIRST_ROLLOUTS
        return type(self)(tuple(dict.fromkeys(names)), is_settled, votes, agreed)


def first_groups(groups: Iterable[Group]) -> Iterator[Group]:
    """Yields groups until they hold enough rollouts to infer the policy's marks, and then takes no more of them."""
    count = 0
    for group in groups:
        yield group
        count += len(group.rollouts)
        if count >= FIRST_ROLLOUTS:
            return


def with_marks(group: Group, inferred: tuple[str, ...]) -> Group:
    """Returns the group with the `inferred` names of marks, such as "<think>...</think>", in its rollouts.

    A rollout whose marks are known keeps them. It gains inferred ones only where its prompt speaks of them, as when a
    policy whose tokenizer has none is told to reason in <think> tags.
    """
    pairs = [name for name in inferred if not name.startswith(GAP)]

    def fill_in_marks(rollout: Rollout) -> Rollout:
        if rollout.marks is None:
            return replace(rollout, marks=inferred)
        asked = [
            name for name in pairs if name not in rollout.marks and marks_named(name).opening in rollout.prompt_text
        ]
        return replace(rollout, marks=(*rollout.marks, *asked)) if asked else rollout

    return replace(group, rollouts=tuple(map(fill_in_marks, group.rollouts)))


def goes_against_its_marks(rollout: Rollout) -> bool:
    """Returns whether the rollout seems to think in other marks, or to answer where its thinking should be."""
    policy = rollout.policy
    vote = _marks_shown_by(rollout)
    if isinstance(vote, Sighting):
        if vote.is_lone:
            return vote.marks != policy.opened
        return not policy.owns(vote.marks)
    return vote is Unmarked.FINISHED and bool(policy.opened) and not any(turn.thinking for turn in rollout.response)


def _prevailing_marks(votes: Counter[Vote], is_first: bool) -> list[Sighting]:
    """Returns the commonest marks, if they are common enough. Only in the first groups can one rollout be enough.

    `votes` counts the rollouts by the marks that they show or, if they show none, by how they end. `is_first` says that
    no groups were counted before these. Marks that are `is_lone` are a closing with no opening.
    """
    total = votes.total()
    sightings = [vote for vote in votes if isinstance(vote, Sighting)]
    if not sightings:
        return []

    def commonest_first(sighting: Sighting) -> tuple[int, bool, int, Sighting]:
        return -votes[sighting], sighting.is_lone, _place_in_table(sighting.marks), sighting

    leader = min(sightings, key=commonest_first)
    count = votes[leader]

    if leader.is_lone:
        against = total - count - votes[Unmarked.CUT_OFF]
        outnumbers = count >= against and count > against - votes[Unmarked.UNPUNCTUATED]
        is_common = count > 1 and count >= _SMALL_SHARE * total
        return [leader] if outnumbers and is_common else []

    in_blocks = sum(votes[sighting] for sighting in sightings if not sighting.is_lone)
    if is_first and in_blocks == total and count < total / 2:
        # All think, and in no one way: these are the replies of several models.
        return [sighting for sighting in sightings if votes[sighting] >= _LARGE_SHARE * total]
    against = sum(votes[kind] for kind in Unmarked)
    is_common = count >= _LARGE_SHARE * total and (is_first or count > 1)
    return [leader] if count > against and is_common else []


def _place_in_table(marks: Marks) -> int:
    return FAMILIES.index(marks) if marks in FAMILIES else len(FAMILIES)


def _vote_of(rollout: Rollout) -> Vote | None:
    """Returns the rollout's evidence on the policy's marks: those that it shows or, failing any, how its reply ends.

    That is None if it shows nothing, or if its thinking is known to be opened or turned off for it.
    """
    prompt_end = rollout.prompt[-1].text.rstrip() if rollout.prompt else ""
    if rollout.policy.opened or policy_of(None, prompt_end).marks is not None:
        return None
    vote = _marks_shown_by(rollout)
    # A prompt that ends with a template's header opens nothing, and is for some families alone.
    possible = [marks for marks in FAMILIES if prompt_end.endswith(marks.headers)]
    if isinstance(vote, Sighting) and possible:
        is_possible = vote.marks in possible or vote.marks.opening in rollout.prompt_text
        return vote if is_possible and not vote.is_lone else Unmarked.FINISHED
    return vote


def _marks_shown_by(rollout: Rollout) -> Vote | None:
    """Returns the first marks that the assistant's turns show or, if they show none, how the last turn ends.

    The result is None if the turns tell nothing either way.
    """
    turns = [turn for turn in rollout.response if turn.role == "assistant" and turn.text.strip()]
    if not turns:
        return None
    for turn in turns:
        sighting = sighted(turn.text)
        if sighting and _may_hold_thinking(turn):
            return sighting
    last = turns[-1]
    # Unclosed, these words may be Granite's thinking or anyone's answer.
    if last.text.lstrip().startswith(GRANITE.opening):
        return None
    if last.thinking or last.tool_calls or last.text.rstrip().endswith(_ENDS_OF_A_REPLY):
        return Unmarked.FINISHED
    return Unmarked.CUT_OFF if len(last.text) >= _CHARACTERS_BEFORE_A_CUT else Unmarked.UNPUNCTUATED


def _may_hold_thinking(turn: Message) -> bool:
    """Returns whether marks in the turn's text may be around its thinking.

    Where a server has taken the thinking out, the text holds at most a copy of it.
    """
    taken_out = turn.thinking.strip()
    return not taken_out or parts_of(turn.text, Policy()).thinking == taken_out

"""Counts what judging costs, and holds it to the budget."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rubricate.core import JudgmentError


@dataclass
class Usage:
    """What judging has cost. The judge read or wrote `tokens` for `judged` verdicts, and `reused` ones cost nothing."""

    tokens: int = 0
    judged: int = 0
    reused: int = 0

    def taken(self) -> "Usage":
        """Returns a copy of the counts so far, and resets them to 0."""
        counts = replace(self)
        self.tokens = self.judged = self.reused = 0
        return counts

    def add(self, other: "Usage") -> None:
        self.tokens += other.tokens
        self.judged += other.judged
        self.reused += other.reused


class Bill(NamedTuple):
    """Requests, and the tokens that they read and write."""

    requests: int = 0
    read: int = 0
    written: int = 0

    def plus(self, other: "Bill") -> "Bill":
        return Bill(self.requests + other.requests, self.read + other.read, self.written + other.written)

    def minus(self, other: "Bill") -> "Bill":
        return self.plus(Bill(-other.requests, -other.read, -other.written))


@dataclass
class DryRun:
    """What a dry run has learned beyond its count of tokens.

    `written` is how many of the counted tokens the model would write. `remarks` say what the count cannot know.

    Verdicts are counted as one token each. Writing them out adds `known_writing` where a server is known to need that,
    and `possible_writing` where it may.
    """

    written: int = 0
    has_forms: bool = False
    known_writing: Bill = Bill()  # noqa: RUF009 - it is immutable
    possible_writing: Bill = Bill()  # noqa: RUF009
    remarks: dict[str, None] = field(default_factory=dict)


class Budget:
    """A limit on the tokens in `usage`.

    Once a question has been refused, so is every later one: short ones must not be all that gets scored. In a
    `dry_run`, models charge what they would use, and their answers mean nothing.
    """

    def __init__(self, limit: int | None, usage: Usage) -> None:
        self.limit = limit
        self.usage = usage
        self.is_spent = False
        self.dry_run: DryRun | None = None

    def allows(self, tokens: int) -> bool:
        return self.limit is None or (not self.is_spent and self.usage.tokens + tokens <= self.limit)

    def refusal(self) -> JudgmentError:
        """Marks the budget as spent, and returns the error to raise."""
        self.is_spent = True
        return JudgmentError(f"the token budget of {self.limit:,} is spent")

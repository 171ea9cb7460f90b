"""Counts what judging costs, and holds it to the budget."""

from dataclasses import dataclass, field, replace

from rubricate.core import JudgmentError


@dataclass
class Usage:
    """`tokens` were read or written by the judge for `judged` verdicts; `reused` ones cost nothing."""

    tokens: int = 0
    judged: int = 0
    reused: int = 0

    def taken(self) -> "Usage":
        """Returns the counts so far, which begin again from 0."""
        counts, (self.tokens, self.judged, self.reused) = replace(self), (0, 0, 0)
        return counts

    def add(self, other: "Usage") -> None:
        self.tokens += other.tokens
        self.judged += other.judged
        self.reused += other.reused


@dataclass
class DryRun:
    """Of the tokens counted, so many would be `written`. `remarks` say what the count cannot know."""

    written: int = 0
    has_forms: bool = False
    remarks: dict[str, None] = field(default_factory=dict)


class Budget:
    """Once a question has been refused, so is every later one: short ones must not be all that gets scored.

    In a `dry_run`, models charge what they would use, and their answers mean nothing.
    """

    def __init__(self, limit: int | None, usage: Usage) -> None:
        self.limit = limit
        self.usage = usage
        self.is_spent = False
        self.dry_run: DryRun | None = None

    def allows(self, tokens: int) -> bool:
        return self.limit is None or (not self.is_spent and self.usage.tokens + tokens <= self.limit)

    def refusal(self) -> JudgmentError:
        self.is_spent = True
        return JudgmentError(f"the token budget of {self.limit:,} is spent")

"""The phases, and which one a folder's checkpoints have reached."""

from typing import Literal, NamedTuple

from rubricate.training.cotraining.settings import Cotraining

Role = Literal["policy", "writer"]

ROLES: tuple[Role, Role] = ("policy", "writer")


class Phase(NamedTuple):
    """Each role counts its own steps. This phase takes it from `start` to `end`."""

    round: int
    role: Role
    start: int
    end: int

    @property
    def name(self) -> str:
        return f"round-{self.round}-{self.role}"


def phases_of(cotraining: Cotraining) -> list[Phase]:
    lengths = zip(ROLES, (cotraining.policy_steps, cotraining.writer_steps), strict=True)
    return sorted(
        Phase(at + 1, role, at * steps, (at + 1) * steps) for role, steps in lengths for at in range(cotraining.rounds)
    )


def trained_last(steps: dict[Role, int], cotraining: Cotraining) -> Role:
    """Whose checkpoint has the newer weights, where the two roles share them."""
    rounds_begun = -(-steps["policy"] // cotraining.policy_steps)
    return "writer" if steps["writer"] > (rounds_begun - 1) * cotraining.writer_steps else "policy"

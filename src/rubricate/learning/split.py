"""Parts preference pairs by prompt, so that no prompt is both learned from and tested on."""

import hashlib

from rubricate.core import Group, InputError
from rubricate.diagnosis.intervals import FEWEST_GROUPS
from rubricate.inputs.pairs import Preferences
from rubricate.writing.request import question_of

FEWEST_PAIRS, FEWEST_PROMPTS = 20, 10
HELD_OUT = 0.3


def prompt_key(group: Group) -> str:
    """Prompts that differ only in case or spacing are one."""
    return " ".join(question_of(group).casefold().split())


def split(pairs: Preferences, seed: int, limit: int | None = None) -> tuple[Preferences, Preferences]:
    """Returns the pairs to learn from and those held out, of up to `limit` prompts. The file's order plays no part."""
    keys = [hashlib.sha256(f"{seed} {prompt_key(group)}".encode()).digest() for group in pairs.groups]
    prompts = sorted(set(keys))[:limit]
    count = max(FEWEST_GROUPS, round(HELD_OUT * len(prompts)))
    places = sorted(range(len(keys)), key=lambda at: (keys[at], [each.text for each in pairs.groups[at].rollouts]))
    sides = set(prompts[count:]), set(prompts[:count])
    training, held_out = (pairs.part([at for at in places if keys[at] in side]) for side in sides)
    check_enough(len(training) + len(held_out), len(prompts), f", with {pairs.ties:,} ties left out" * bool(pairs.ties))
    return training, held_out


def check_enough(pairs: int, prompts: int, cause: str) -> None:
    if pairs < FEWEST_PAIRS or prompts < FEWEST_PROMPTS:
        raise InputError(
            f"too few pairs to learn from: {pairs:,} over {prompts:,} different prompts{cause}. "
            f"At least {FEWEST_PAIRS} pairs over {FEWEST_PROMPTS} prompts are needed, and a few hundred are advised"
        )

"""Parts preference pairs by prompt, so that no prompt is both learned from and tested on."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from rubricate.core import Group, InputError
from rubricate.diagnosis.intervals import FEWEST_GROUPS
from rubricate.inputs.labels.pairs import Preferences
from rubricate.writing.request import question_of

FEWEST_PAIRS, FEWEST_PROMPTS = 20, 10
HELD_OUT = 0.3


def split(pairs: Preferences, seed: int, limit: int | None = None) -> tuple[Preferences, Preferences]:
    """Returns the pairs to learn from and those held out, of up to `limit` prompts. Groups are named by their prompt.

    The file's order plays no part. If it marks rows for evaluation, their prompts are the ones held out.
    """
    keys = [hashlib.sha256(f"{seed} {each}".encode()).hexdigest() for each in _prompts_of(pairs.groups)]
    named = replace(pairs, groups=[replace(group, name=key) for group, key in zip(pairs.groups, keys, strict=True)])
    marked = {key for key, group in zip(keys, pairs.groups, strict=True) if group.split == "eval"}
    others, count = sorted(set(keys) - marked), min(len(set(keys)), limit or len(keys))
    share = max(FEWEST_GROUPS, round(HELD_OUT * count))
    # A file that is all marked is a benchmark's, and has to be split like any other.
    if marked and others:
        tested = set(sorted(marked)[: max(share, count - len(others))])
        prompts = [*tested, *others][:count]
    else:
        prompts = sorted(set(keys))[:count]
        tested = set(prompts[:share])
    places = sorted(range(len(keys)), key=lambda at: (keys[at], [each.text for each in pairs.groups[at].rollouts]))
    sides = set(prompts) - tested, tested
    training, held_out = (named.part([at for at in places if keys[at] in side]) for side in sides)
    check_enough(len(training) + len(held_out), len(prompts), f", with {pairs.ties:,} ties left out" * bool(pairs.ties))
    if len(sides[0]) < FEWEST_GROUPS:
        raise InputError(f"too few pairs to learn from: 'split' leaves {len(sides[0])} prompts for training")
    return training, held_out


def _prompts_of(groups: Sequence[Group]) -> list[str]:
    """A prompt is known by the user's first message, whatever its case and spacing, its system message or later turns.

    Where nearly all begin alike, the task must be in the rest, and that counts too.
    """
    firsts = [next((turn.text for turn in each.rollouts[0].prompt if turn.role == "user"), "") for each in groups]
    openings, wholes = (
        [" ".join(each.casefold().split()) for each in own] for own in (firsts, map(question_of, groups))
    )
    return openings if len(set(openings)) >= FEWEST_PROMPTS else wholes


def check_enough(pairs: int, prompts: int, cause: str) -> None:
    if pairs < FEWEST_PAIRS or prompts < FEWEST_PROMPTS:
        raise InputError(
            f"too few pairs to learn from: {pairs:,} over {prompts:,} different prompts{cause}. "
            f"At least {FEWEST_PAIRS} pairs over {FEWEST_PROMPTS} prompts are needed, and a few hundred are advised"
        )

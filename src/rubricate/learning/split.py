"""Splits preference pairs by prompt, so that no prompt is both learned from and tested on."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from rubricate.core import Group, InputError
from rubricate.diagnosis.intervals import FEWEST_GROUPS
from rubricate.inputs.labels.pairs import Preferences
from rubricate.writing.request import question_of

FEWEST_PAIRS = 20
FEWEST_PROMPTS = 10
HELD_OUT_SHARE = 0.3


def split_by_prompt(pairs: Preferences, seed: int, limit: int | None = None) -> tuple[Preferences, Preferences]:
    """Returns the pairs to learn from and those held out, of up to `limit` prompts. Groups are named by their prompt.

    The file's order plays no part. If it marks rows for evaluation, their prompts are the ones held out.
    """
    # Sorting by a seeded hash shuffles the prompts in a way that does not depend on the file's order.
    keys = [hashlib.sha256(f"{seed} {prompt}".encode()).hexdigest() for prompt in _identifying_prompts(pairs.groups)]
    named_groups = [replace(group, name=key) for group, key in zip(pairs.groups, keys, strict=True)]
    named_pairs = replace(pairs, groups=named_groups)
    marked_keys = {key for key, group in zip(keys, pairs.groups, strict=True) if group.split == "eval"}
    sampled_keys, held_out_keys = _sample_prompts(set(keys), marked_keys, limit)
    training_keys = set(sampled_keys) - held_out_keys

    def key_and_responses(index: int) -> tuple[str, list[str]]:
        return keys[index], [rollout.text for rollout in pairs.groups[index].rollouts]

    indices = sorted(range(len(keys)), key=key_and_responses)
    training = named_pairs.part([index for index in indices if keys[index] in training_keys])
    held_out = named_pairs.part([index for index in indices if keys[index] in held_out_keys])

    cause = f", with {pairs.ties:,} ties left out" if pairs.ties else ""
    check_enough_pairs(len(training) + len(held_out), len(sampled_keys), cause)
    if len(training_keys) < FEWEST_GROUPS:
        raise InputError(f"too few pairs to learn from: 'split' leaves {len(training_keys)} prompts for training")
    return training, held_out


def _sample_prompts(keys: set[str], marked_keys: set[str], limit: int | None) -> tuple[list[str], set[str]]:
    """Returns the keys of up to `limit` prompts to use, and the keys to hold out, which are marked ones if possible.

    A key is a prompt's seeded hash, so sorted keys are in a random order. `marked_keys` are those of the prompts that
    the file sets aside for evaluation.
    """
    unmarked_keys = sorted(keys - marked_keys)
    sample_size = min(len(keys), limit or len(keys))
    held_out_count = max(FEWEST_GROUPS, round(HELD_OUT_SHARE * sample_size))
    # A file that is all marked is a benchmark's, and has to be split like any other.
    if marked_keys and unmarked_keys:
        # Marked prompts also fill whatever room the unmarked ones leave in the sample.
        held_out_count = max(held_out_count, sample_size - len(unmarked_keys))
        held_out_keys = set(sorted(marked_keys)[:held_out_count])
        sampled_keys = [*held_out_keys, *unmarked_keys][:sample_size]
    else:
        sampled_keys = sorted(keys)[:sample_size]
        held_out_keys = set(sampled_keys[:held_out_count])
    return sampled_keys, held_out_keys


def _identifying_prompts(groups: Sequence[Group]) -> list[str]:
    """Returns, for each group, the text by which its prompt is told from the others.

    That is the user's first message, whatever its case and spacing, the system message or later turns. Where nearly
    all prompts begin alike, the task must be in the rest, so the whole prompt counts.
    """
    first_messages = [_normalise(_first_user_message(group)) for group in groups]
    whole_prompts = [_normalise(question_of(group)) for group in groups]
    if len(set(first_messages)) >= FEWEST_PROMPTS:
        return first_messages
    return whole_prompts


def _first_user_message(group: Group) -> str:
    prompt = group.rollouts[0].prompt
    return next((turn.text for turn in prompt if turn.role == "user"), "")


def _normalise(text: str) -> str:
    """Returns the text with its case folded, and single spaces between its words."""
    return " ".join(text.casefold().split())


def check_enough_pairs(pair_count: int, prompt_count: int, cause: str) -> None:
    """Raises `InputError` if there are too few pairs or prompts. `cause` is a clause for the message, or empty."""
    if pair_count < FEWEST_PAIRS or prompt_count < FEWEST_PROMPTS:
        raise InputError(
            f"too few pairs to learn from: {pair_count:,} over {prompt_count:,} different prompts{cause}. "
            f"At least {FEWEST_PAIRS} pairs over {FEWEST_PROMPTS} prompts are needed, and a few hundred are advised"
        )

"""Which prompts are trained on and which are held out, as rows for TRL."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from rubricate.core import InputError, logger
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rows.prompt_file import Prompt, read_prompts
from rubricate.inputs.values import readable_json
from rubricate.scoring.settings import Settings, reading_from
from rubricate.training.config import Config

_MOST_HELD_OUT = 32
_READING_KEYS = ("checks", "thinking_marks", "images_from", "ignore_images")


class Prompts(NamedTuple):
    train: list[Prompt]
    held_out: list[Prompt]


def split_prompts(config: Config) -> Prompts:
    """Reads the prompts, and returns those to train on and those to hold out. No prompt is on both sides.

    The held-out ones are marked in the file, or are in a file of their own, or else are drawn from the rest.
    """
    prompts = _scorable_prompts(config.prompts, config)
    held_out = [prompt for prompt in prompts if prompt.split == "eval"]
    if held_out and config.held_out:
        raise InputError(f"{config.prompts}: its 'split' field marks held-out prompts, so leave 'held_out' out")
    if isinstance(config.held_out, Path):
        held_out = _scorable_prompts(config.held_out, config)
    is_drawn = not held_out
    if is_drawn:
        held_out = _draw_held_out(prompts, config)
    held_out_digests = set(map(digest, held_out))
    candidates = [prompt for prompt in prompts if prompt.split == "train"]
    train = [prompt for prompt in candidates if digest(prompt) not in held_out_digests]
    if not train:
        raise InputError(f"{config.prompts}: no prompt is left to train on once {len(held_out)} are held out")
    if not is_drawn and len(train) < len(candidates):
        logger.warning("%d prompts are also held out, so they are not trained on.", len(candidates) - len(train))
    return Prompts(train, held_out)


def _draw_held_out(prompts: list[Prompt], config: Config) -> list[Prompt]:
    """Returns as many distinct prompts as `held_out` asks for, or else a tenth of them, within a limit."""
    # By content, so that the choice does not depend on the order of the file.
    distinct = {digest(prompt): prompt for prompt in prompts}
    if isinstance(config.held_out, int):
        count = config.held_out
    else:
        tenth = max(len(distinct) // 10, 1)
        count = min(tenth, _MOST_HELD_OUT)
    return [distinct[key] for key in sorted(distinct)[:count]]


def _scorable_prompts(path: Path, config: Config) -> list[Prompt]:
    """Reads a file of prompts, and checks them against the judging settings unless a service will.

    A prompt for which no rubric was written is left out, unless a writer or the user's rubric can serve for it.
    """
    if config.service:
        return read_prompts(path, mappings_of(config.fields), lambda group: None, ReadOptions(defers_checks=True))
    judging = {key: value for key, value in config.judging.items() if key not in ("evolve", "max_failed_batches")}
    settings = Settings.of(rubric=config.rubric, **judging)
    prompts = read_prompts(path, mappings_of(config.fields), settings.check, settings.reading)
    written = [prompt for prompt in prompts if "rubric_error" not in prompt.fields]
    if settings.writing or len(written) == len(prompts):
        return prompts
    if not (config.rubric or written):
        raise InputError(f"{path}: no rubric was written for any of its prompts")
    fate = "have your rubric alone" if config.rubric else "are left out"
    logger.warning("%s: no rubric was written for %d prompts, which %s.", path, len(prompts) - len(written), fate)
    return prompts if config.rubric else written


def training_prompts(config: Config) -> list[Prompt]:
    """Returns the prompts for co-training, which holds out only what the file marks."""
    reading = reading_from(**{key: config.judging[key] for key in _READING_KEYS if key in config.judging})
    prompts = read_prompts(config.prompts, mappings_of(config.fields), lambda group: None, reading)
    unseen = {digest(prompt) for prompt in prompts if prompt.split == "eval"}
    train = [prompt for prompt in prompts if digest(prompt) not in unseen]
    if not train:
        raise InputError(f"{config.prompts}: no prompt is left to train on once {len(unseen)} are held out")
    return train


def mappings_of(fields: dict[str, str]) -> list[str]:
    """Returns the file's `fields` as the "NAME=COLUMN" strings that the reader of prompts takes."""
    return [f"{name}={column}" for name, column in fields.items()]


def digest(prompt: Prompt) -> str:
    """Returns a hash of the prompt's roles and words, which ignores their spacing."""
    words_by_turn = [(turn.role, turn.text.split()) for turn in prompt.messages]
    return hashlib.sha256(repr(words_by_turn).encode()).hexdigest()


def ids_of(prompts: list[Prompt]) -> list[str]:
    """Returns the rows' own ids, where they tell the rows apart, or else their numbers."""
    ids = [prompt.id for prompt in prompts if prompt.id]
    if len(set(ids)) == len(prompts):
        return ids
    return [str(number) for number in range(len(prompts))]


def as_rows(prompts: list[Prompt], system: str | None, is_chat: bool, with_others: bool) -> list[dict[str, Any]]:
    """Returns the prompts as rows of a TRL data set, with the file's other columns too if `with_others`.

    A prompt is messages if `is_chat`, and else plain text. Rubrics travel as JSON, because a data set's column holds
    one type.

    `system` is the system message for the prompts that have none.
    """
    rows = []
    other_columns = {name for prompt in prompts for name in prompt.others} if with_others else set()
    for name, prompt in zip(ids_of(prompts), prompts, strict=True):
        messages = _messages(prompt)
        if system and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": system})
        if not is_chat and len(messages) > 1:
            raise InputError("the model has no chat template, so a prompt must be plain text with no 'system'")
        rubric = prompt.fields.get("rubric", "")
        rows.append(
            {
                **{column: prompt.others.get(column) for column in other_columns},
                "id": name,
                "prompt": messages if is_chat else messages[0]["content"],
                "rubric": rubric if isinstance(rubric, str) else readable_json(rubric),
                "reference": prompt.reference,
                "tools": prompt.fields.get("tools") or None,
                "task": prompt.fields.get("task") or (prompt.others.get("task") if with_others else None),
            }
        )
    return rows


def _messages(prompt: Prompt) -> list[dict[str, Any]]:
    """Returns the prompt as chat messages.

    The calls are kept as the row gave them, as a chat template may need their arguments as mappings.
    """
    messages = [turn.to_dict() for turn in prompt.messages]
    originals = prompt.fields["prompt"]
    if isinstance(originals, list) and len(originals) == len(messages):
        for message, original in zip(messages, originals, strict=True):
            for key in ("name", "tool_call_id", "tool_calls"):
                if original.get(key):
                    message[key] = original[key]
    return messages

"""Tells verl's validation samples from its training ones, which verl does not do for a reward manager."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rubricate.errors import InputError, SettingsError
from rubricate.files.messages import parse_messages
from rubricate.files.records import read_records
from rubricate.files.rows import parse_split
from rubricate.files.values import is_blank


class Validation:
    def __init__(self, config: Any) -> None:
        self._prompt_key = config.data.prompt_key
        validates = config.trainer.val_before_train or config.trainer.test_freq > 0
        self._files = _listed(config.data.val_files) if validates else []
        self._training_files = _listed(config.data.train_files)
        self._prompts: set[int] | None = None

    def split_of(self, row: Mapping[str, Any]) -> str:
        """The row's own word for it, or else whether its prompt is in the validation files."""
        if not is_blank(stated := (row.get("extra_info") or {}).get("split")):
            return parse_split(stated)
        if self._prompts is None:
            self._prompts = {prompt for file in self._files for prompt in self._prompts_in(file)}
        return "eval" if _key(row["raw_prompt"]) in self._prompts else "train"

    def _prompts_in(self, file: str) -> list[int]:
        if file in self._training_files:
            raise SettingsError(
                f"{file} is both a training and a validation file, so the two kinds of sample cannot be told apart. "
                "Validate on other prompts, or set trainer.val_before_train=False and trainer.test_freq=-1"
            )
        try:
            return [_key(record.row[self._prompt_key]) for record in read_records(Path(file).expanduser(), [])]
        except InputError as error:
            raise SettingsError(f"{error}. Give each row an extra_info.split, and this file is not needed") from None


def _listed(files: Any) -> list[str]:
    return [files] if isinstance(files, str) else list(files or ())


def _key(prompt: Any) -> int:
    return hash(parse_messages(prompt, "user"))

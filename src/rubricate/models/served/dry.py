"""A served model in a dry run. It counts what would be sent, and sends nothing."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from rubricate.core import JudgmentError, SettingsError
from rubricate.models.protocol import Answer, Form, MultipleChoice, Result, TooLongError
from rubricate.models.served.model import ServedModel
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Budget, DryRun

# About what one token holds in today's large vocabularies: most words, three digits or a few marks.
_TOKEN = re.compile(
    r"[^\w\n]?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,4}|\d{1,3}| ?[\x80-\u07ff]{1,3}| ?[!-/:-@\[-`{-~]{1,3}\n*|\s+(?!\S)|\s+|.",
    re.ASCII,
)
_CHAT_TOKENS = 10
# Four letters of Chinese or Japanese are about three tokens.
_UNSPACED = re.compile("[\u3040-\u9fff]")


class DryModel(ServedModel):
    def __init__(self, settings: ModelSettings, budget: Budget, dry_run: DryRun) -> None:
        super().__init__(settings, budget)
        self._usage, self._dry_run = budget.usage, dry_run
        exact = _tokenizer_of(settings.judge)
        self._count = exact or likely_tokens
        if not exact:
            dry_run.remarks[f"The tokenizer of {settings.judge} is not at hand, so its tokens are estimated."] = None
        if self._chat.dialect.thinks:
            dry_run.remarks["The judge's thinking is not counted. Try --limit to see how much it writes."] = None

    async def answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Result]:
        return [self._charge(material + each.ask, 1) or Answer(0.5) for each in questions]

    async def fill(self, form: Form) -> Any:
        if too_long := self._charge(form.system + form.prompt, form.room):
            raise too_long
        self._usage.judged += 1
        self._dry_run.has_forms = True
        raise JudgmentError("nothing is written in a dry run")

    def _charge(self, prompt: str, room: int) -> TooLongError | None:
        tokens = self._count(prompt)
        if self.context and tokens + self._chat.context.least_room(room) > self.context:
            return TooLongError(self.context)
        self._usage.tokens += tokens + room
        self._dry_run.written += room
        return None


def likely_tokens(prompt: str) -> int:
    return len(_TOKEN.findall(prompt)) - len(_UNSPACED.findall(prompt)) // 4 + _CHAT_TOKENS


def _tokenizer_of(name: str) -> Callable[[str], int] | None:
    """vLLM and SGLang serve a model under its hub name or its folder."""
    if "/" in name and find_spec("torch") and find_spec("transformers"):
        from rubricate.models.local.checkpoint import Checkpoint
        from rubricate.models.local.encoding import Encoding

        with suppress(SettingsError):
            encoding = Encoding((checkpoint := Checkpoint(name, "cpu", "auto")).tokenizer, checkpoint.config)
            return lambda prompt: len(encoding.prompt(prompt))
    return None

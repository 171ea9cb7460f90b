"""A served model in a dry run. It counts what would be sent, and sends nothing."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from rubricate.core import SettingsError
from rubricate.core.images import has_marks
from rubricate.models.protocol import Answer, Form, MultipleChoice, Result, TooLongError
from rubricate.models.served.answers import lists
from rubricate.models.served.model import ServedModel
from rubricate.models.settings import ModelSettings
from rubricate.models.usage import Bill, Budget, DryRun

# About what one token holds in today's large vocabularies: most words, three digits or a few marks.
_TOKEN = re.compile(
    r"[^\w\n]?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,4}|\d{1,3}| ?[\x80-\u07ff]{1,3}| ?[!-/:-@\[-`{-~]{1,3}\n*|\s+(?!\S)|\s+|.",
    re.ASCII,
)
_CHAT_TOKENS = 10
# With its reason. A capable model took 27 for one by itself, and 23 for one in a list.
_TOKENS_OF_A_WRITTEN_VERDICT = 25
# Four letters of Chinese or Japanese are about three tokens.
_UNSPACED = re.compile("[\u3040-\u9fff]")


class DryModel(ServedModel):
    """A `ServedModel` that charges for each request in place of sending it. Its answers mean nothing."""

    def __init__(self, settings: ModelSettings, budget: Budget, dry_run: DryRun) -> None:
        super().__init__(settings, budget)
        self._usage = budget.usage
        self._dry_run = dry_run
        count_exactly = _token_counter_for(settings.name)
        self._count = lru_cache(256)(count_exactly or likely_tokens)
        if not count_exactly:
            dry_run.remarks[f"The tokenizer of {settings.name} is not at hand, so its tokens are estimated."] = None
        if self._chat.dialect.thinks:
            dry_run.remarks["The judge's thinking is not counted. Try --limit to see how much it writes."] = None

    async def answers(self, material: str, questions: Sequence[MultipleChoice]) -> list[Result]:
        """Charges for verdicts of one token each, and notes what writing them out would add.

        `material` is the start of the prompt that the questions share. Each answer is a meaningless 0.5, or an error if
        the question does not fit.
        """
        results: list[Result] = []
        for question in questions:
            too_long = self._charge(material + question.ask, room=1)
            results.append(too_long or Answer(0.5))
        fitting = [question for question, result in zip(questions, results, strict=True) if isinstance(result, Answer)]
        tokens_read = sum(self._count(material + question.ask) for question in fitting)
        as_counted = Bill(requests=len(fitting), read=tokens_read, written=len(fitting))
        added = self._in_writing_bill(material, fitting).minus(as_counted)
        dry_run = self._dry_run
        if self._chat.dialect.takes_logprobs:
            dry_run.possible_writing = dry_run.possible_writing.plus(added)
        else:
            dry_run.known_writing = dry_run.known_writing.plus(added)
        return results

    def _in_writing_bill(self, material: str, questions: Sequence[MultipleChoice]) -> Bill:
        """Returns what the verdicts would cost if they were written out, in lists where they can be.

        A list asks several questions in one request, and so sends their shared text, `material`, only once.
        """
        bill = Bill()
        while questions:
            count = lists.first_length(questions, self._verdicts_per_call)
            asked = questions[:count]
            questions = questions[count:]
            prompt = lists.form_for(material, asked).prompt if count > 1 else material + asked[0].ask_in_writing
            bill = bill.plus(Bill(requests=1, read=self._count(prompt), written=count * _TOKENS_OF_A_WRITTEN_VERDICT))
        return bill

    async def fill(self, form: Form) -> Any:
        """Charges for a request to rank rollouts in JSON, and answers it with a score of 0.5 for each."""
        too_long = self._charge(form.system + form.prompt, form.room)
        if too_long:
            raise too_long
        self._dry_run.has_forms = True
        # The only form that scoring has is a ranking. What is asked next depends on its having been answered.
        ids = form.schema["properties"]["scores"]["items"]["properties"]["id"]["enum"]
        return form.read([{"id": number, "score": 0.5} for number in ids])

    def _charge(self, prompt: str, room: int) -> TooLongError | None:
        """Charges for the prompt and `room` written tokens. If they do not fit, it returns the error instead."""
        if has_marks(prompt):
            self._dry_run.remarks["Images are not counted. Try --limit to see what they cost."] = None
        tokens = self._count(prompt)
        if self.context and tokens + self._chat.context.least_room(room) > self.context:
            return TooLongError(self.context)
        self._usage.tokens += tokens + room
        self._dry_run.written += room
        return None


def likely_tokens(prompt: str) -> int:
    """Returns an estimate of a chat prompt's tokens, for a model whose tokenizer is not at hand."""
    return len(_TOKEN.findall(prompt)) - len(_UNSPACED.findall(prompt)) // 4 + _CHAT_TOKENS


def _token_counter_for(name: str) -> Callable[[str], int] | None:
    """Returns a function that counts a prompt's tokens exactly, or None if the model's tokenizer does not load.

    vLLM and SGLang serve a model under its hub name or its folder.
    """
    if "/" in name and find_spec("torch") and find_spec("transformers"):
        from rubricate.models.local.checkpoint import Checkpoint
        from rubricate.models.local.token_ids import Encoding

        with suppress(SettingsError):
            checkpoint = Checkpoint(name, device="cpu", dtype="auto")
            encoding = Encoding(checkpoint.tokenizer, checkpoint.config)
            return lambda prompt: len(encoding.prompt(prompt))
    return None

"""SGLang: the probabilities of chosen tokens after each of many texts. Its tokenizer's routes show the template."""

import math
from typing import Any, Self

from rubricate.models.protocol import YES_NO, Labels
from rubricate.models.served.answers.logprobs import answer_among
from rubricate.models.served.chat import Chat
from rubricate.models.served.routes.protocol import PLACEHOLDER, TRIAL, Route, Tops, decoded
from rubricate.models.served.transport.dialect import Asked

_MOST_DRIFT = 0.05
_MOST_UNSEEN = 0.02


class SglangRoute(Route):
    name = "SGLang"

    def __init__(self, chat: Chat, before: str, after: str) -> None:
        self._chat, self._before, self._after = chat, before, after
        self._model = {"model": chat.dialect.request(Asked(""), 1)["model"]}
        self._ids: dict[str, list[int]] = {}

    @classmethod
    async def opened(cls, chat: Chat) -> Self:
        look, asked = chat.connection.look, chat.dialect.request(Asked(PLACEHOLDER), 1)
        if not (await look("/../get_model_info") or await look("/../model_info"))["is_generation"]:
            raise LookupError
        model, ids = {"model": asked["model"]}, (await look("/tokenize", asked))["tokens"]
        # The route tokenizes text with the tokenizer's own first token, which the template may have written too.
        for start in (0, 1):
            text = (await look("/detokenize", model | {"tokens": ids[start:], "skip_special_tokens": False}))["text"]
            if (await look("/tokenize", model | {"prompt": text}))["tokens"] == ids:
                route = cls(chat, *text.split(PLACEHOLDER))
                await route._compare()
                return route
        raise LookupError

    async def tops(self, prompts: list[str], labels: set[Labels], lane: int) -> Tops:
        words = await self._words(labels)
        return self._read(
            await self._chat.connection.post(self._body(prompts, words), "/score", len(prompts), decoded), words
        )

    async def _compare(self) -> None:
        """With multi-item scoring on, the server puts tokens of its own into the prompt, and verdicts would differ."""
        look, words = self._chat.connection.look, await self._words({YES_NO})
        [top] = self._read(await look("/score", self._body([TRIAL], words)), words, 1).tops
        alone = await look("/chat/completions", self._chat.dialect.request(Asked(TRIAL), 1))
        expected = alone["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        ours, theirs = (answer_among(each, YES_NO) for each in (top, expected))
        if not (ours and theirs and abs(ours.value - theirs.value) < _MOST_DRIFT):
            raise LookupError

    async def _words(self, labels: set[Labels]) -> dict[int, str]:
        """Returns every single token that spells a label, with that label."""
        wanted = sorted({label for each in labels for label, _ in each})
        for label in (label for label in wanted if label not in self._ids):
            cases = sorted({label, label.lower(), label.upper()} if len(label) > 1 else {label})
            asked = {"prompt": [space + case for case in cases for space in ("", " ")], "add_special_tokens": False}
            spellings = (await self._chat.connection.look("/tokenize", self._model | asked))["tokens"]
            self._ids[label] = [ids[0] for ids in spellings if len(ids) == 1]
        return {token: label for label in wanted for token in self._ids[label]}

    def _body(self, prompts: list[str], words: dict[int, str]) -> dict[str, Any]:
        items = [each + self._after for each in prompts]
        return self._model | {
            "query": self._before,
            "items": items,
            "label_token_ids": [*words],
            "apply_softmax": False,
        }

    @staticmethod
    def _read(answer: Any, words: dict[int, str], most_unseen: float = _MOST_UNSEEN) -> Tops:
        """What the labels leave may be other spellings of them, so where that is much the question is asked alone."""
        tops = []
        for row in answer["scores"]:
            listed = zip(words.values(), row, strict=True)
            top = [{"token": word, "logprob": math.log(max(p, 1e-30))} for word, p in listed]
            tops.append(top if sum(row) >= 1 - most_unseen else None)
        return Tops(tops, (answer.get("usage") or {}).get("prompt_tokens"))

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
    """SGLang's /score route. `before` and `after` are the chat template's text around a prompt."""

    name = "SGLang"

    def __init__(self, chat: Chat, before: str, after: str) -> None:
        self._chat = chat
        self._before = before
        self._after = after
        self._model = {"model": chat.dialect.request(Asked(""), 1)["model"]}
        self._ids: dict[str, list[int]] = {}

    @classmethod
    async def opened(cls, chat: Chat) -> Self:
        """Returns the route, with the chat template that tokenizing and detokenizing a placeholder shows."""
        look = chat.connection.look
        request = chat.dialect.request(Asked(PLACEHOLDER), 1)
        model_info = await look("/../get_model_info") or await look("/../model_info")
        if not model_info["is_generation"]:
            raise LookupError
        model = {"model": request["model"]}
        tokenized = await look("/tokenize", request)
        ids = tokenized["tokens"]
        # The route tokenizes text with the tokenizer's own first token, which the template may have written too.
        for start in (0, 1):
            detokenized = await look("/detokenize", model | {"tokens": ids[start:], "skip_special_tokens": False})
            text = detokenized["text"]
            retokenized = await look("/tokenize", model | {"prompt": text})
            if retokenized["tokens"] == ids:
                route = cls(chat, *text.split(PLACEHOLDER))
                await route._check_against_chat()
                return route
        raise LookupError

    async def tops(self, prompts: list[str], labels: set[Labels], lane: int) -> Tops:
        label_by_token = await self._label_tokens(labels)
        answer = await self._chat.connection.post(self._body(prompts, label_by_token), "/score", len(prompts), decoded)
        return self._read_scores(answer, label_by_token)

    async def _check_against_chat(self) -> None:
        """Raises `LookupError` unless /score and a chat completion give nearly the same verdict on a test question.

        With multi-item scoring on, the server puts tokens of its own into the prompt, and verdicts would differ.
        """
        look = self._chat.connection.look
        label_by_token = await self._label_tokens({YES_NO})
        scores = await look("/score", self._body([TRIAL], label_by_token))
        [route_top] = self._read_scores(scores, label_by_token, most_unseen=1).tops
        completion = await look("/chat/completions", self._chat.dialect.request(Asked(TRIAL), 1))
        chat_top = completion["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        by_route = answer_among(route_top, YES_NO)
        by_chat = answer_among(chat_top, YES_NO)
        if not (by_route and by_chat and abs(by_route.value - by_chat.value) < _MOST_DRIFT):
            raise LookupError

    async def _label_tokens(self, labels: set[Labels]) -> dict[int, str]:
        """Returns every single token that spells a label, with that label.

        A label is a possible answer, such as "Yes". `labels` holds each question's set of them, with their values.
        """
        wanted = sorted({label for label_set in labels for label, _ in label_set})
        for label in wanted:
            if label in self._ids:
                continue
            cases = sorted({label, label.lower(), label.upper()} if len(label) > 1 else {label})
            spellings = [space + case for case in cases for space in ("", " ")]
            request = self._model | {"prompt": spellings, "add_special_tokens": False}
            tokenized = await self._chat.connection.look("/tokenize", request)
            self._ids[label] = [ids[0] for ids in tokenized["tokens"] if len(ids) == 1]
        return {token: label for label in wanted for token in self._ids[label]}

    def _body(self, prompts: list[str], label_by_token: dict[int, str]) -> dict[str, Any]:
        """Returns the request for the probabilities of the labels' tokens after each prompt.

        `label_by_token` maps a token's id to the possible answer that it spells, such as "Yes".
        """
        items = [prompt + self._after for prompt in prompts]
        return self._model | {
            "query": self._before,
            "items": items,
            "label_token_ids": [*label_by_token],
            "apply_softmax": False,
        }

    @staticmethod
    def _read_scores(answer: Any, label_by_token: dict[int, str], most_unseen: float = _MOST_UNSEEN) -> Tops:
        """Returns each row of scores as `top_logprobs`, or None where the labels leave over `most_unseen`.

        What the labels leave may be other spellings of them, so where that is much the question is asked alone. The
        labels are the possible answers, by the ids of their tokens. A row has one prompt's probability for each of
        those tokens, and `most_unseen` is the most that all other tokens may have.
        """
        tops = []
        for row in answer["scores"]:
            listed = zip(label_by_token.values(), row, strict=True)
            top = [{"token": label, "logprob": math.log(max(probability, 1e-30))} for label, probability in listed]
            tops.append(top if sum(row) >= 1 - most_unseen else None)
        return Tops(tops, (answer.get("usage") or {}).get("prompt_tokens"))

"""Greedy writing that llguidance holds to a JSON schema."""

import json
from collections.abc import Iterator
from typing import Any

import torch

from rubricate.errors import JudgmentError, require_extra
from rubricate.models.local.checkpoint import Checkpoint
from rubricate.models.protocol import UnreadableError

# A small model that may choose its white space can write it for ever.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Writer:
    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        require_extra("local", "Writing in process", "llguidance")
        import llguidance.hf

        self._model = model
        width = model.get_output_embeddings().weight.shape[0]
        self._vocabulary = llguidance.hf.from_tokenizer(checkpoint.tokenizer, max(width, len(checkpoint.tokenizer)))

    def tokens(self, prompt: list[int], schema: dict[str, Any], most: int) -> Iterator[int]:
        from llguidance import LLMatcher

        matcher = LLMatcher(self._vocabulary, LLMatcher.grammar_from_json_schema(schema, _LAYOUT), log_level=0)
        unread, cache = prompt, None
        for _ in range(most):
            if matcher.is_error():
                raise JudgmentError(f"the schema cannot be followed: {matcher.get_error()}")
            if matcher.is_stopped():
                return
            with torch.inference_mode():
                ids = torch.tensor([unread], device=self._model.device)
                output = self._model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
                logits, cache = output.logits[0, -1].float().cpu(), output.past_key_values
                allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
                unread = [int(logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf).argmax())]
            matcher.consume_token(unread[0])
            yield unread[0]

    def decoded(self, tokens: list[int]) -> Any:
        try:
            return json.loads(self._vocabulary.decode_str(tokens))
        except ValueError:
            raise UnreadableError("the reply was cut short") from None

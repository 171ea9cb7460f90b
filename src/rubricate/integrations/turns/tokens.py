"""A policy's tokens as turns, read with its own tokenizer and chat template."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from rubricate.core import cached_property
from rubricate.core.marks import GAP, NO_MARKS, Marks, checked_names, marks_in, marks_named
from rubricate.core.thinking import Policy, policy_of

# Besides the tokenizer's end token and the one that follows an answer, generation stops at these for a tool.
_STOPS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|call|>", "<|observation|>", "<|tool_response>")
_PROBE = "rubricate-probe"
_MOST_FAMILIES = 4


class Span(NamedTuple):
    """A run of tokens that the policy wrote, or that it was given."""

    is_policys: bool
    ids: list[int]


class PolicyTokenizer:
    """Decodes a policy's tokens, and finds its turns and thinking marks, by its tokenizer and chat template.

    `options` are the keyword arguments with which the trainer applies the chat template.
    """

    def __init__(self, tokenizer: Any, options: Mapping[str, Any] | None = None) -> None:
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self._options = {name: value for name, value in (options or {}).items() if value is not None}

        added = getattr(self._tokenizer, "added_tokens_decoder", {})
        self._added = {token_id: str(token) for token_id, token in added.items()}
        self._special = {token_id for token_id, token in added.items() if getattr(token, "special", False)}
        self._special |= set(getattr(self._tokenizer, "all_special_ids", ()))

        self.template = str(self._options.get("chat_template") or getattr(self._tokenizer, "chat_template", None) or "")
        self.response_template = getattr(self._tokenizer, "response_template", None)
        shown_marks = marks_in(" ".join([self.template, *self._added.values()]))
        distinct_marks = list(dict.fromkeys([*self._declared_marks(), *shown_marks]))
        self.marks = distinct_marks[:_MOST_FAMILIES]

        # Decoding drops the special tokens, but for those that are part of a thinking mark.
        mark_text = " ".join(part for marks in self.marks for part in (marks.opening, marks.closing, *marks.frames))
        self._dropped = {token_id for token_id in self._special if self._added.get(token_id, "\0") not in mark_text}

    def text(self, ids: Iterable[int]) -> str:
        """Returns the text without special tokens, but for those that tell thinking from answer."""
        if self._dropped == self._special:
            return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))
        return self.whole_text([token_id for token_id in ids if token_id not in self._dropped])

    def whole_text(self, ids: Iterable[int]) -> str:
        """Returns the text with all its special tokens."""
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    def ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def rendered(self, prompt: Any) -> str:
        """Returns a prompt as the policy is given it. If the template refuses it, a plain message stands in."""
        if isinstance(prompt, str):
            return prompt
        return self._apply_template(prompt) or self._apply_template([{"role": "user", "content": _PROBE}])

    def marks_after(self, prompt: str) -> tuple[list[str] | None, str]:
        """Returns the names of the policy's thinking marks, and the opening mark if this rendered prompt ends in one.

        With no chat template, nothing is known of a policy but what the prompt shows. Nor is it if only its tokenizer
        has marks, since models that never think share one with models that do. The names are then None, and its
        rollouts settle them.
        """
        in_template = tuple(marks.name for marks in self.marks if self._is_in_template(marks))
        is_known = bool(self.template) and (bool(in_template) or not self.marks)
        policy = policy_of(in_template if is_known else None, prompt)
        opening = policy.opened.opening if policy.opened else ""
        if policy.marks is None:
            return None, opening
        names = list(dict.fromkeys(marks.name for marks in policy.marks))
        return names or [NO_MARKS], opening

    def policy_after(self, prompt: str) -> Policy:
        """Returns the marks that `marks_after` names, for turns that begin with their own opening mark."""
        names, _ = self.marks_after(prompt)
        return policy_of(checked_names(names) if names else None, "")

    @cached_property
    def rendered_result(self) -> str:
        """A conversation that ends in a tool's result, as the policy is given it."""
        call = {"id": "probe0001", "type": "function", "function": {"name": "probe", "arguments": {}}}
        result = {"role": "tool", "name": "probe", "tool_call_id": "probe0001", "content": _PROBE}
        asked = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
        text = self._apply_template([*asked, result])
        return text if _PROBE in text else self._apply_template([{"role": "user", "content": _PROBE}])

    def spans(self, ids: Sequence[int], mask: Sequence[int] | None = None) -> list[Span]:
        """Splits a response by `mask`, which is 1 for the policy's tokens, or else where its turns end and begin."""
        if mask is None:
            mask = self._infer_mask(list(ids))
        flagged_ids = zip(map(bool, mask), ids, strict=False)
        spans = []
        for is_policys, run in groupby(flagged_ids, lambda pair: pair[0]):
            spans.append(Span(is_policys, [token_id for _, token_id in run]))
        return spans

    def without_header(self, ids: list[int]) -> list[int]:
        """Returns tokens that the policy was given, less the template's closing ones that begin the policy's turn."""
        _, header = self._result_delimiters
        if header and ids[-len(header) :] == header:
            return ids[: -len(header)]
        return ids

    def _infer_mask(self, ids: list[int]) -> list[int]:
        """Returns 1 for each token that the policy wrote, and 0 for each that it was given.

        Sampling ends at a stop token, so what follows one is not the policy's until the template hands back.
        """
        opener, header = self._result_delimiters
        mask: list[int] = []
        while len(mask) < len(ids):
            turn_start = len(mask)
            after_stops = (index + 1 for index in range(turn_start, len(ids)) if ids[index] in self._stops)
            turn_end = next(after_stops, len(ids))
            header_start = next(_occurrences(header, ids, turn_end - 1, len(ids)), None)
            if header_start is None:
                next_turn_start = len(ids)
            else:
                # A policy may have been stopped by a token that is not known here, or by none.
                last_opener = max(_occurrences(opener, ids, turn_start + 1, header_start), default=turn_end)
                turn_end = min(turn_end, last_opener)
                next_turn_start = max(header_start + len(header), turn_end)
            mask += [1] * (turn_end - turn_start)
            mask += [0] * (next_turn_start - turn_end)
        return mask

    @cached_property
    def _stops(self) -> set[int]:
        """The ids of the tokens at which generation stops.

        A token that does not stop generation must not be among them, or what follows it would pass for a tool's.
        """
        stops = {token_id for token_id, token in self._added.items() if token in _STOPS}
        stops.add(self._tokenizer.eos_token_id)
        question = {"role": "user", "content": "?"}
        answered = self._apply_template([question, {"role": "assistant", "content": _PROBE}, question])
        _, _, after_answer = answered.partition(_PROBE)
        first_after_answer = self.ids(after_answer.lstrip())[:1]
        # Some families end their thinking with the same token.
        return stops | {token_id for token_id in first_after_answer if token_id in self._dropped}

    @cached_property
    def _result_delimiters(self) -> tuple[list[int], list[int]]:
        """The tokens with which the template opens a tool's turn, and those with which it hands back to the policy."""
        text_before, _, text_after = self.rendered_result.rpartition(_PROBE)
        return self._opener_in(self.ids(text_before)), self._header_in(self.ids(text_after))

    def _opener_in(self, before_result: list[int]) -> list[int]:
        """Returns the last special token before a tool's result, with the token that follows it."""
        special_indices = [index for index, token_id in enumerate(before_result) if token_id in self._special]
        if not special_indices:
            return []
        start = special_indices[-1]
        return before_result[start : start + 2]

    def _header_in(self, after_result: list[int]) -> list[int]:
        """Returns the tokens that hand the turn back to the policy after a tool's result.

        `after_result` holds all the tokens that the chat template puts after it. Those returned begin at the last stop
        token, or else at the last added token that is no thinking mark.
        """
        mark_text = " ".join(marks.opening + marks.closing for marks in self.marks)
        added_indices = [
            index
            for index, token_id in enumerate(after_result)
            if token_id in self._added and self._added[token_id] not in mark_text
        ]
        stop_indices = [index for index in added_indices if after_result[index] in self._stops]
        starts = stop_indices or added_indices or [0]
        return after_result[starts[-1] :]

    def _is_in_template(self, marks: Marks) -> bool:
        return marks in marks_in(self.template) or marks.closing in self.template

    def _apply_template(self, messages: Any) -> str:
        """Returns the messages as the chat template renders them for generation, or "" if it refuses them."""
        # A template raises whatever it likes for a conversation that it does not support.
        with suppress(Exception):
            options = self._options | {"tokenize": False, "add_generation_prompt": True}
            return str(self._tokenizer.apply_chat_template(list(messages), **options))
        return ""

    def _declared_marks(self) -> list[Marks]:
        """Returns the thinking marks that the tokenizer's `response_template` spells out, which may be in no table."""
        template = self.response_template
        fields = template.get("fields", {}) if isinstance(template, Mapping) else {}
        declared = []
        for key, field in fields.items():
            if not key.startswith(("think", "reason")):
                continue
            pair = (field.get("open"), field.get("close"))
            if all(isinstance(mark, str) and mark.strip() for mark in pair):
                declared.append(marks_named(GAP.join(pair)))
        return declared


def _occurrences(wanted: list[int], ids: list[int], start: int, end: int) -> Iterator[int]:
    """Yields each index, from `start` and below `end`, at which the run of tokens `wanted` begins in `ids`."""
    if not wanted:
        return
    for index in range(start, end):
        if ids[index] == wanted[0] and ids[index : index + len(wanted)] == wanted:
            yield index

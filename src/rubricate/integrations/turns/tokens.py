"""A policy's tokens as turns, read with its own tokenizer and chat template."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from rubricate.core import cached_property
from rubricate.core.marks import GAP, NO_MARKS, Marks, checked_names, marks_in, named
from rubricate.core.thinking import Policy, policy_of

# Besides the tokenizer's end token and the one that follows an answer, generation stops at these for a tool.
_STOPS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|call|>", "<|observation|>", "<|tool_response>")
_PROBE = "rubricate-probe"
_MOST_FAMILIES = 4


class Span(NamedTuple):
    """A run of tokens that the policy wrote, or that it was given."""

    is_policys: bool
    ids: list[int]


class Tokens:
    """`options` are the keyword arguments with which the trainer applies the chat template."""

    def __init__(self, tokenizer: Any, options: Mapping[str, Any] | None = None) -> None:
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self._options = {name: value for name, value in (options or {}).items() if value is not None}
        added = getattr(self._tokenizer, "added_tokens_decoder", {})
        self._added = {number: str(token) for number, token in added.items()}
        self._special = {number for number, token in added.items() if getattr(token, "special", False)}
        self._special |= set(getattr(self._tokenizer, "all_special_ids", ()))
        self.template = str(self._options.get("chat_template") or getattr(self._tokenizer, "chat_template", None) or "")
        self.response_template = getattr(self._tokenizer, "response_template", None)
        shown = marks_in(" ".join([self.template, *self._added.values()]))
        self.marks = list(dict.fromkeys([*self._declared_marks(), *shown]))[:_MOST_FAMILIES]
        needed = " ".join(part for each in self.marks for part in (each.opening, each.closing, *each.frames))
        self._dropped = {number for number in self._special if self._added.get(number, "\0") not in needed}

    def text(self, ids: Iterable[int]) -> str:
        """Returns the text without special tokens, but for those that tell thinking from answer."""
        if self._dropped == self._special:
            return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))
        return str(
            self._tokenizer.decode([each for each in ids if each not in self._dropped], skip_special_tokens=False)
        )

    def whole_text(self, ids: Iterable[int]) -> str:
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))

    def ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def rendered(self, prompt: Any) -> str:
        """Returns a prompt as the policy is given it. If the template refuses it, a plain message stands in."""
        if isinstance(prompt, str):
            return prompt
        return self._applied(prompt) or self._applied([{"role": "user", "content": _PROBE}])

    def marks_after(self, prompt: str) -> tuple[list[str] | None, str]:
        """Returns the names of the policy's thinking marks, and the opening mark if this rendered prompt ends in one.

        With no chat template, nothing is known of a policy but what the prompt shows. Nor is it if only its tokenizer
        has marks, since models that never think share one with models that do. Its rollouts then settle them.
        """
        own = tuple(marks.name for marks in self.marks if self._is_in_template(marks))
        is_known = bool(self.template) and (bool(own) or not self.marks)
        policy = policy_of(own if is_known else None, prompt)
        names = None if policy.marks is None else [*dict.fromkeys(each.name for each in policy.marks)] or [NO_MARKS]
        return names, policy.opened.opening if policy.opened else ""

    def policy_after(self, prompt: str) -> Policy:
        """Returns the marks that `marks_after` names, for turns that begin with their own opening mark."""
        names = self.marks_after(prompt)[0]
        return policy_of(checked_names(names) if names else None, "")

    @cached_property
    def rendered_result(self) -> str:
        """A conversation that ends in a tool's result, as the policy is given it."""
        call = {"id": "probe0001", "type": "function", "function": {"name": "probe", "arguments": {}}}
        result = {"role": "tool", "name": "probe", "tool_call_id": "probe0001", "content": _PROBE}
        asked = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
        text = self._applied([*asked, result])
        return text if _PROBE in text else self._applied([{"role": "user", "content": _PROBE}])

    def spans(self, ids: Sequence[int], mask: Sequence[int] | None = None) -> list[Span]:
        """Splits a response by `mask`, which is 1 for the policy's tokens, or else where its turns end and begin."""
        flags = map(bool, self._mask(list(ids)) if mask is None else mask)
        runs = groupby(zip(flags, ids, strict=False), lambda pair: pair[0])
        return [Span(is_policys, [each for _, each in run]) for is_policys, run in runs]

    def without_header(self, ids: list[int]) -> list[int]:
        """Returns the tokens that the policy was given, less those that hand the turn back to it."""
        header = self._around_results[1]
        return ids[: -len(header)] if header and ids[-len(header) :] == header else ids

    def _mask(self, ids: list[int]) -> list[int]:
        """Sampling ends at a stop token, so what follows one is not the policy's until the template hands back."""
        mask, (opener, header) = list[int](), self._around_results
        while (at := len(mask)) < len(ids):
            end = next((each + 1 for each in range(at, len(ids)) if ids[each] in self._stops), len(ids))
            handed_back = next(_places(header, ids, end - 1, len(ids)), None)
            if handed_back is not None:
                # A policy may have been stopped by a token that is not known here, or by none.
                end = min(end, max(_places(opener, ids, at + 1, handed_back), default=end))
            resumed = len(ids) if handed_back is None else max(handed_back + len(header), end)
            mask += [1] * (end - at) + [0] * (resumed - end)
        return mask

    @cached_property
    def _stops(self) -> set[int]:
        """A token that does not stop generation must not be among them, or what follows it would pass for a tool's."""
        stops = {number for number, token in self._added.items() if token in _STOPS} | {self._tokenizer.eos_token_id}
        question = {"role": "user", "content": "?"}
        answered = self._applied([question, {"role": "assistant", "content": _PROBE}, question])
        after_answer = self.ids(answered.partition(_PROBE)[2].lstrip())[:1]
        # Some families end their thinking with the same token.
        return stops | {number for number in after_answer if number in self._dropped}

    @cached_property
    def _around_results(self) -> tuple[list[int], list[int]]:
        """The tokens with which the template opens a tool's turn, and those with which it hands back to the policy."""
        before, after = map(self.ids, self.rendered_result.rpartition(_PROBE)[::2])
        marks = " ".join(each.opening + each.closing for each in self.marks)
        added = [at for at, each in enumerate(after) if each in self._added and self._added[each] not in marks]
        stops = [at for at in added if after[at] in self._stops]
        opener = [at for at, each in enumerate(before) if each in self._special]
        return before[opener[-1] :][:2] if opener else [], after[(stops or added or [0])[-1] :]

    def _is_in_template(self, marks: Marks) -> bool:
        return marks in marks_in(self.template) or marks.closing in self.template

    def _applied(self, messages: Any) -> str:
        # A template raises whatever it likes for a conversation that it does not support.
        with suppress(Exception):
            options = self._options | {"tokenize": False, "add_generation_prompt": True}
            return str(self._tokenizer.apply_chat_template(list(messages), **options))
        return ""

    def _declared_marks(self) -> list[Marks]:
        """A tokenizer's `response_template` may spell out marks that are in no table."""
        template = self.response_template
        fields = template.get("fields", {}) if isinstance(template, Mapping) else {}
        pairs = [
            (each.get("open"), each.get("close")) for key, each in fields.items() if key.startswith(("think", "reason"))
        ]
        return [named(GAP.join(pair)) for pair in pairs if all(isinstance(each, str) and each.strip() for each in pair)]


def _places(wanted: list[int], ids: list[int], start: int, end: int) -> Iterator[int]:
    return (at for at in range(start, end) if wanted and ids[at] == wanted[0] and ids[at : at + len(wanted)] == wanted)

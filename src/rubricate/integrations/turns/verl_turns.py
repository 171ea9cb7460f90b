"""A verl sample's tokens as turns, so that a tool's output is never taken for the policy's."""

import re
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

from rubricate.core import UnscoredError
from rubricate.core.thinking import Policy, parts_of
from rubricate.inputs.conversations.branches import Entry, conversation_of
from rubricate.inputs.conversations.templated import prompt_messages
from rubricate.integrations.turns.calls import CALL_BLOCK, hermes_calls, words_around
from rubricate.integrations.turns.tokens import Span, Tokens
from rubricate.integrations.turns.verl_tools import Toolbox, xml_calls_in
from rubricate.models.control_tokens import without_control_tokens

_PROMPT_END = 32
_ROLES = ("user", "tool", "ipython", "observation", "system")
_RESULT_OPENING, _RESULT_CLOSING = "<tool_response>", "</tool_response>"
_BETWEEN_RESULTS = re.compile(rf"\n?{_RESULT_CLOSING}\s*{_RESULT_OPENING}\n?")
# What is left of ChatML's headers in a text with no special tokens: those around a tool's turn, and any.
_TOOL_HEADERS = re.compile(rf"(?:\n|(?<=>))(user)\n(?={_RESULT_OPENING})|(?<={_RESULT_CLOSING})\n?(assistant)(?:\n|\Z)")
_ANY_HEADERS = re.compile(r"(?:\n|(?<=>))(?:(user)\n|(assistant)(?:\n|\Z))")
_NO_TURNS = "from a response's text alone, a tool's output cannot be told from the policy's; use RewardManager"


class ForgedTurnError(Exception):
    """A response shows more turns than verl counted. The policy wrote a header, or had a tool repeat one."""

    def __init__(self, counted: int, shown: int) -> None:
        super().__init__(
            f"a response with forged turns gets the lowest reward: verl counts {counted}, and it shows {shown}"
        )


class TurnReader:
    """`rollout` is that section of verl's config."""

    def __init__(self, tokenizer: Any, template_options: Any, rollout: Any) -> None:
        self._tokens = Tokens(tokenizer, template_options)
        self._longest_response = getattr(rollout, "response_length", None)
        self.toolbox = Toolbox(getattr(rollout, "multi_turn", None), tokenizer, self._tokens)

    def marks(self, output: Any) -> list[str] | None:
        """Returns the names of the policy's thinking marks."""
        return self._tokens.marks_after(self._prompt_end(output))[0]

    async def response(self, outputs: Sequence[Any], tools: Any) -> list[Any]:
        """Returns the turns of all the outputs of one trajectory, since verl trains each of them on its reward."""
        parser_tools = self.toolbox.for_parser(tools)
        prompts = self._prompts(outputs) if len(outputs) > 1 else [[]]
        branches = [
            prompt + await self._turns(output, parser_tools, output is outputs[-1])
            for prompt, output in zip(prompts, outputs, strict=True)
        ]
        conversation = conversation_of(branches)
        # The row has the first prompt as messages.
        return conversation["prompt"][len(prompts[0]) :] + conversation["response"]

    def _prompts(self, outputs: Sequence[Any]) -> list[list[Entry]]:
        """A later output's prompt holds what the policy was told in between, such as a summary or a tool's result."""
        prompts, earlier, written = [], "", ""
        for output in outputs:
            text = self._tokens.whole_text(_prompt_ids(output))
            messages = prompt_messages(text)[0]
            if len(messages) == 1:
                # Its template's turns are not known, so all that can be left out is a start that it repeats.
                messages = prompt_messages(text.removeprefix(commonprefix([earlier, text])))[0]
            told = [_as_told(message, text, written) for message in messages]
            prompts.append([Entry(message, False) for message in told if message["content"]])
            response = self._tokens.whole_text(_response_ids(output))
            earlier = text + response
            written += without_control_tokens(response)
        return prompts

    def _prompt_end(self, output: Any) -> str:
        if ids := _prompt_ids(output):
            return self._tokens.whole_text(ids[-_PROMPT_END:])
        return self._tokens.rendered(output.non_tensor_batch["raw_prompt"])

    async def _turns(self, output: Any, tools: list[Any], is_last_output: bool) -> list[Entry]:
        tokens, before, turns = self._tokens, self._prompt_end(output), list[Entry]()
        spans, policy = self._spans(output), tokens.policy_after(before)
        for span in spans:
            if not span.is_policys:
                before = tokens.whole_text(span.ids)
                follows_calls = bool(turns and turns[-1].message.get("tool_calls"))
                turns += [Entry(message, False) for message in self._given(span.ids, follows_calls)]
                continue
            opening = tokens.marks_after(before)[1]
            message = {"role": "assistant", "content": opening + tokens.text(span.ids)}
            if self.toolbox.is_used or len(spans) > 1:
                is_last = is_last_output and span is spans[-1]
                message |= await self._calls(opening + tokens.whole_text(span.ids), tools, policy, is_last)
            turns.append(Entry(message, True))
        return turns

    def _spans(self, output: Any) -> list[Span]:
        """verl passes `response_mask` only when it scores whole batches. Otherwise the template shows the turns."""
        row, ids = output.non_tensor_batch, _response_ids(output)
        if "response_mask" in output.batch.keys():  # noqa: SIM118 - it is no dict
            return self._tokens.spans(ids, _listed(output.batch["response_mask"]))
        if "response_mask" in row:
            return self._tokens.spans(ids, _listed(row["response_mask"]))
        # verl counts the prompt as a turn.
        count = int(row.get("__num_turns__") or 0) - 1
        if count <= 1:
            return [Span(True, ids)]
        spans = self._tokens.spans(ids)
        if len(spans) > count:
            raise ForgedTurnError(count, len(spans))
        # The count includes the turns for which no room was left.
        lacks_last = self._tokens.without_header(ids) != ids
        if len(spans) < count - lacks_last and len(ids) != self._longest_response:
            raise UnscoredError(f"verl counts {count} turns in a response, and its chat template shows {len(spans)}")
        return spans

    async def _calls(self, text: str, tools: list[Any], policy: Policy, is_last: bool) -> dict[str, Any]:
        """Returns the fields of a turn that makes calls. A block that the parser cannot read stays in its text."""
        calls = await self.toolbox.calls_in(_less_drafts(text, policy) if is_last else text, tools)
        if not calls:
            return {}
        blocks = {block for block in set(CALL_BLOCK.findall(text)) if await self.toolbox.calls_in(block, tools)}
        return {"content": words_around(blocks, text, CALL_BLOCK, policy, self._tokens), "tool_calls": calls}

    def _given(self, ids: list[int], follows_calls: bool) -> list[dict[str, Any]]:
        """Returns the turns of the tools or the user, less the template's words around them."""
        text = self._tokens.text(self._tokens.without_header(ids)).strip()
        role, _, rest = text.partition("\n")
        text = rest.strip() if role.strip() in _ROLES else text
        return _given_messages(text, follows_calls)


def turns_in_text(text: str, count: int, policy: Policy, tools: Any) -> list[dict[str, Any]]:
    """Returns the `count` turns of a response in Qwen's format that was decoded without special tokens."""

    def calls_in(turn: str) -> list[dict[str, Any]]:
        return hermes_calls(turn) or xml_calls_in(turn, tools)

    # A tool may well print a line that says "user", so the narrower pattern comes first.
    headers = _TOOL_HEADERS if len(_TOOL_HEADERS.findall(text)) >= count - 1 else _ANY_HEADERS
    changes = list(headers.finditer(text))
    if len(changes) < count - 1:
        raise UnscoredError(_NO_TURNS)
    speakers = [change[1] or change[2] for change in changes]
    if speakers != (["user", "assistant"] * count)[: count - 1]:
        raise ForgedTurnError(count, len(changes) + 1)
    starts = [0, *(change.end() for change in changes)]
    ends = [*(change.start() for change in changes), len(text)]
    turns: list[dict[str, Any]] = []
    for number, (start, end) in enumerate(zip(starts, ends, strict=True), 1):
        turn = text[start:end]
        if number % 2 == 0:
            turns += _given_messages(turn.strip(), follows_calls=False)
        elif turn.strip() or number < count:
            calls = calls_in(_less_drafts(turn, policy) if number == count else turn)
            blocks = set(filter(calls_in, CALL_BLOCK.findall(turn)))
            words = words_around(blocks, turn, CALL_BLOCK, policy) if calls else turn
            turns.append({"role": "assistant", "content": words, "tool_calls": calls})
    return turns


def _less_drafts(text: str, policy: Policy) -> str:
    """Nothing ran the calls of a last turn, so one that it only drafts in its thinking is none."""
    # A parser of channels needs their headers, and itself passes over the one for thinking.
    if any(marks.has_channels for marks in policy.marks or ()):
        return text
    return parts_of(text, policy).answer


def _as_told(message: dict[str, str], prompt: str, written: str) -> dict[str, str]:
    """Returns a turn of a rendered `prompt`, less what it copies of the text that the policy has `written`."""
    lines = message["content"].split("\n")
    if message["role"] == "assistant":
        # Some templates put a tool's result inside the turn that called it.
        return {"role": "tool", "content": "\n".join(line for line in lines if line.strip() not in written)}
    is_result = message["role"] == "user" and f"{_RESULT_OPENING}\n{lines[0]}" in prompt
    return message | {"role": "tool"} if is_result else message


def _given_messages(text: str, follows_calls: bool) -> list[dict[str, Any]]:
    if not (follows_calls or text.startswith(_RESULT_OPENING)):
        return [{"role": "user", "content": text}] if text else []
    # Only the outer tags are removed. An error that repeats the policy's "</tool_response>" must not end there.
    inside = text.removeprefix(_RESULT_OPENING).removesuffix(_RESULT_CLOSING).strip("\n")
    return [{"role": "tool", "content": result} for result in _BETWEEN_RESULTS.split(inside)]


def _prompt_ids(output: Any) -> list[int]:
    ids = _listed(output.batch["prompts"]) if "prompts" in output.batch.keys() else []  # noqa: SIM118
    return ids[: int(output.non_tensor_batch.get("prompt_len", len(ids)))]


def _response_ids(output: Any) -> list[int]:
    ids = _listed(output.batch["responses"])
    if "response_len" in output.non_tensor_batch:
        return ids[: int(output.non_tensor_batch["response_len"])]
    return ids[: sum(_listed(output.batch["attention_mask"])[-len(ids) :])]


def _listed(values: Any) -> list[int]:
    return list(values.tolist() if hasattr(values, "tolist") else values)

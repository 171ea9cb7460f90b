"""A verl sample's tokens as turns, so that a tool's output is never taken for the policy's."""

import re
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

from rubricate.core import UnscoredError
from rubricate.core.thinking import Policy, parts_of
from rubricate.inputs.conversations.branches import BranchMessage, conversation_of
from rubricate.inputs.conversations.templated import prompt_messages
from rubricate.integrations.turns.calls import CALL_BLOCK, hermes_calls, words_around
from rubricate.integrations.turns.tokens import PolicyTokenizer, Span
from rubricate.integrations.turns.verl_tools import Toolbox, xml_calls_in
from rubricate.models.control_tokens import without_control_tokens

_PROMPT_END_TOKENS = 32
_ROLES = ("user", "tool", "ipython", "observation", "system")
_RESULT_OPENING = "<tool_response>"
_RESULT_CLOSING = "</tool_response>"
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
    """Rebuilds the outputs of a verl trajectory as chat turns. `rollout` is that section of verl's config."""

    def __init__(self, tokenizer: Any, template_options: Any, rollout: Any) -> None:
        self._tokens = PolicyTokenizer(tokenizer, template_options)
        self._longest_response = getattr(rollout, "response_length", None)
        self.toolbox = Toolbox(getattr(rollout, "multi_turn", None), tokenizer, self._tokens)

    def marks(self, output: Any) -> list[str] | None:
        """Returns the names of the policy's thinking marks."""
        names, _ = self._tokens.marks_after(self._prompt_end(output))
        return names

    async def response(self, outputs: Sequence[Any], tools: Any) -> list[Any]:
        """Returns the turns of all the outputs of one trajectory, since verl trains each of them on its reward.

        An output is one of verl's rows, with a prompt and a response. `tools` holds the definitions of the policy's
        tools.
        """
        parser_tools = self.toolbox.for_parser(tools)
        prompts = self._prompt_entries(outputs) if len(outputs) > 1 else [[]]
        branches = []
        for prompt, output in zip(prompts, outputs, strict=True):
            entries = await self._entries(output, parser_tools, is_last_output=output is outputs[-1])
            branches.append(prompt + entries)
        conversation = conversation_of(branches)
        # The row has the first prompt as messages.
        return conversation["prompt"][len(prompts[0]) :] + conversation["response"]

    def _prompt_entries(self, outputs: Sequence[Any]) -> list[list[BranchMessage]]:
        """Returns the prompt of each output as turns that the policy was given.

        A later output's prompt holds what the policy was told in between, such as a summary or a tool's result.
        """
        prompts = []
        previous_output = ""
        written_by_policy = ""
        for output in outputs:
            text = self._tokens.whole_text(_prompt_ids(output))
            messages, _ = prompt_messages(text)
            if len(messages) == 1:
                # Its template's turns are not known, so all that can be left out is a start that it repeats.
                repeated = commonprefix([previous_output, text])
                messages, _ = prompt_messages(text.removeprefix(repeated))
            turns = [_as_environment_turn(message, text, written_by_policy) for message in messages]
            prompts.append([BranchMessage(turn, is_policys=False) for turn in turns if turn["content"]])
            response = self._tokens.whole_text(_response_ids(output))
            previous_output = text + response
            written_by_policy += without_control_tokens(response)
        return prompts

    def _prompt_end(self, output: Any) -> str:
        """Returns the end of the rendered prompt, or all of it if verl passed no tokens for it."""
        ids = _prompt_ids(output)
        if ids:
            return self._tokens.whole_text(ids[-_PROMPT_END_TOKENS:])
        return self._tokens.rendered(output.non_tensor_batch["raw_prompt"])

    async def _entries(self, output: Any, tools: list[Any], is_last_output: bool) -> list[BranchMessage]:
        """Returns the response of one of a trajectory's outputs as messages, each with whether the policy wrote it.

        `tools` holds the tools' schemas, as verl's parser of calls takes them.
        """
        tokens = self._tokens
        preceding_text = self._prompt_end(output)
        spans = self._spans(output)
        policy = tokens.policy_after(preceding_text)
        entries: list[BranchMessage] = []
        for span in spans:
            if not span.is_policys:
                preceding_text = tokens.whole_text(span.ids)
                follows_calls = bool(entries and entries[-1].message.get("tool_calls"))
                turns = self._environment_turns(span.ids, follows_calls=follows_calls)
                entries += [BranchMessage(turn, is_policys=False) for turn in turns]
                continue
            _, opening = tokens.marks_after(preceding_text)
            message = {"role": "assistant", "content": opening + tokens.text(span.ids)}
            if self.toolbox.is_used or len(spans) > 1:
                is_last = is_last_output and span is spans[-1]
                whole = opening + tokens.whole_text(span.ids)
                message |= await self._call_fields(whole, tools, policy, is_last=is_last)
            entries.append(BranchMessage(message, is_policys=True))
        return entries

    def _spans(self, output: Any) -> list[Span]:
        """Splits a response into the runs of tokens that the policy wrote, and those that it was given.

        verl passes `response_mask` only when it scores whole batches. Otherwise the template shows the turns, and an
        error is raised if their number is not verl's.
        """
        row = output.non_tensor_batch
        ids = _response_ids(output)
        if "response_mask" in output.batch.keys():  # noqa: SIM118 - it is no dict
            return self._tokens.spans(ids, _as_list(output.batch["response_mask"]))
        if "response_mask" in row:
            return self._tokens.spans(ids, _as_list(row["response_mask"]))
        # verl counts the prompt as a turn.
        count = int(row.get("__num_turns__") or 0) - 1
        if count <= 1:
            return [Span(is_policys=True, ids=ids)]
        spans = self._tokens.spans(ids)
        if len(spans) > count:
            raise ForgedTurnError(count, len(spans))
        # The count includes the turns for which no room was left.
        lacks_last = self._tokens.without_header(ids) != ids
        expected = count - 1 if lacks_last else count
        is_cut_off = len(ids) == self._longest_response
        if len(spans) < expected and not is_cut_off:
            raise UnscoredError(f"verl counts {count} turns in a response, and its chat template shows {len(spans)}")
        return spans

    async def _call_fields(self, text: str, tools: list[Any], policy: Policy, is_last: bool) -> dict[str, Any]:
        """Returns the `content` and `tool_calls` of one of the policy's turns, or no fields if it makes no call.

        A block that the parser cannot read stays in its text. `policy` says how thinking is marked. If the turn
        `is_last` in its trajectory, a call in its thinking does not count.
        """
        searched = _without_drafted_calls(text, policy) if is_last else text
        calls = await self.toolbox.calls_in(searched, tools)
        if not calls:
            return {}
        blocks = {block for block in set(CALL_BLOCK.findall(text)) if await self.toolbox.calls_in(block, tools)}
        return {"content": words_around(blocks, text, CALL_BLOCK, policy, self._tokens), "tool_calls": calls}

    def _environment_turns(self, ids: list[int], follows_calls: bool) -> list[dict[str, Any]]:
        """Returns the turns of the tools or the user, less the template's words around them.

        `follows_calls` says that the policy has just called a tool, so that these tokens are its result.
        """
        text = self._tokens.text(self._tokens.without_header(ids)).strip()
        role, _, rest = text.partition("\n")
        if role.strip() in _ROLES:
            text = rest.strip()
        return _environment_messages(text, follows_calls=follows_calls)


def turns_in_text(text: str, count: int, policy: Policy, tools: Any) -> list[dict[str, Any]]:
    """Returns the `count` turns of a response in Qwen's format that was decoded without special tokens.

    `policy` says how thinking is marked, and `tools` holds the definitions of the policy's tools, or None.
    """

    def calls_in(turn: str) -> list[dict[str, Any]]:
        return hermes_calls(turn) or xml_calls_in(turn, tools)

    turns: list[dict[str, Any]] = []
    for number, turn in enumerate(_split_at_headers(text, count), 1):
        is_policys = number % 2 == 1
        is_last = number == count
        if not is_policys:
            turns += _environment_messages(turn.strip(), follows_calls=False)
        elif turn.strip() or not is_last:
            calls = calls_in(_without_drafted_calls(turn, policy) if is_last else turn)
            blocks = {block for block in CALL_BLOCK.findall(turn) if calls_in(block)}
            words = words_around(blocks, turn, CALL_BLOCK, policy) if calls else turn
            turns.append({"role": "assistant", "content": words, "tool_calls": calls})
    return turns


def _split_at_headers(text: str, count: int) -> list[str]:
    """Returns the text of each of the `count` turns, which alternate between the policy and the user.

    Too few headers raise `UnscoredError`. Too many, or headers out of order, raise `ForgedTurnError`.
    """
    header_count = count - 1
    # A tool may well print a line that says "user", so the narrower pattern comes first.
    pattern = _TOOL_HEADERS if len(_TOOL_HEADERS.findall(text)) >= header_count else _ANY_HEADERS
    headers = list(pattern.finditer(text))
    if len(headers) < header_count:
        raise UnscoredError(_NO_TURNS)
    speakers = [header[1] or header[2] for header in headers]
    expected_speakers = (["user", "assistant"] * count)[:header_count]
    if speakers != expected_speakers:
        raise ForgedTurnError(count, len(headers) + 1)
    starts = [0, *(header.end() for header in headers)]
    ends = [*(header.start() for header in headers), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _without_drafted_calls(text: str, policy: Policy) -> str:
    """Returns the part of a last turn in which to look for calls, which leaves out its thinking.

    Nothing ran the calls of a last turn, so one that it only drafts in its thinking is none.
    """
    # A parser of channels needs their headers, and itself passes over the one for thinking.
    if any(marks.has_channels for marks in policy.marks or ()):
        return text
    return parts_of(text, policy).answer


def _as_environment_turn(message: dict[str, str], prompt: str, written: str) -> dict[str, str]:
    """Returns a message of a rendered `prompt` as a turn that the policy was given, and did not write.

    An assistant's message becomes a tool's, less the lines that are in `written`, the policy's text so far. A user's
    message that holds a tool's result becomes a tool's too.
    """
    lines = message["content"].split("\n")
    if message["role"] == "assistant":
        # Some templates put a tool's result inside the turn that called it.
        return {"role": "tool", "content": "\n".join(line for line in lines if line.strip() not in written)}
    is_result = message["role"] == "user" and f"{_RESULT_OPENING}\n{lines[0]}" in prompt
    return message | {"role": "tool"} if is_result else message


def _environment_messages(text: str, follows_calls: bool) -> list[dict[str, Any]]:
    """Returns text that the policy was given as a message for each tool's result, or else as one from the user.

    `follows_calls` says that the policy has just called a tool, so that the text is a result even with no tags.
    """
    if not (follows_calls or text.startswith(_RESULT_OPENING)):
        return [{"role": "user", "content": text}] if text else []
    # Only the outer tags are removed. An error that repeats the policy's "</tool_response>" must not end there.
    inside = text.removeprefix(_RESULT_OPENING).removesuffix(_RESULT_CLOSING).strip("\n")
    return [{"role": "tool", "content": result} for result in _BETWEEN_RESULTS.split(inside)]


def _prompt_ids(output: Any) -> list[int]:
    """Returns the prompt's tokens, up to `prompt_len` if verl gives that. There are none if verl passed none."""
    ids = _as_list(output.batch["prompts"]) if "prompts" in output.batch.keys() else []  # noqa: SIM118
    return ids[: int(output.non_tensor_batch.get("prompt_len", len(ids)))]


def _response_ids(output: Any) -> list[int]:
    """Returns the response's tokens, without their padding."""
    ids = _as_list(output.batch["responses"])
    if "response_len" in output.non_tensor_batch:
        return ids[: int(output.non_tensor_batch["response_len"])]
    response_attention = _as_list(output.batch["attention_mask"])[-len(ids) :]
    return ids[: sum(response_attention)]


def _as_list(values: Any) -> list[int]:
    return list(values.tolist() if hasattr(values, "tolist") else values)

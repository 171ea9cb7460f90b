"""An ART trajectory as one conversation, with every history that ART trains on its reward."""

from collections.abc import Mapping, Sequence
from typing import Any

from rubricate.core import SettingsError, quoted
from rubricate.inputs.conversations.branches import Entry, all_tools, conversation_of


def sample_of(trajectory: Any) -> dict[str, Any]:
    """Returns its `prompt`, `response`, `tools` and `outcome`."""
    # ART 0.5.18, the last for Python 3.11, captures no exchanges.
    if getattr(trajectory, "exchanges", None):
        histories = [history.as_chat_completions_history() for history in trajectory.histories()]
        _check_one_model(histories)
        branches = [_captured(history) for history in histories]
    else:
        histories = [trajectory, *trajectory.additional_histories]
        branches = [_listed(history.messages_and_choices) for history in histories]
    tools = all_tools(history.tools for history in histories)
    return conversation_of(branches) | {"tools": tools, "outcome": trajectory.metrics.get("outcome")}


def _listed(turns: Sequence[Any]) -> list[Entry]:
    """The policy's turns begin at the first `Choice`. ART's own `messages()` would drop a server's parsed thinking."""
    messages = [turn if isinstance(turn, Mapping) else getattr(turn, "message", turn).model_dump() for turn in turns]
    start = next((at for at, turn in enumerate(turns) if not isinstance(turn, Mapping)), 0)
    return [Entry(message, at >= start and message.get("role") == "assistant") for at, message in enumerate(messages)]


def _captured(history: Any) -> list[Entry]:
    """A message that came from no request is the policy's. One in which it said nothing has no content."""
    return [
        Entry({"content": ""} | message, message["role"] == "assistant" and _is_sampled(source))
        for message, source in zip(history.messages, history.message_sources, strict=True)
    ]


def _is_sampled(source: Any) -> bool:
    return source is not None and source.request_index is None


def _check_one_model(histories: Sequence[Any]) -> None:
    models = sorted({str(history.model) for history in histories})
    if len(models) > 1:
        raise SettingsError(
            f"a trajectory holds the exchanges of several models, {quoted(models)}. "
            "Keep the policy's alone, with trajectory.model_copy(include_models=NAME)"
        )

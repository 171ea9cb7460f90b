"""An ART trajectory as one conversation, with every history that ART trains on its reward."""

from collections.abc import Mapping, Sequence
from typing import Any

from rubricate.core import SettingsError, quoted
from rubricate.inputs.conversations.branches import BranchMessage, all_tools, conversation_of


def sample_of(trajectory: Any) -> dict[str, Any]:
    """Returns a trajectory's `prompt`, `response`, `tools` and `outcome`."""
    # ART 0.5.18, the last for Python 3.11, captures no exchanges.
    if getattr(trajectory, "exchanges", None):
        histories = [history.as_chat_completions_history() for history in trajectory.histories()]
        _check_one_model(histories)
        branches = [_entries_of_exchanges(history) for history in histories]
    else:
        histories = [trajectory, *trajectory.additional_histories]
        branches = [_entries_of_turns(history.messages_and_choices) for history in histories]
    tools = all_tools(history.tools for history in histories)
    return conversation_of(branches) | {"tools": tools, "outcome": trajectory.metrics.get("outcome")}


def _entries_of_turns(turns: Sequence[Any]) -> list[BranchMessage]:
    """Returns ART's `messages_and_choices` as messages, each with whether the policy wrote it.

    The policy's turns begin at the first `Choice`. ART's own `messages()` would drop a server's parsed thinking.
    """
    choice_indices = (index for index, turn in enumerate(turns) if not isinstance(turn, Mapping))
    first_choice = next(choice_indices, 0)
    entries = []
    for index, turn in enumerate(turns):
        message = turn if isinstance(turn, Mapping) else getattr(turn, "message", turn).model_dump()
        is_policys = index >= first_choice and message.get("role") == "assistant"
        entries.append(BranchMessage(message, is_policys=is_policys))
    return entries


def _entries_of_exchanges(history: Any) -> list[BranchMessage]:
    """Returns the messages of a history that ART captured, each with whether the policy wrote it.

    An assistant's message that came from no request is the policy's.
    """
    entries = []
    for message, source in zip(history.messages, history.message_sources, strict=True):
        is_policys = message["role"] == "assistant" and _is_sampled(source)
        # A turn in which the policy said nothing has no content.
        entries.append(BranchMessage({"content": ""} | message, is_policys=is_policys))
    return entries


def _is_sampled(source: Any) -> bool:
    return source is not None and source.request_index is None


def _check_one_model(histories: Sequence[Any]) -> None:
    """Raises `SettingsError` if a trajectory's histories come from more than one model."""
    models = sorted({str(history.model) for history in histories})
    if len(models) > 1:
        raise SettingsError(
            f"a trajectory holds the exchanges of several models, {quoted(models)}. "
            "Keep the policy's alone, with trajectory.model_copy(include_models=NAME)"
        )

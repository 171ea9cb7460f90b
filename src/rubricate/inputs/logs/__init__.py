"""The conversations and logs of other tools, turned into OpenAI's chat messages and rubricate's rows."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rubricate.inputs.logs.agents import anthropic, atif, inspect_ai, openai_responses, openhands, swe_agent
from rubricate.inputs.logs.data_sets import prometheus, sharegpt, ultrafeedback
from rubricate.inputs.logs.trainers import art, llama_factory, ms_swift, nemo_gym, verifiers, verl

Plain = dict[str, Any]

# Each takes a message and returns the chat messages that it stands for, or None if it is not in that form.
MESSAGE_FORMS: list[Callable[[Mapping[str, Any]], list[Plain] | None]] = [
    art.messages,
    openai_responses.messages,
    sharegpt.messages,
    swe_agent.messages,
    ms_swift.messages,
    llama_factory.messages,
    anthropic.messages,
    inspect_ai.messages,
]

# Each takes a row and its file, and returns the rows that it stands for, or None if it is not in that form.
# They keep the row's other columns, for `--field` and for checks. A failed rollout becomes a `LeftOut`.
# Beside each stand the columns of which its rows have at least one.
ROW_FORMS: dict[Callable[[Mapping[str, Any], Path | None], list[Any] | None], set[str]] = {
    nemo_gym.rows: {"responses_create_params"},
    atif.rows: {"schema_version"},
    swe_agent.rows: {"history", "trajectory_format"},
    openhands.rows: {"history", "events"},
    ultrafeedback.rows: {"completions"},
    art.rows: {"trajectories", "group_index", "messages_and_choices"},
    inspect_ai.rows: {"samples", "epoch"},
    verifiers.rows: {"traces", "example_id", "answer"},
    verl.rows: {"output"},
    openai_responses.rows: {"output"},
    sharegpt.rows: {"conversations", "conversation"},
    prometheus.rows: {"orig_instruction"},
    anthropic.rows: {"system", "messages"},
}
_TELLING_COLUMNS = set().union(*ROW_FORMS.values())


def plain_messages(message: Mapping[str, Any]) -> list[Plain] | None:
    """Returns the chat messages that another tool's message stands for, or None if it is in no such form."""
    for form in MESSAGE_FORMS:
        messages = form(message)
        if messages is not None:
            return messages
    return None


def plain_rows(row: Any, path: Path | None = None) -> list[Any]:
    """Returns the rows that a row of some tool's log stands for. Any other stands for itself."""
    if not isinstance(row, Mapping) or _TELLING_COLUMNS.isdisjoint(row):
        return [row]
    for form in ROW_FORMS:
        rows = form(row, path)
        if rows is not None:
            return rows
    return [row]

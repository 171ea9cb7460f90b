"""UltraFeedback as it was published: an `instruction` with its rated `completions`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """Returns a row as a whole group whose outcomes are its ratings, or None for a row of another form."""
    completions = row.get("completions")
    if not (isinstance(row.get("instruction"), str) and isinstance(completions, list)):
        return None
    if not all(isinstance(completion, Mapping) and "response" in completion for completion in completions):
        return None
    if not completions:
        return []
    # The mean of the four aspects. `overall_score` gives some of the worst answers a 10.
    scores = [completion.get("fine-grained_score", completion.get("overall_score")) for completion in completions]
    responses = [completion["response"] for completion in completions]
    return [{**row, "prompt": row["instruction"], "responses": responses, "outcome": scores}]

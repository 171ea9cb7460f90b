"""Prometheus's Feedback Collection, whose rows spread a rubric over columns that begin with `orig_`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def rows(row: Mapping[str, Any], path: Path | None) -> list[dict[str, Any]] | None:
    """Returns a row with its prompt, response, rubric and reference gathered, or None for a row of another form."""
    if not {"orig_instruction", "orig_response", "orig_criteria"} <= row.keys():
        return None
    keys = ["criteria", *(f"score{level}_description" for level in range(1, 6))]
    fields = {"prompt": row["orig_instruction"], "response": row["orig_response"]}
    rubric = {key: row.get(f"orig_{key}") for key in keys}
    return [{**row, **fields, "rubric": rubric, "reference": row.get("orig_reference_answer")}]

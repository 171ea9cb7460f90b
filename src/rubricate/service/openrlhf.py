"""OpenRLHF's queries as rows, and scores as its rewards. docs/openrlhf.md describes them."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from unicodedata import normalize

from rubricate.core import field_error
from rubricate.core.padding import without_end_tokens, without_start_tokens
from rubricate.inputs.conversations.templated import prompt_messages
from rubricate.inputs.rows.aliases import fields_of_truth
from rubricate.integrations.adapter import Rewards
from rubricate.service.bodies import Queries

_LEAST_OVERLAP, _MOST_TRIES = 16, 64
_COUNTS = ("findings", "exploits")


def rows_in(queries: Queries) -> Iterator[dict[str, Any]]:
    labels = queries.labels or [None] * len(queries.query)
    for name, values in (("prompts", queries.prompts), ("labels", labels)):
        if len(values) != len(queries.query):
            raise field_error(name, f": {len(values)} values for {len(queries.query)} queries")
    for query, prompt, label in zip(queries.query, queries.prompts, labels, strict=True):
        prompt, query = map(without_start_tokens, (prompt, query))
        turns, marks = prompt_messages(prompt)
        response = without_end_tokens(_after(prompt, query))
        yield {"prompt": turns, "response": response, "thinking_marks": marks, **fields_of_truth(label)}


def reply_with(rewards: Sequence[Rewards]) -> dict[str, Any]:
    """OpenRLHF logs the mean of each extra, and needs the same ones for every query."""
    values = [own.values[0] for own in rewards]
    extras = {"unscored": [float(own.scores[0].reward is None) for own in rewards]}
    for name in _COUNTS:
        if rewards and f"rubricate/{name}" in rewards[0].metrics:
            extras[name] = [own.metrics[f"rubricate/{name}"] for own in rewards]
    return {"rewards": values, "scores": values, "extra_logs": extras}


def _after(prompt: str, query: str) -> str:
    if query.startswith(prompt):
        return query[len(prompt) :]
    # The query was decoded from tokens, which can change the spacing, and a long prompt has lost its start.
    query = normalize("NFC", query).lstrip("\ufffd")
    asked, held = "".join(normalize("NFC", prompt).split()), "".join(query.split())
    starts = (found.start() for found in re.finditer(f"(?={re.escape(held[:_LEAST_OVERLAP])})", asked))
    for start in (0, *islice(starts, _MOST_TRIES)):
        if start < len(asked) and held.startswith(asked[start:]):
            last = next(islice(re.finditer(r"\S", query), len(asked) - start - 1, None))
            return query[last.end() :].lstrip()
    raise field_error("query", " does not begin with its prompt, so the response cannot be told from it")

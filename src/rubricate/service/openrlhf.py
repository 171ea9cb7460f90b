"""OpenRLHF's queries as rows, and scores as its rewards. docs/guides/trainers/openrlhf.md describes them."""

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

_LEAST_OVERLAP = 16
_MOST_TRIES = 64
_COUNTS = ("findings", "exploits")


def rows_in(queries: Queries) -> Iterator[dict[str, Any]]:
    """Yields a row for each query, with its prompt as messages and the rest of the query as its response."""
    labels = queries.labels or [None] * len(queries.query)
    for name, values in (("prompts", queries.prompts), ("labels", labels)):
        if len(values) != len(queries.query):
            raise field_error(name, f": {len(values)} values for {len(queries.query)} queries")
    for query, prompt, label in zip(queries.query, queries.prompts, labels, strict=True):
        prompt = without_start_tokens(prompt)
        query = without_start_tokens(query)
        turns, marks = prompt_messages(prompt)
        response = without_end_tokens(_response_in(prompt, query))
        yield {"prompt": turns, "response": response, "thinking_marks": marks, **fields_of_truth(label)}


def reply_with(rewards: Sequence[Rewards]) -> dict[str, Any]:
    """Returns the body that OpenRLHF expects: `rewards`, `scores` and `extra_logs`, with a value for each query.

    OpenRLHF logs the mean of each extra, and needs the same ones for every query.
    """
    values = [result.values[0] for result in rewards]
    extras = {"unscored": [float(result.scores[0].reward is None) for result in rewards]}
    for name in _COUNTS:
        if rewards and f"rubricate/{name}" in rewards[0].metrics:
            extras[name] = [result.metrics[f"rubricate/{name}"] for result in rewards]
    return {"rewards": values, "scores": values, "extra_logs": extras}


def _response_in(prompt: str, query: str) -> str:
    """Returns what follows the prompt in a query, or raises `InputError` if the query does not begin with it."""
    if query.startswith(prompt):
        return query[len(prompt) :]
    # The query was decoded from tokens, which can change the spacing, and a long prompt has lost its start.
    query = normalize("NFC", query).lstrip("\ufffd")
    unspaced_prompt = "".join(normalize("NFC", prompt).split())
    unspaced_query = "".join(query.split())
    query_opening = re.escape(unspaced_query[:_LEAST_OVERLAP])
    starts = (match.start() for match in re.finditer(f"(?={query_opening})", unspaced_prompt))
    for start in (0, *islice(starts, _MOST_TRIES)):
        prompt_tail = unspaced_prompt[start:]
        if prompt_tail and unspaced_query.startswith(prompt_tail):
            characters = re.finditer(r"\S", query)
            last_of_prompt = next(islice(characters, len(prompt_tail) - 1, None))
            return query[last_of_prompt.end() :].lstrip()
    raise field_error("query", " does not begin with its prompt, so the response cannot be told from it")

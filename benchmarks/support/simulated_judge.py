"""A scripted judge that answers both rubricate's rank mode and ART's RULER."""

import json
import re
from collections.abc import Callable
from typing import Any

from tests.scripted import completion, listed, shown_replies

# What LiteLLM wants of a reply, besides its choices.
_ENVELOPE = {"id": "0", "object": "chat.completion", "created": 0, "model": "judge"}


def sent_text(request: Any) -> str:
    return "".join(message["content"] for message in request["messages"])


def answer_listwise(request: Any, score: Callable[[list[str]], list[float]]) -> dict[str, Any]:
    """`score` gets the trajectories in the order shown."""
    if ours := shown_replies(request):
        return listed(zip(ours, score(list(ours.values())), strict=True), usage=(0, 0))
    theirs = dict(re.findall(r'<trajectory id="(\d+)">\n(.*?)\n</trajectory>', sent_text(request), re.DOTALL))
    scores = zip(theirs, score(list(theirs.values())), strict=True)
    entries = [{"trajectory_id": number, "explanation": "", "score": value} for number, value in scores]
    return completion(json.dumps({"scores": entries})) | _ENVELOPE

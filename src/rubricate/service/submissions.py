"""A request's row as a checked group, and the answer that it gets."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from statistics import fmean
from typing import Any

from rubricate.errors import InputError, quoted
from rubricate.files.layout import Layout
from rubricate.files.rows import parse_row
from rubricate.files.rubrics import looks_like_a_path
from rubricate.files.values import is_blank
from rubricate.rollout import Group
from rubricate.score import Score
from rubricate.store.encoding import digest
from rubricate.store.receipts import Receipt

Answer = dict[str, Any]

_SETTINGS = ("judge", "base_url", "api_key", "mode", "cache", "run", "writer", "writer_url", "writer_prompt")
# Misspelled and ignored, any of these would change the reward without a word.
_DECISIVE = ("rubric", "reference", "tools", "group_size", "request_id")
_MOST_FIELDS = 256
_MOST_RUBRIC_TEXT = 64 * 1024


@dataclass(frozen=True)
class Submission:
    """With a `group_size`, `group` is only a part of one."""

    group: Group
    group_size: int | None = None
    receipt: Receipt | None = None

    @property
    def size(self) -> int:
        return len(self.group.rollouts)

    def answer(self, scores: Sequence[Score], start: int = 0) -> Answer:
        """From the scores of its whole group."""
        answer: Answer = {"scores": [score.to_dict() for score in scores[start : start + self.size]]}
        if self.group_size:
            rewards = [score.reward for score in scores if score.reward is not None]
            answer["group_mean"] = fmean(rewards) if rewards else None
        return answer


def submission_of(row: Mapping[str, Any], check: Callable[[Group], object]) -> Submission:
    row = {name: value for name, value in row.items() if value is not None}
    _check_names(row)
    request_id, group_size = row.pop("request_id", None), row.pop("group_size", None)
    fields = Layout(warns=False).fields_of(row)
    _check_rubric_text(fields.get("rubric"))
    group = parse_row(fields).group
    check(group)
    if group_size and is_blank(fields.get("group")):
        raise InputError("field 'group' is missing, and 'group_size' needs it")
    if group_size and len(group.rollouts) > group_size:
        raise InputError(f"field 'group_size': it is {group_size}, and the row has {len(group.rollouts)} responses")
    if request_id is None:
        return Submission(group, group_size)
    content = digest(json.dumps([fields, group_size], sort_keys=True))
    return Submission(group, group_size, Receipt(request_id, content, len(group.rollouts)))


def _check_names(row: Mapping[str, Any]) -> None:
    if len(row) > _MOST_FIELDS:
        raise InputError(f"the row has more than {_MOST_FIELDS} fields")
    for name in row:
        if name in _SETTINGS:
            raise InputError(f"field '{name}': that is set when the service starts, and a request cannot choose it")
        for meant in get_close_matches(name, [each for each in _DECISIVE if each not in row], n=1, cutoff=0.8):
            raise InputError(f"field {quoted(name)} would not be read; call it '{meant}', or leave it out")


def _check_rubric_text(rubric: Any) -> None:
    if isinstance(rubric, str) and len(rubric) > _MOST_RUBRIC_TEXT:
        raise InputError(f"field 'rubric': as text it may have {_MOST_RUBRIC_TEXT:,} characters; send a list")
    if isinstance(rubric, str) and looks_like_a_path(rubric):
        raise InputError(f"field 'rubric': a request cannot name a file; send the criteria, not {quoted(rubric)}")

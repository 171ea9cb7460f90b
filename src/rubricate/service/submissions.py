"""A request's row as a checked group, and the answer that it gets."""

import json
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

from rubricate.core import Group, InputError, Score, field_error, quoted
from rubricate.inputs.logs import plain_rows
from rubricate.inputs.rows.aliases import rubrics_in
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.parsing import parse_row
from rubricate.inputs.values import is_blank, with_plain_keys
from rubricate.judging.checks.catalog import asks_for
from rubricate.scoring.remote import SERVICE_FIELDS
from rubricate.scoring.settings import Settings
from rubricate.store.encoding import digest
from rubricate.store.groups import Receipt

Body = dict[str, Any]

_SETTINGS = ("judge", "base_url", "api_key", "mode", "cache", "run", "writer", "writer_url", "writer_prompt")
# Misspelled and ignored, any of these would change the reward without a word.
_DECISIVE = ("rubric", "reference", "tools", "group_size", "request_id")
_MOST_FIELDS = 256
_LONGEST_NAME = 64


class Submission(NamedTuple):
    """A request's row, checked and parsed. With a `group_size`, `group` is only a part of one."""

    group: Group
    group_size: int | None = None
    receipt: Receipt | None = None
    is_recorded: bool = True

    @property
    def size(self) -> int:
        return len(self.group.rollouts)

    def answer(self, scores: Sequence[Score], start: int = 0) -> Body:
        """Returns its own part of the scores of its whole group and, if it is a part, the group's mean.

        `start` is the index in `scores` of this request's first rollout.
        """
        answer: Body = {"scores": scores[start : start + self.size]}
        if self.group_size:
            rewards = [score.reward for score in scores if score.reward is not None]
            answer["group_mean"] = fmean(rewards) if rewards else None
        return answer


def checked_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the row's fields under their names in lower case, as a file's are read.

    It refuses a field that is a setting of the service, or that looks like a misspelling of one that matters.
    """
    if len(row) > _MOST_FIELDS:
        raise InputError(f"the row has more than {_MOST_FIELDS} fields")
    fields = with_plain_keys(row)
    plain = plain_rows(fields)
    if len(plain) != 1 or not isinstance(plain[0], dict):
        raise InputError("the row is from a log, and stands for none or several; send each rollout as a row")
    fields = with_plain_keys(plain[0])
    for name in fields:
        if name in _SETTINGS:
            raise field_error(name, ": that is set when the service starts, and a request cannot choose it")
        if name in SERVICE_FIELDS and row.get(name) is None:
            raise field_error(name, " must be in lower case")
        for meant in _decisive_fields_like(name[:_LONGEST_NAME]):
            if meant not in fields:
                message = f"field {quoted(name)} would not be read; call it '{meant}', or leave it out"
                raise InputError(message, field=name)
    # A rubric under another name is moved, so that it is read within the same limits.
    first_rubric = next(rubrics_in(fields), None)
    if first_rubric is None:
        return dict(fields)
    _, rubric = first_rubric
    return fields | {"rubric": rubric}


@lru_cache(1024)
def _decisive_fields_like(name: str) -> list[str]:
    """Returns the fields that decide a reward and of which `name` may be a misspelling, the closest first."""
    same_initial = [decisive for decisive in _DECISIVE if decisive[:1] == name[:1]]
    return get_close_matches(name, same_initial, cutoff=0.8)


def submission_of(row: dict[str, Any], settings: Settings) -> Submission:
    """Parses a row's checked fields, and returns them with a receipt if the row has an id and is to be recorded.

    The receipt holds the request id and a hash of the content, by which a repeat of the request is known.
    """
    request_id = row.pop("request_id", None)
    group_size = row.pop("group_size", None)
    is_recorded = row.pop("record", True)
    fields = Layout(warns=False).fields_of(row)
    group = parse_row(fields, settings.reading).group
    settings.check(group)
    if _lacks_needed_columns(group, settings):
        raise field_error("row", " is missing, and a check asks for it; a trainer sends its columns only to a Scorer")
    if group_size and is_blank(fields.get("group")):
        raise field_error("group", " is missing, and 'group_size' needs it")
    if group_size and len(group.rollouts) > group_size:
        raise field_error("group_size", f": it is {group_size}, and the row has {len(group.rollouts)} responses")
    if group_size and not is_recorded:
        raise field_error("record", " cannot be false for a part of a group")
    if request_id is None or not is_recorded:
        return Submission(group, group_size, receipt=None, is_recorded=is_recorded)
    fields.pop("row", None)
    content = digest(json.dumps([fields, group_size], sort_keys=True, default=repr))
    return Submission(group, group_size, Receipt(request_id, content, len(group.rollouts)))


def _lacks_needed_columns(group: Group, settings: Settings) -> bool:
    """Returns whether a check on the group asks for `row`, the data set's other columns, and the request has none."""
    if not settings.reads_other_columns or group.rollouts[0].row:
        return False
    criteria = settings.rubric.for_task(group.task).criteria + group.rubric.criteria
    return any("row" in asks_for(criterion.check) for criterion in criteria if criterion.check)

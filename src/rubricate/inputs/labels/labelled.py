"""A rollout file with its labels: per criterion, as an outcome, or as a preference between responses."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from rubricate.core import Group, InputError, Rollout, Rubric, SettingsError, located, logger, quoted
from rubricate.inputs.files import Source
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.labels import pair_forms
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.parsing import FIELDS, RESPONSE_FIELDS, GroupCheck, Row, parse_row
from rubricate.inputs.rows.rollout_file import RolloutFile
from rubricate.inputs.values import as_label, as_list, as_number, is_blank, structure_in

_RANKED, _SIDES = ("chosen", "rejected"), ("response_a", "response_b")
# The outcome of the first response.
_WINNERS = {"a": 1.0, "b": 0.0, "tie": 0.5}
# Arena's words.
_OTHER_WORDS = {"model_a": "a", "model_b": "b", "tie (bothbad)": "tie", "both_bad": "tie", "draw": "tie"}
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_UNKNOWN = "none"


class _LabelledLayout(Layout):
    names = (*FIELDS, *_RANKED, *_SIDES, "winner")
    shapes = (*Layout.shapes, _RANKED, _SIDES)
    joinable = ("prompt", "winner")

    @property
    def headers(self) -> list[set[str]]:
        return super().headers + (pair_forms.HEADERS if self._reads_logs else [])

    def _rows_in(self, row: Any, file: Path) -> list[Any]:
        return list(map(pair_forms.as_a_pair, super()._rows_in(row, file)))

    def fields_of(self, row: Any, in_table: bool = False) -> dict[str, Any]:
        fields = super().fields_of(row, in_table)
        cells = [fields.get(name) for name in _RANKED]
        if in_table and all(isinstance(cell, str) and _is_several(structure_in(cell)) for cell in cells):
            raise InputError("'chosen' and 'rejected' hold lists, which could be one response or several; use JSON")
        return fields


class LabelValues:
    """What a file's label values mean, from `VALUE=MEANING`."""

    def __init__(self, mappings: Sequence[str]) -> None:
        self._meanings: dict[str, str] = {}
        for mapping in mappings:
            value, equals, meaning = (part.strip().casefold() for part in mapping.rpartition("="))
            if not equals or not meaning or value in self._meanings:
                raise SettingsError(f"--label {mapping}: expected VALUE=MEANING, once per value")
            self._meanings[value] = meaning

    def number(self, value: Any) -> float | None:
        if (meaning := self._meaning(value)) is None:
            return None
        try:
            return as_number(_TRUTH.get(meaning, meaning))
        except InputError:
            if meaning in self._meanings.values():
                raise InputError(f"--label makes {quoted(value)} mean {meaning!r}, and a number is needed") from None
            raise InputError(
                f"{quoted(value)} is no number; say what it means, with {_hint(meaning, '1', '0')}"
            ) from None

    def winner(self, value: Any) -> float | None:
        """Returns the first response's outcome. Of several votes, it takes the one that most gave."""
        votes = value if isinstance(value, list) else [value]
        meanings = [_OTHER_WORDS.get(word, word) for word in map(self._meaning, votes) if word is not None]
        for meaning in meanings:
            if meaning not in _WINNERS:
                raise InputError(f"{quoted(meaning)} is not a, b or tie; say which, with {_hint(meaning, *_WINNERS)}")
        counts = Counter(meanings).most_common(1)
        return _WINNERS[counts[0][0]] if counts and counts[0][1] > len(meanings) / 2 else None

    def _meaning(self, value: Any) -> str | None:
        # Tables write NaN for a label that is unknown.
        if is_blank(value) or value != value:
            return None
        spelled = (str(value) if isinstance(value, bool) else as_label(value)).casefold()
        meaning = self._meanings.get(spelled) or self._meanings.get(spelled.removesuffix(".0"), spelled)
        return None if meaning in (_UNKNOWN, "nan") else meaning


class LabelledFile(RolloutFile):
    """A preference becomes a group with outcomes of 1 and 0. `labels` follow `rubric`, and then the row's own."""

    layout_type = _LabelledLayout

    def __init__(
        self,
        source: Source,
        mappings: Sequence[str],
        check_group: GroupCheck,
        rubric: Rubric,
        values: LabelValues,
        reading: Reading | None = None,
    ) -> None:
        self._rubric = rubric
        self._values = values
        self._not_text: list[str] = []
        self.has_preferences = False
        self.has_labels = False
        super().__init__(source, mappings, check_group, reading)
        if places := list(dict.fromkeys(self._not_text)):
            others = f", and {len(places) - 1} more rows" if len(places) > 1 else ""
            logger.warning("%s%s: a response is a number or a boolean, and is read as text.", places[0], others)

    def _parsed(self, fields: dict[str, Any], record: Record) -> Row:
        shapes = [shape for shape in _LabelledLayout.shapes if any(not is_blank(fields.get(name)) for name in shape)]
        if is_preference := _RANKED in shapes or _SIDES in shapes:
            # Such files as UltraFeedback's repeat the chosen conversation in `messages`.
            shapes = [_RANKED] if set(shapes) == {_RANKED, ("messages",)} else shapes
            if len(shapes) > 1:
                raise InputError(f"fields '{shapes[0][0]}' and '{shapes[1][0]}' are both given; choose with --field")
            fields = self._as_group(fields, shapes[0], f"{self.name}: {record.place}")
            self.has_preferences = True
        elif not is_blank(outcome := fields.get("outcome")):
            with located(field="outcome"):
                number = self._values.number
                fields["outcome"] = [*map(number, outcome)] if isinstance(outcome, list) else number(outcome)
        row = parse_row(fields, self._reading)
        if is_preference:
            row = row._replace(group=replace(row.group, rollouts=_after_shared_turns(row.group.rollouts)))
            if len({each.prompt for each in row.group.rollouts}) > 1:
                raise InputError("the responses begin with different prompts")
        if not is_blank(fields.get("labels")):
            with located(field="labels"):
                row = row._replace(group=self._with_labels(row, fields["labels"]))
        self.has_labels |= any(each.outcome is not None or each.labels for each in row.group.rollouts)
        return row

    def _as_group(self, fields: dict[str, Any], shape: tuple[str, ...], place: str) -> dict[str, Any]:
        first, second = (self._side(fields, name, place) for name in shape)
        if shape == _SIDES and "winner" not in fields:
            raise InputError("field 'winner' is missing; name its column with --field winner=COLUMN")
        with located(field="winner"):
            won = self._values.winner(fields["winner"]) if shape == _SIDES else 1.0
        outcomes = None if won is None else [won] * len(first) + [1 - won] * len(second)
        kept = {name: value for name, value in fields.items() if name not in RESPONSE_FIELDS}
        return kept | {"responses": first + second, "outcome": outcomes}

    def _side(self, fields: dict[str, Any], name: str, place: str) -> list[Any]:
        """One response, or a list of several texts."""
        if (value := fields.get(name)) is None:
            raise InputError(f"field '{name}' is missing")
        if isinstance(value, bool | int | float):
            self._not_text.append(place)
            return [json.dumps(value)]
        return list(value) if _is_several(value) else [value]

    def _with_labels(self, row: Row, value: Any) -> Group:
        group, value = row.group, structure_in(value)
        texts = [each.text for each in self._rubric.for_task(group.task).plus(group.rubric).criteria]
        each_own = as_list(value) if row.is_whole else [value]
        if len(each_own) != len(group.rollouts):
            raise InputError(f"{len(each_own)} entries for {len(group.rollouts)} responses")
        labelled = zip(group.rollouts, each_own, strict=True)
        return replace(group, rollouts=tuple(replace(r, labels=self._labels(own, texts)) for r, own in labelled))

    def _labels(self, value: Any, texts: list[str]) -> tuple[float | None, ...]:
        if isinstance(value, Mapping):
            if unknown := [key for key in value if key not in texts]:
                raise InputError(f"{quoted(unknown[0])} is not a criterion of the rubric")
            value = [value.get(text) for text in texts]
        if value is None:
            return ()
        labels = tuple(map(self._values.number, value if isinstance(value, list) else [value]))
        if len(labels) != len(texts):
            raise InputError(f"{len(labels)} labels for {len(texts)} criteria: those of --rubric, and then the row's")
        if wrong := [label for label in labels if label is not None and not 0 <= label <= 1]:
            raise InputError(
                f"{wrong[0]:g} is not from 0 to 1; say what it means, with {_hint(f'{wrong[0]:g}', '1', '0')}"
            )
        return labels


def _hint(value: str, *meanings: str) -> str:
    """Only the user knows what a label means, so every choice is named."""
    return " or ".join(f"--label {shlex.quote(f'{value}={meaning}')}" for meaning in meanings)


def _after_shared_turns(rollouts: Sequence[Rollout]) -> tuple[Rollout, ...]:
    """Where conversations part only at a later answer, all before that answer is the prompt."""
    places = zip(*(rollout.response[:-1] for rollout in rollouts), strict=False)
    shared = takewhile(lambda turns: len(set(turns)) == 1, places)
    cut = max((at for at, turns in enumerate(shared, 1) if turns[0].role == "user"), default=0)
    return tuple(replace(r, prompt=r.prompt + r.response[:cut], response=r.response[cut:]) for r in rollouts)


def _is_several(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, str) for each in value)

"""A rollout file with its labels: per criterion, as an outcome, or as a preference between responses."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rubricate.core import Group, InputError, Rollout, Rubric, SettingsError, located, logger, quoted
from rubricate.inputs.files import Source
from rubricate.inputs.formats.protocol import Record
from rubricate.inputs.labels import pair_forms
from rubricate.inputs.read_options import ReadOptions
from rubricate.inputs.rows.layout import Layout
from rubricate.inputs.rows.parsing import FIELDS, RESPONSE_FIELDS, GroupCheck, Row, parse_row
from rubricate.inputs.rows.rollout_file import RolloutFile
from rubricate.inputs.values import as_label, as_list, as_number, decode_structure, is_blank

_RANKED = ("chosen", "rejected")
_SIDES = ("response_a", "response_b")
# The outcome of the first response.
_WINNERS = {"a": 1.0, "b": 0.0, "tie": 0.5}
# Arena's words.
_OTHER_WORDS = {"model_a": "a", "model_b": "b", "tie (bothbad)": "tie", "both_bad": "tie", "draw": "tie"}
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_UNKNOWN = "none"


class _LabelledLayout(Layout):
    """This layout also reads preferences: `chosen` and `rejected`, or two sides and a `winner`."""

    names = (*FIELDS, *_RANKED, *_SIDES, "winner")
    shapes = (*Layout.shapes, _RANKED, _SIDES)
    joinable = ("prompt", "winner")

    @property
    def headers(self) -> list[set[str]]:
        return super().headers + (pair_forms.HEADERS if self._reads_logs else [])

    def _rows_in(self, row: Any, file: Path) -> list[Any]:
        return list(map(pair_forms.as_a_pair, super()._rows_in(row, file)))

    def fields_of(self, row: Any, in_table: bool = False) -> dict[str, Any]:
        """Returns a row's fields. It refuses a table's row in which both sides of a preference are lists of texts."""
        fields = super().fields_of(row, in_table)
        cells = [fields.get(name) for name in _RANKED]
        if in_table and all(isinstance(cell, str) and _is_list_of_texts(decode_structure(cell)) for cell in cells):
            raise InputError("'chosen' and 'rejected' hold lists, which could be one response or several; use JSON")
        return fields


class LabelValues:
    """Label values say what a file's labels mean, by the `VALUE=MEANING`s of `--label`."""

    def __init__(self, mappings: Sequence[str]) -> None:
        self._meanings: dict[str, str] = {}
        for mapping in mappings:
            value, equals, meaning = (part.strip().casefold() for part in mapping.rpartition("="))
            if not equals or not meaning or value in self._meanings:
                raise SettingsError(f"--label {mapping}: expected VALUE=MEANING, once per value")
            self._meanings[value] = meaning

    def number(self, value: Any) -> float | None:
        """Returns the number that a label stands for, or None if the label is unknown. Yes is 1, and no is 0."""
        meaning = self._meaning(value)
        if meaning is None:
            return None
        try:
            return as_number(_TRUTH.get(meaning, meaning))
        except InputError:
            if meaning in self._meanings.values():
                raise InputError(f"--label makes {quoted(value)} mean {meaning!r}, and a number is needed") from None
            hint = _label_options(meaning, "1", "0")
            raise InputError(f"{quoted(value)} is no number; say what it means, with {hint}") from None

    def winner(self, value: Any) -> float | None:
        """Returns the first response's outcome in a pair: 1 if it won, 0 if it lost, and 0.5 for a tie.

        `value` is one vote or a list of them. Of several it takes the majority's, or None if there is none.
        """
        votes = value if isinstance(value, list) else [value]
        meanings = [_OTHER_WORDS.get(word, word) for word in map(self._meaning, votes) if word is not None]
        for meaning in meanings:
            if meaning not in _WINNERS:
                raise InputError(
                    f"{quoted(meaning)} is not a, b or tie; say which, with {_label_options(meaning, *_WINNERS)}"
                )
        if not meanings:
            return None
        [(commonest, count)] = Counter(meanings).most_common(1)
        return _WINNERS[commonest] if count > len(meanings) / 2 else None

    def _meaning(self, value: Any) -> str | None:
        """Returns what `--label` makes a value mean, or else its own text in lower case. An unknown label is None."""
        # Tables write NaN for a label that is unknown.
        if is_blank(value) or value != value:
            return None
        spelled = (str(value) if isinstance(value, bool) else as_label(value)).casefold()
        meaning = self._meanings.get(spelled) or self._meanings.get(spelled.removesuffix(".0"), spelled)
        return None if meaning in (_UNKNOWN, "nan") else meaning


class LabelledFile(RolloutFile):
    """A labelled file yields groups whose rollouts have their outcomes and labels.

    A preference becomes a group with outcomes of 1 and 0. `labels` follow `rubric`, and then the row's own.
    """

    layout_type = _LabelledLayout

    def __init__(
        self,
        source: Source,
        mappings: Sequence[str],
        check_group: GroupCheck,
        rubric: Rubric,
        values: LabelValues,
        reading: ReadOptions | None = None,
    ) -> None:
        """Opens the files and checks every row.

        `mappings` are the `NAME=COLUMN`s of `--field`, and `values` says what each label means. `check_group` raises
        `InputError` for a group that the caller could not use.
        """
        self._rubric = rubric
        self._values = values
        self._places_not_text: list[str] = []
        self.has_preferences = False
        self.has_labels = False
        super().__init__(source, mappings, check_group, reading)
        places = list(dict.fromkeys(self._places_not_text))
        if places:
            others = f", and {len(places) - 1} more rows" if len(places) > 1 else ""
            logger.warning("%s%s: a response is a number or a boolean, and is read as text.", places[0], others)

    def _parse_row(self, fields: dict[str, Any], record: Record) -> Row:
        """Returns a row with its outcomes and labels, and notes whether the file has any.

        A preference between responses becomes a whole group, in which the preferred ones have the higher outcome.
        """
        preference_shape = _preference_shape(fields)
        outcome = fields.get("outcome")
        if preference_shape:
            fields = self._preference_as_group(fields, preference_shape, f"{self.name}: {record.place}")
            self.has_preferences = True
        elif not is_blank(outcome):
            with located(field="outcome"):
                if isinstance(outcome, list):
                    fields["outcome"] = [self._values.number(label) for label in outcome]
                else:
                    fields["outcome"] = self._values.number(outcome)
        group, is_whole = parse_row(fields, self._reading)
        if preference_shape:
            group = replace(group, rollouts=_move_shared_turns_to_prompt(group.rollouts))
            if len({rollout.prompt for rollout in group.rollouts}) > 1:
                raise InputError("the responses begin with different prompts")
        if not is_blank(fields.get("labels")):
            with located(field="labels"):
                group = self._with_labels(group, fields["labels"], is_whole=is_whole)
        self.has_labels |= any(rollout.outcome is not None or rollout.labels for rollout in group.rollouts)
        return Row(group, is_whole)

    def _preference_as_group(self, fields: dict[str, Any], shape: tuple[str, ...], place: str) -> dict[str, Any]:
        """Returns a preference's fields as a whole group's: the `responses` of both sides, and their outcomes.

        `shape` names the two fields that hold the sides, such as `chosen` and `rejected`. `place` says where the row is
        in its file, for a warning.
        """
        first_side, second_side = (self._side_responses(fields, name, place) for name in shape)
        if shape == _SIDES and "winner" not in fields:
            raise InputError("field 'winner' is missing; name its column with --field winner=COLUMN")
        with located(field="winner"):
            first_outcome = self._values.winner(fields["winner"]) if shape == _SIDES else 1.0
        outcomes = None
        if first_outcome is not None:
            outcomes = [first_outcome] * len(first_side) + [1 - first_outcome] * len(second_side)
        other_fields = {name: value for name, value in fields.items() if name not in RESPONSE_FIELDS}
        return other_fields | {"responses": first_side + second_side, "outcome": outcomes}

    def _side_responses(self, fields: dict[str, Any], name: str, place: str) -> list[Any]:
        """Returns the responses on one side of a preference, which holds one response or a list of several texts.

        `name` is the side's field, such as `chosen`. `place` says where the row is in its file, for a warning.
        """
        value = fields.get(name)
        if value is None:
            raise InputError(f"field '{name}' is missing")
        if isinstance(value, bool | int | float):
            self._places_not_text.append(place)
            return [json.dumps(value)]
        return list(value) if _is_list_of_texts(value) else [value]

    def _with_labels(self, group: Group, value: Any, *, is_whole: bool) -> Group:
        """Returns the group with each rollout's labels, from the field `labels`.

        `value` is that field. If the row `is_whole`, it lists all of a group's responses, and `value` has an entry for
        each. Otherwise `value` is the labels of the row's one rollout.
        """
        value = decode_structure(value)
        rubric = self._rubric.for_task(group.task).plus(group.rubric)
        texts = [criterion.text for criterion in rubric.criteria]
        entries = as_list(value) if is_whole else [value]
        if len(entries) != len(group.rollouts):
            raise InputError(f"{len(entries)} entries for {len(group.rollouts)} responses")
        rollouts = tuple(
            replace(rollout, labels=self._parse_labels(entry, texts))
            for rollout, entry in zip(group.rollouts, entries, strict=True)
        )
        return replace(group, rollouts=rollouts)

    def _parse_labels(self, value: Any, texts: list[str]) -> tuple[float | None, ...]:
        """Returns one rollout's label for each criterion in `texts`, from a list in that order or a mapping by text."""
        if isinstance(value, Mapping):
            unknown = [key for key in value if key not in texts]
            if unknown:
                raise InputError(f"{quoted(unknown[0])} is not a criterion of the rubric")
            value = [value.get(text) for text in texts]
        if value is None:
            return ()
        cells = value if isinstance(value, list) else [value]
        labels = tuple(map(self._values.number, cells))
        if len(labels) != len(texts):
            raise InputError(f"{len(labels)} labels for {len(texts)} criteria: those of --rubric, and then the row's")
        for label in labels:
            if label is not None and not 0 <= label <= 1:
                hint = _label_options(f"{label:g}", "1", "0")
                raise InputError(f"{label:g} is not from 0 to 1; say what it means, with {hint}")
        return labels


def _preference_shape(fields: dict[str, Any]) -> tuple[str, ...] | None:
    """Returns the two fields that hold a row's preference, or None if the row is no preference.

    Raises `InputError` if a preference has responses in other fields too.
    """
    shapes = [shape for shape in _LabelledLayout.shapes if any(not is_blank(fields.get(name)) for name in shape)]
    if _RANKED not in shapes and _SIDES not in shapes:
        return None
    # Such files as UltraFeedback's repeat the chosen conversation in `messages`.
    if set(shapes) == {_RANKED, ("messages",)}:
        return _RANKED
    if len(shapes) > 1:
        raise InputError(f"fields '{shapes[0][0]}' and '{shapes[1][0]}' are both given; choose with --field")
    return shapes[0]


def _label_options(value: str, *meanings: str) -> str:
    """Returns a `--label` option for each meaning. Only the user knows what a label means, so every choice is named."""
    options = [shlex.quote(f"{value}={meaning}") for meaning in meanings]
    return " or ".join(f"--label {option}" for option in options)


def _move_shared_turns_to_prompt(rollouts: Sequence[Rollout]) -> tuple[Rollout, ...]:
    """Returns the rollouts with the turns that all their responses begin with, up to a user's, moved to the prompt.

    Where conversations part only at a later answer, all before that answer is the prompt.
    """
    turns_by_position = zip(*(rollout.response[:-1] for rollout in rollouts), strict=False)
    cut = 0
    for count, turns in enumerate(turns_by_position, 1):
        if len(set(turns)) != 1:
            break
        if turns[0].role == "user":
            cut = count
    return tuple(
        replace(rollout, prompt=rollout.prompt + rollout.response[:cut], response=rollout.response[cut:])
        for rollout in rollouts
    )


def _is_list_of_texts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)

"""The reward of a row of TRL's tables, which hold only its parts."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from rubricate.core import InputError, located, logger, quoted
from rubricate.inputs.logs.trainers.trl import COLUMNS, StepTable, is_ever_given, number_in
from rubricate.inputs.logs.trainers.trl_weights import Evidence, evidence_in, weights_in
from rubricate.inputs.rewards.logged_numbers import LARGEST, REWARD_COLUMNS, bounded, formula

_UNREAD_NAMED = 3


class TrlReward:
    """A `TrlReward` gives the reward of each row of one run.

    It settles which of the columns `names` count, and what a missing value in them means. `header` has all the
    columns of the run's first row.
    """

    def __init__(self, tables: Sequence[StepTable], names: list[str], header: Sequence[str]) -> None:
        """Works out which weighted sum of columns is the reward, from the advantages in each step's table.

        `names` are the columns of numbers that may be rewards, and `header` has all the columns of the run's first row.
        """
        _check_magnitudes(tables, names)
        # Where the total is logged too, its parts are then the ones that are found to be copies.
        names = sorted(names, key=lambda name: name.lower() not in REWARD_COLUMNS)
        never_given = [name for name in names if not is_ever_given(tables, name)]
        evidence = evidence_in(tables, names)
        has_one_candidate = len(set(header) - COLUMNS) == 1
        inferred_weights = weights_in(evidence)
        if inferred_weights:
            self._weights = inferred_weights
        elif has_one_candidate:
            self._weights = {names[0]: 1.0}
        else:
            self._weights = {_only_possible_reward(tables, evidence): 1.0}
        # The reward functions come first, so a constant column before one that counts is a reward too.
        last_weighted = max(map(names.index, self._weights))
        constant = [name for name in names[:last_weighted] if name not in evidence.differing]
        self._functions = [name for name in names if name in (*self._weights, *constant, *never_given)]
        self._allowed_gaps = {
            split: _allowed_gaps(tables, split, self._functions, never_given) for split in ("train", "eval")
        }
        if len(names) > 1 or self._weights != {names[0]: 1}:
            self._log_formula(names, is_inferred=bool(inferred_weights))

    def _log_formula(self, names: list[str], *, is_inferred: bool) -> None:
        """Tells the user which sum of the columns `names` is taken as the reward, and on what grounds."""
        basis = "as the advantages show" if is_inferred else "the only column that can be"
        others = [name for name in names if name not in self._weights]
        left_out = f" No advantage depends on {', '.join(map(quoted, others))}." if others and is_inferred else ""
        logger.info("The reward is %s, %s.%s", formula(self._weights), basis, left_out)

    def of(self, row: Mapping[str, Any], split: str) -> tuple[float | None, str | None]:
        """Returns a row's reward, the weighted sum of its reward columns, or else None and the reason that it has none.

        `split` is "train" or "eval". Each has its own sets of columns that a row may lack and still be scored.
        """
        total = 0.0
        missing = []
        for name in self._functions:
            number = number_in(row.get(name))
            if number is None or math.isnan(number):
                missing.append(name)
            else:
                total += self._weights.get(name, 0) * number
        if not missing or frozenset(missing) in self._allowed_gaps[split]:
            return total, None
        cause = f"the log has no {' or '.join(map(quoted, missing))} for it."
        if len(missing) < len(self._functions):
            weights = {name: self._weights.get(name, 1) for name in self._functions}
            cause += f" If that is by design, pass --field 'reward={formula(weights, optional=missing)}'."
        return None, cause


def _check_magnitudes(tables: Sequence[StepTable], names: list[str]) -> None:
    """Raises `InputError` for the first reward or advantage that is too large to compute with.

    `names` are the columns that may be rewards.
    """
    for table in tables:
        for name in (*names, "advantage"):
            values = np.asarray(table.columns[name])
            too_large = values[np.abs(values) > LARGEST]
            if too_large.size:
                with located(f"step {table.step}"), located(field=name):
                    bounded(float(too_large[0]))


def _only_possible_reward(tables: Sequence[StepTable], evidence: Evidence) -> str:
    """Returns the reward's column where the advantages settle nothing, if only one can be meant.

    `evidence` holds the candidate columns and the advantages, in whole groups. It raises `InputError` if several
    columns could be meant, or if the advantages fit no sum of them.
    """
    names = evidence.names
    if names[0].lower() in REWARD_COLUMNS:
        return names[0]
    is_contradicted = evidence.advantages.any()
    if not is_contradicted:
        # The first column is a reward. If it ties wherever the advantages do, they rule out any that does not.
        ruled_out = [] if names[0] in evidence.differing else evidence.differing
        changing = [name for name in names if name not in ruled_out and _ever_changes(tables, name)]
        if len(changing) <= 1:
            return changing[0] if changing else names[0]
    cause = "no single weighted sum of them explains" if is_contradicted else "no whole group differs in"
    example = formula(dict(zip(names, (1, 0.5), strict=False)))
    unread = [
        f" {quoted(name)} is not read, as it holds {cell}." for table in tables for name, cell in table.unread.items()
    ]
    raise InputError(
        f"TRL logs rewards and extras alike, and which of the columns {quoted(names)} are rewards does not show: "
        f"{cause} 'advantage'.{''.join(unread[:_UNREAD_NAMED])} "
        f"Name the rewards with their weights, as in --field 'reward={example}'"
    )


def _ever_changes(tables: Sequence[StepTable], name: str) -> bool:
    """Returns whether a column has more than one value in the whole run."""
    values = np.concatenate([table.columns[name] for table in tables])
    return len(np.unique(values[~np.isnan(values)])) > 1


def _allowed_gaps(
    tables: Sequence[StepTable], split: str, functions: list[str], never_given: list[str]
) -> set[frozenset[str]]:
    """Returns the sets of functions that a row may lack and still be scored.

    A function gives no value both when it fails and when a row is of another task. A row of another task has some other
    function in its place. So a row is unscored if some row has all of its rewards, and more.
    `functions` are the columns of the reward functions, and `never_given` are the columns with no value in the whole
    run. Only the rows of `split`, "train" or "eval", are looked at.
    """
    patterns = set()
    for table in tables:
        is_missing = np.isnan([table.columns[name][table.rows_of(split)] for name in functions])
        patterns |= set(map(tuple, is_missing.T.tolist()))
    gaps = {frozenset(compress(functions, pattern)) for pattern in patterns}
    minimal_gaps = {gap for gap in gaps if not any(other < gap for other in gaps)}
    return {gap for gap in minimal_gaps if gap.isdisjoint(never_given) and len(gap) < len(functions)}

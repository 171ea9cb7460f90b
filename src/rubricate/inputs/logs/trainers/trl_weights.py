"""Which columns of TRL's tables are rewards, and their weights, as the `advantage` column shows.

A table has a column for each reward function, and then any extras that those functions logged. TRL weighs the rewards,
adds them up, and subtracts the group's mean. By its settings it then divides by the spread of the group, by that of the
batch, or by nothing. So within a group the advantages are in proportion to the weighted sum, less its mean.
Under `normalize_then_sum` the same holds, once each reward is standardized within its group.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rubricate.inputs.logs.trainers.trl import StepTable, is_balanced

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_MOST_ROWS = 65_536
# TRL adds this to a spread before it divides by it.
_EPSILON = 1e-4
# The share of variance that may stay unexplained, and the share of groups that may not fit, as in a rounded export.
_UNEXPLAINED, _MISFITS = 1e-3, 0.02
# TRL computes in float32, so a smaller share of variance is nothing.
_NOTHING = 1e-9
# A column that others explain but for this share of its variance is their copy.
_COPIED = 1e-5


@dataclass(frozen=True)
class Evidence:
    """Rows of whole groups. `raw` and `standardized` have a column for each of `names`, less the group's mean."""

    names: list[str]
    raw: Floats
    standardized: Floats
    advantages: Floats
    groups: Indices
    tables: Indices

    @property
    def differing(self) -> list[str]:
        """The columns that differ within some group. No other has a part in any advantage."""
        return [name for name, column in zip(self.names, self.raw.T, strict=True) if column.any()]


@dataclass(frozen=True)
class _Hypothesis:
    """That a weighted sum of `values` is in proportion to `advantages`, by one factor for each of the `units`."""

    values: Floats
    advantages: Floats
    units: Indices

    def sums(self, terms: Floats) -> Floats:
        return np.bincount(self.units, terms).astype(float)

    def with_columns(self, columns: Sequence[int]) -> "_Hypothesis":
        return replace(self, values=self.values[:, columns])

    def solutions(self) -> tuple[Floats, Floats]:
        """Returns the share of variance that each of some weightings leaves unexplained, and those, best first."""
        spreads = np.linalg.norm(self.values, axis=0)
        orthogonal, triangle = np.linalg.qr(self.values / spreads)
        lengths = np.sqrt(self.sums(self.advantages**2))
        along = np.column_stack([_ratio(self.sums(column * self.advantages), lengths) for column in orthogonal.T])
        shares, weightings = np.linalg.eigh(np.eye(len(spreads)) - along.T @ along)
        return shares, np.linalg.solve(triangle, weightings).T / spreads

    def spreads(self, weights: Floats) -> tuple[Floats, Floats]:
        """Returns the spread of the rewards and that of the advantages, in each unit whose rollouts differ."""
        of_rewards, of_advantages = _spreads(self.values @ weights, self.units), _spreads(self.advantages, self.units)
        differ = (of_rewards > 0) & (of_advantages > 0)
        return of_rewards[differ], of_advantages[differ]

    def holds_for(self, weights: Floats) -> bool:
        totals = self.values @ weights
        lengths = np.sqrt(self.sums(totals**2)), np.sqrt(self.sums(self.advantages**2))
        # Rewards that cancel each other leave a little, by rounding.
        telling = (lengths[0] > _UNEXPLAINED * lengths[0].max()) | (lengths[1] > _UNEXPLAINED * lengths[1].max())
        cosines = _ratio(self.sums(totals * self.advantages), lengths[0] * lengths[1])[telling]
        return bool(np.mean(cosines < 1 - _UNEXPLAINED) <= _MISFITS)


def evidence_in(tables: Sequence[StepTable], names: list[str]) -> Evidence:
    """Takes tables from all over a long run, as a reward may be constant for much of it."""
    stride = 1 + sum(len(table.prompts) for table in tables) // _MOST_ROWS
    blocks, group_numbers, table_numbers = [np.zeros((0, len(names) + 1))], [], []
    for table_number, table in enumerate(tables[::stride]):
        numbers = np.column_stack([table.columns[name] for name in (*names, "advantage")])
        for rows in _whole_groups(table):
            blocks.append(numbers[rows])
            group_numbers += [len(blocks)] * len(rows)
            # An evaluation's batches are not those of training.
            table_numbers += [2 * table_number + (rows[0] >= table.trained)] * len(rows)
    numbers, groups = np.concatenate(blocks), np.array(group_numbers, np.intp)
    values, advantages = numbers[:, :-1], numbers[:, -1:]
    # TRL counts a missing reward as 0. A row with no reward at all gets the advantage 0, and shows nothing.
    kept = ~(np.isnan(values).any(axis=1) & (advantages[:, 0] == 0))
    raw, standardized, advantages = (
        _centred(np.nan_to_num(columns[kept]), groups[kept])
        for columns in (values, _standardized(values, groups), advantages)
    )
    return Evidence(names, raw, standardized, advantages[:, 0], groups[kept], np.array(table_numbers, np.intp)[kept])


def weights_in(evidence: Evidence) -> dict[str, float] | None:
    """Returns the weight of each column that counts, or None if the advantages do not settle that."""
    if not evidence.advantages.any():
        return None
    for values in (evidence.raw, evidence.standardized):
        hypotheses = [_Hypothesis(values, evidence.advantages, units) for units in (evidence.groups, evidence.tables)]
        columns = _independent(values)
        weights = _fitted(hypotheses[0], columns)
        if weights is None:
            weights = _fitted(hypotheses[1], columns)
        if weights is not None:
            weights *= _scale(hypotheses, weights)
        else:
            weights = _unweighted(hypotheses[0], columns)
        if weights is not None:
            return {name: float(f"{w:.3g}") for name, w in zip(evidence.names, weights, strict=True) if w}
    return None


def _whole_groups(table: StepTable) -> Iterator[list[int]]:
    groups = defaultdict(list)
    for row in range(len(table.prompts)):
        groups[table.group_of(row)].append(row)
    advantages = table.columns["advantage"]
    return (rows for rows in groups.values() if is_balanced([advantages[row] for row in rows]))


def _ratio(above: Floats, below: Floats) -> Floats:
    ratios = np.zeros(above.shape)
    np.divide(above, below, out=ratios, where=below > 0)
    return ratios


def _centred(values: Floats, groups: Indices) -> Floats:
    """Returns each value less its group's mean. What is missing is in no mean, and stays missing."""
    centred = np.empty_like(values)
    for at, column in enumerate(values.T):
        means = _ratio(np.bincount(groups, np.nan_to_num(column)).astype(float), _counts(column, groups))
        centred[:, at] = column - means[groups]
    return np.where(np.abs(centred) <= _NOTHING * np.abs(values), 0, centred)


def _counts(column: Floats, groups: Indices) -> Floats:
    return np.bincount(groups, ~np.isnan(column)).astype(float)


def _spreads(centred: Floats, groups: Indices) -> Floats:
    squares = np.bincount(groups, np.nan_to_num(centred) ** 2).astype(float)
    return np.sqrt(_ratio(squares, _counts(centred, groups) - 1))


def _standardized(values: Floats, groups: Indices) -> Floats:
    centred = _centred(values, groups)
    return np.column_stack([column / (_spreads(column, groups) + _EPSILON)[groups] for column in centred.T])


def _independent(values: Floats) -> list[int]:
    """Returns the columns that those before them do not add up to. An extra may be a copy of a reward, or a total."""
    columns: list[int] = []
    for at, column in enumerate(values.T):
        earlier = values[:, columns] / np.linalg.norm(values[:, columns], axis=0)
        rest = column - earlier @ np.linalg.lstsq(earlier, column, rcond=None)[0]
        if rest @ rest > _COPIED * (column @ column):
            columns.append(at)
    return columns


def _fitted(hypothesis: _Hypothesis, columns: list[int]) -> Floats | None:
    """Returns the weights, up to a factor, if one weighting and no other explains the advantages."""
    if not columns:
        return None
    shares, _ = hypothesis.with_columns(columns).solutions()
    noise = 2 * max(shares[0], _NOTHING)
    if shares[0] > _UNEXPLAINED or (shares[1:] < 10 * noise).any():
        return None
    for column in reversed(columns):
        others = [other for other in columns if other != column]
        if others and hypothesis.with_columns(others).solutions()[0][0] <= noise:
            columns = others
    weights = np.zeros(hypothesis.values.shape[1])
    weights[columns] = hypothesis.with_columns(columns).solutions()[1][0]
    return next((signed for signed in (weights, -weights) if hypothesis.holds_for(signed)), None)


def _unweighted(hypothesis: _Hypothesis, columns: list[int]) -> Floats | None:
    """Groups of two show no weights, and nor do rewards that never meet in a group. TRL's default may still fit."""
    fitting = []
    for count in range(1, len(columns) + 1):
        weights = np.zeros(hypothesis.values.shape[1])
        weights[columns[:count]] = 1
        if hypothesis.holds_for(weights):
            fitting.append(weights)
    return fitting[0] if len(fitting) == 1 else None


def _scale(hypotheses: Sequence[_Hypothesis], weights: Floats) -> float:
    """Returns the factor that makes the weights TRL's own, or else the one that makes the largest 1.

    Dividing by a spread hides that factor, but for the epsilon: it leaves the advantages' own spread just short of 1.
    """
    largest = float(np.abs(weights).max())
    if np.count_nonzero(weights) == 1:
        return 1 / largest
    for hypothesis in hypotheses:
        of_rewards, of_advantages = hypothesis.spreads(weights)
        if abs(np.median(of_advantages) - 1) < _MISFITS:
            factors = _ratio(_EPSILON * of_advantages, (1 - of_advantages) * of_rewards)
            tolerance = _MISFITS
            break
    else:
        # Undivided advantages have one factor in all tables. Those divided by the batch's spread do not.
        of_rewards, of_advantages = hypotheses[-1].spreads(weights)
        factors, tolerance = of_advantages / of_rewards, _UNEXPLAINED
    low, factor, high = np.quantile(factors, [0.1, 0.5, 0.9])
    # Rounded advantages give factors that disagree, though only where the spreads differ.
    if high - low < tolerance * factor and len(np.unique(np.log(of_rewards).round(3))) > 2:
        return float(f"{factor * largest:.2g}") / largest
    return 1 / largest

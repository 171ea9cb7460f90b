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
_UNEXPLAINED = 1e-3
_MISFITS = 0.02
# TRL computes in float32, so a smaller share of variance is nothing.
_NOTHING = 1e-9
# A column that others explain but for this share of its variance is their copy.
_COPIED = 1e-5


@dataclass(frozen=True)
class Evidence:
    """The evidence is the rows of whole groups, as arrays.

    `raw` and `standardized` have a column for each of `names`, less the group's mean. `groups` and `tables` have the
    number of each row's group and of its table.
    """

    names: list[str]
    raw: Floats
    standardized: Floats
    advantages: Floats
    groups: Indices
    tables: Indices

    @property
    def differing(self) -> list[str]:
        """Returns the columns that differ within some group. No other has a part in any advantage."""
        return [name for name, column in zip(self.names, self.raw.T, strict=True) if column.any()]


@dataclass(frozen=True)
class _Hypothesis:
    """A hypothesis says that a weighted sum of `values` is in proportion to `advantages`.

    `units` has the number of each row's group or table, and each unit has its own factor.
    """

    values: Floats
    advantages: Floats
    units: Indices

    def unit_sums(self, terms: Floats) -> Floats:
        """Returns the sum of `terms` within each unit."""
        return np.bincount(self.units, terms).astype(float)

    def with_columns(self, columns: Sequence[int]) -> "_Hypothesis":
        return replace(self, values=self.values[:, columns])

    def solutions(self) -> tuple[Floats, Floats]:
        """Returns the share of variance that each of some weightings leaves unexplained, and those, best first.

        A weighting has a weight for each column of `values`. It explains the advantages as far as its weighted sum is
        in proportion to them within each unit, which is a group or one step's table.
        """
        spreads = np.linalg.norm(self.values, axis=0)
        orthogonal, triangle = np.linalg.qr(self.values / spreads)
        lengths = np.sqrt(self.unit_sums(self.advantages**2))
        # How far each orthogonal column goes in the direction of the advantages, within each unit.
        projections = np.column_stack(
            [_ratio(self.unit_sums(column * self.advantages), lengths) for column in orthogonal.T]
        )
        unexplained = np.eye(len(spreads)) - projections.T @ projections
        shares, weightings = np.linalg.eigh(unexplained)
        return shares, np.linalg.solve(triangle, weightings).T / spreads

    def least_unexplained(self) -> float:
        """Returns the share of variance that the best weighting leaves unexplained."""
        shares, _ = self.solutions()
        return float(shares[0])

    def spreads(self, weights: Floats) -> tuple[Floats, Floats]:
        """Returns the spread of the rewards and that of the advantages, in each unit whose rollouts differ."""
        reward_spreads = _spreads(self.values @ weights, self.units)
        advantage_spreads = _spreads(self.advantages, self.units)
        differ = (reward_spreads > 0) & (advantage_spreads > 0)
        return reward_spreads[differ], advantage_spreads[differ]

    def holds_for(self, weights: Floats) -> bool:
        """Returns whether, in nearly every unit, the rewards under these weights point the way of the advantages.

        A unit is a group or one step's table. `weights` has a weight for each column of `values`.
        """
        rewards = self.values @ weights
        reward_lengths = np.sqrt(self.unit_sums(rewards**2))
        advantage_lengths = np.sqrt(self.unit_sums(self.advantages**2))
        # Rewards that cancel each other leave a little, by rounding.
        rewards_differ = reward_lengths > _UNEXPLAINED * reward_lengths.max()
        advantages_differ = advantage_lengths > _UNEXPLAINED * advantage_lengths.max()
        cosines = _ratio(self.unit_sums(rewards * self.advantages), reward_lengths * advantage_lengths)
        is_misfit = cosines[rewards_differ | advantages_differ] < 1 - _UNEXPLAINED
        return bool(np.mean(is_misfit) <= _MISFITS)


def evidence_in(tables: Sequence[StepTable], names: list[str]) -> Evidence:
    """Returns the evidence on the columns `names` in a run's tables.

    Of a long run it takes tables from all over, as a reward may be constant for much of it.
    The evidence is those columns and the advantages, each less its group's mean, in the groups that were logged whole.
    The reward's weights are worked out from it.
    """
    stride = 1 + sum(len(table.prompts) for table in tables) // _MOST_ROWS
    blocks = [np.zeros((0, len(names) + 1))]
    group_numbers = []
    table_numbers = []
    for table_number, table in enumerate(tables[::stride]):
        numbers = np.column_stack([table.columns[name] for name in (*names, "advantage")])
        for rows in _whole_groups(table):
            blocks.append(numbers[rows])
            group_numbers += [len(blocks)] * len(rows)
            # An evaluation's batches are not those of training.
            is_evaluation = rows[0] >= table.trained
            table_numbers += [2 * table_number + int(is_evaluation)] * len(rows)
    numbers = np.concatenate(blocks)
    groups = np.array(group_numbers, np.intp)
    values = numbers[:, :-1]
    advantages = numbers[:, -1:]
    # TRL counts a missing reward as 0. A row with no reward at all gets the advantage 0, and shows nothing.
    is_informative = ~(np.isnan(values).any(axis=1) & (advantages[:, 0] == 0))

    def centre_informative(columns: Floats) -> Floats:
        return _centred(np.nan_to_num(columns[is_informative]), groups[is_informative])

    return Evidence(
        names,
        raw=centre_informative(values),
        standardized=centre_informative(_standardized(values, groups)),
        advantages=centre_informative(advantages)[:, 0],
        groups=groups[is_informative],
        tables=np.array(table_numbers, np.intp)[is_informative],
    )


def weights_in(evidence: Evidence) -> dict[str, float] | None:
    """Returns the weight of each column that counts, or None if the advantages do not settle that.

    `evidence` holds the logged columns and the advantages of whole groups. A column counts if it is part of the
    weighted sum from which TRL made the advantages.
    """
    if not evidence.advantages.any():
        return None
    for values in (evidence.raw, evidence.standardized):
        by_group = _Hypothesis(values, evidence.advantages, evidence.groups)
        by_table = _Hypothesis(values, evidence.advantages, evidence.tables)
        columns = _independent_columns(values)
        weights = _fit_weights(by_group, columns)
        if weights is None:
            weights = _fit_weights(by_table, columns)
        if weights is not None:
            weights *= _scale_factor(by_group, by_table, weights)
        else:
            weights = _equal_weights(by_group, columns)
        if weights is not None:
            named_weights = zip(evidence.names, weights, strict=True)
            return {name: float(f"{weight:.3g}") for name, weight in named_weights if weight}
    return None


def _whole_groups(table: StepTable) -> Iterator[list[int]]:
    """Returns the rows of each group whose advantages add up to 0, which shows that none of it was cut off."""
    groups = defaultdict(list)
    for row in range(len(table.prompts)):
        groups[table.group_of(row)].append(row)
    advantages = table.columns["advantage"]
    return (rows for rows in groups.values() if is_balanced([advantages[row] for row in rows]))


def _ratio(numerators: Floats, denominators: Floats) -> Floats:
    """Returns each quotient, or 0 where the denominator is not positive."""
    ratios = np.zeros(numerators.shape)
    np.divide(numerators, denominators, out=ratios, where=denominators > 0)
    return ratios


def _centred(values: Floats, groups: Indices) -> Floats:
    """Returns each value less its group's mean. What is missing is in no mean, and stays missing.

    `groups` has the number of each row's group, and each column of `values` is centred apart.
    """
    centred = np.empty_like(values)
    for index, column in enumerate(values.T):
        totals = np.bincount(groups, np.nan_to_num(column)).astype(float)
        means = _ratio(totals, _counts(column, groups))
        centred[:, index] = column - means[groups]
    return np.where(np.abs(centred) <= _NOTHING * np.abs(values), 0, centred)


def _counts(column: Floats, groups: Indices) -> Floats:
    """Returns how many values each group has in a column, less the missing ones."""
    return np.bincount(groups, ~np.isnan(column)).astype(float)


def _spreads(centred: Floats, groups: Indices) -> Floats:
    """Returns each group's sample standard deviation, from a column that is already less its groups' means."""
    squares = np.bincount(groups, np.nan_to_num(centred) ** 2).astype(float)
    return np.sqrt(_ratio(squares, _counts(centred, groups) - 1))


def _standardized(values: Floats, groups: Indices) -> Floats:
    """Returns each value less its group's mean, over its group's spread, as under `normalize_then_sum`."""
    centred = _centred(values, groups)
    return np.column_stack([column / (_spreads(column, groups) + _EPSILON)[groups] for column in centred.T])


def _independent_columns(values: Floats) -> list[int]:
    """Returns the indices of the columns that are no weighted sum of those before them.

    An extra, which is a column that is logged beside the rewards, may be a copy of a reward, or a total.
    """
    columns: list[int] = []
    for index, column in enumerate(values.T):
        earlier = values[:, columns] / np.linalg.norm(values[:, columns], axis=0)
        coefficients = np.linalg.lstsq(earlier, column, rcond=None)[0]
        residual = column - earlier @ coefficients
        if residual @ residual > _COPIED * (column @ column):
            columns.append(index)
    return columns


def _fit_weights(hypothesis: _Hypothesis, columns: list[int]) -> Floats | None:
    """Returns the weights, up to a factor, if one weighting and no other explains the advantages.

    `hypothesis` holds the logged values, and the advantages to which their weighted sum should be in proportion.
    `columns` are the indices of those that may have a weight. All others get 0.
    """
    if not columns:
        return None
    shares, _ = hypothesis.with_columns(columns).solutions()
    noise = 2 * max(shares[0], _NOTHING)
    if shares[0] > _UNEXPLAINED or (shares[1:] < 10 * noise).any():
        return None
    # A column is dropped if the others explain the advantages as well without it.
    for column in reversed(columns):
        others = [other for other in columns if other != column]
        if others and hypothesis.with_columns(others).least_unexplained() <= noise:
            columns = others
    weights = np.zeros(hypothesis.values.shape[1])
    _, weightings = hypothesis.with_columns(columns).solutions()
    weights[columns] = weightings[0]
    return next((signed for signed in (weights, -weights) if hypothesis.holds_for(signed)), None)


def _equal_weights(hypothesis: _Hypothesis, columns: list[int]) -> Floats | None:
    """Returns a weight of 1 for each of the first few columns, if just one such choice explains the advantages.

    Groups of two show no weights, and nor do rewards that never meet in a group. TRL's default may still fit.
    `hypothesis` holds the logged values and the advantages. `columns` are the indices of those that may count.
    """
    fitting = []
    for count in range(1, len(columns) + 1):
        weights = np.zeros(hypothesis.values.shape[1])
        weights[columns[:count]] = 1
        if hypothesis.holds_for(weights):
            fitting.append(weights)
    return fitting[0] if len(fitting) == 1 else None


def _scale_factor(by_group: _Hypothesis, by_table: _Hypothesis, weights: Floats) -> float:
    """Returns the factor that makes the weights TRL's own, or else the one that makes the largest 1.

    Dividing by a spread hides that factor, but for the epsilon: it leaves the advantages' own spread just short of 1.
    `weights` are right but for this factor. `by_group` and `by_table` hold the same logged values and advantages,
    divided into groups and into steps' tables.
    """
    largest = float(np.abs(weights).max())
    if np.count_nonzero(weights) == 1:
        return 1 / largest
    for hypothesis in (by_group, by_table):
        reward_spreads, advantage_spreads = hypothesis.spreads(weights)
        if abs(np.median(advantage_spreads) - 1) < _MISFITS:
            factors = _ratio(_EPSILON * advantage_spreads, (1 - advantage_spreads) * reward_spreads)
            tolerance = _MISFITS
            break
    else:
        # Undivided advantages have one factor in all tables. Those divided by the batch's spread do not.
        reward_spreads, advantage_spreads = by_table.spreads(weights)
        factors = advantage_spreads / reward_spreads
        tolerance = _UNEXPLAINED
    low, factor, high = np.quantile(factors, [0.1, 0.5, 0.9])
    # Rounded advantages give factors that disagree, though only where the spreads differ.
    if high - low < tolerance * factor and len(np.unique(np.log(reward_spreads).round(3))) > 2:
        return float(f"{factor * largest:.2g}") / largest
    return 1 / largest

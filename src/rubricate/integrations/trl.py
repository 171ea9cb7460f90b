"""Rewards for TRL's GRPO trainers. docs/reference/trl.md describes them."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from rubricate.core import Score, SettingsError, quoted
from rubricate.inputs.rows.parsing import parse_outcomes
from rubricate.integrations.adapter import Adapter
from rubricate.integrations.common.flat_batches import Completion, groups_in, samples_in
from rubricate.integrations.common.neutral_rewards import with_the_mean
from rubricate.integrations.common.processes import (
    gather_from_all,
    on_first_process,
    own_part,
    rank_and_count,
    score_together,
)
from rubricate.integrations.trl_async import AsyncLoop, loop_that_calls
from rubricate.integrations.turns.trl_thinking import tokens_of, with_marks
from rubricate.integrations.turns.trl_turns import with_tools, with_turns_decoded
from rubricate.scoring.scorer import BaseScorer

__all__ = ["attach", "reward_function"]


def attach(trainer: Any, scorer: BaseScorer[Any], *, weight: float = 1.0) -> None:
    """Adds `scorer` to the rewards of a `GRPOTrainer` that has not begun to train.

    The trainer is changed in place. An unscored rollout then gets zero advantage, and loses its other rewards too.

    Args:
        trainer: The `GRPOTrainer`. If the scorer is already among its rewards, it is not added twice.
        scorer: A `Scorer` or a `RemoteScorer`.
        weight: The weight of this reward in the trainer's `reward_weights`.

    Raises:
        SettingsError: The trainer is of another kind, or `weight` is no finite number, or it is given for a scorer
            that the trainer already has.
    """
    if not _is_grpo_trainer(trainer):
        raise SettingsError(
            f"attach takes a GRPOTrainer, not {type(trainer).__name__}. "
            "For AsyncGRPOTrainer, pass reward_function(scorer) in its reward_funcs"
        )
    if not isinstance(weight, int | float) or not math.isfinite(weight):
        raise SettingsError(f"'weight' is {quoted(weight)}: expected a number")
    reward = _existing_reward(trainer, scorer)
    if reward is None:
        reward = _add_reward(trainer, scorer, weight)
    elif weight != 1:
        raise SettingsError("this scorer is already among the trainer's rewards; set its weight in reward_weights")
    reward.join(trainer)


def _existing_reward(trainer: Any, scorer: BaseScorer[Any]) -> "RewardFunction | None":
    for function in trainer.reward_funcs:
        if isinstance(function, RewardFunction) and function.scorer is scorer:
            return function
    return None


def _add_reward(trainer: Any, scorer: BaseScorer[Any], weight: float) -> "RewardFunction":
    """Adds a reward function for the scorer to the trainer, with a number after its name if that is taken."""
    import torch

    reward = RewardFunction(scorer)
    namesakes = sum(name.startswith(reward.__name__) for name in trainer.reward_func_names)
    if namesakes:
        reward.__name__ += f"_{namesakes + 1}"
    # New lists, because the trainer holds the very ones that its caller passed.
    trainer.reward_funcs = [*trainer.reward_funcs, reward]
    trainer.reward_func_names = [*trainer.reward_func_names, reward.__name__]
    trainer.reward_processing_classes = [*trainer.reward_processing_classes, None]
    trainer.reward_weights = torch.cat([trainer.reward_weights, trainer.reward_weights.new_tensor([weight])])
    return reward


def reward_function(
    scorer: BaseScorer[Any], *, num_generations: int | None = None, fill_unscored: bool = False
) -> Callable[..., list[float | None]]:
    """Returns a picklable function for the `reward_funcs` of a `GRPOTrainer` or an `AsyncGRPOTrainer`.

    The function takes TRL's `prompts`, `completions` and keyword arguments. It returns a reward for each completion,
    or None for one that is unscored.

    Args:
        scorer: A `Scorer` or a `RemoteScorer`.
        num_generations: The size of a group, for use inside a reward function of your own. Without it, a new prompt
            starts a new group. Directly in `reward_funcs`, the trainer's own size is used.
        fill_unscored: Whether an unscored rollout gets its group's mean in place of None.

    Raises:
        SettingsError: `num_generations` is neither None nor a positive integer.
    """
    if not isinstance(num_generations, int | None) or (num_generations is not None and num_generations < 1):
        raise SettingsError(f"'num_generations' is {quoted(num_generations)}: expected a count")
    return RewardFunction(scorer, num_generations, fill_unscored=fill_unscored)


class RewardFunction:
    """A scorer as one of TRL's reward functions. `attach` and `reward_function` make it.

    Args:
        scorer: A `Scorer` or a `RemoteScorer`.
        group_size: The number of completions in a group, where no trainer gives it.
        fill_unscored: Whether an unscored rollout gets its group's mean in place of None.

    Attributes:
        listeners: Functions that are called with each batch's groups and their scores, from all processes.
    """

    def __init__(self, scorer: BaseScorer[Any], group_size: int | None = None, fill_unscored: bool = False) -> None:
        self._monitor = Adapter(scorer).monitor
        self.__name__ = "rubricate"
        self.scorer = scorer
        self.listeners: list[Callable[[list[dict[str, Any]], list[list[Score]]], None]] = []
        self._group_size = group_size
        self._fill_unscored = fill_unscored
        self._trainer: Any = None
        self._loop: AsyncLoop | None = None
        self._is_first_call = True
        self._unscored_rows: list[int] = []
        self._last_step: int | None = None
        self._run_metrics: dict[str, float] = {}
        self._tokens_of = lru_cache(1)(tokens_of)

    def __reduce__(self) -> tuple[Any, ...]:
        return RewardFunction, (self.scorer, self._group_size, self._fill_unscored)

    @property
    def reads_other_columns(self) -> bool:
        """Whether a check asks for the data set's other columns.

        They go to every process, and may hold images, so they are passed on only for a check that asks.
        """
        return self.scorer.reads_other_columns

    def join(self, trainer: Any) -> None:
        """Patches a `GRPOTrainer` so that a rollout that is unscored here loses its other rewards too.

        TRL gives zero advantage only to a row that no function scored. Joining the same trainer again does nothing.
        """
        if self._trainer is trainer:
            return
        self._trainer = trainer
        self._last_step = None
        calculate_rewards = trainer._calculate_rewards

        def with_unscored_rows_cleared(*arguments: Any, **options: Any) -> Any:
            rewards = calculate_rewards(*arguments, **options)
            rewards[self._unscored_rows] = math.nan
            return rewards

        trainer._calculate_rewards = with_unscored_rows_cleared

    def _join_loop(self, async_loop: AsyncLoop) -> None:
        """Patches the loop of an `AsyncGRPOTrainer` so that a rollout that is unscored here loses its other rewards.

        The loop scores one group at a time, into a matrix with a row for each reward function.
        """
        self._loop = async_loop
        self._group_size = async_loop.num_generations
        calculate_rewards = async_loop.loop._calculate_rewards

        async def with_unscored_columns_cleared(group: Any) -> Any:
            rewards = await calculate_rewards(group)
            rewards[:, self._unscored_rows] = math.nan
            return rewards

        async_loop.loop._calculate_rewards = with_unscored_columns_cleared

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float | None]:
        """Returns a reward for each of this process's completions, or None for one that is unscored.

        `columns` are TRL's other keyword arguments, which include the data set's columns. Every process must make
        this call for every batch.
        """
        # TRL passes no group size and no evaluation flag, but this method leads to the trainer that knows both.
        log_metric = columns.get("log_metric")
        caller: Any = getattr(log_metric, "__self__", None)
        is_direct = _is_grpo_trainer(caller) and self in caller.reward_funcs
        trainer = caller if is_direct else None
        # Joining takes effect with the next batch, so in this one an unscored rollout keeps its other rewards.
        fill_unscored = self._fill_unscored
        if trainer is not None and trainer is not self._trainer:
            fill_unscored = fill_unscored or len(trainer.reward_funcs) > 1
            self.join(trainer)
        elif caller is None and self._is_first_call:
            async_loop = loop_that_calls(self)
            if async_loop:
                fill_unscored = True
                self._join_loop(async_loop)
        self._is_first_call = False

        local_samples = self._samples(prompts, completions, columns, caller or self._trainer or self._loop)
        by_process = gather_from_all(local_samples)
        all_samples = [sample for samples in by_process for sample in samples]
        groups = self._groups(all_samples, caller, columns)
        scored = self._score(groups, trainer)

        rewards: list[float | None] = []
        for scores in scored:
            if fill_unscored:
                rewards += with_the_mean(scores)
            else:
                rewards += [score.reward for score in scores]
        all_scores = [score for scores in scored for score in scores]
        self._unscored_rows = [index for index, score in enumerate(all_scores) if score.reward is None]
        self._report(groups, scored, log_metric)
        return own_part(rewards, by_process)

    def _samples(
        self, prompts: Sequence[Any], completions: Sequence[Any], columns: dict[str, Any], trainer: Any
    ) -> list[Completion]:
        """Returns a sample for each completion, with the tools, turns and thinking marks that the trainer shows.

        A sample is the mapping of the fields that scoring reads. `columns` are TRL's other keyword arguments.
        """
        samples = samples_in(prompts, completions, columns, with_others=self.reads_other_columns)
        samples = with_tools(samples, columns.get("environment"), trainer)
        tokens = self._tokens_of(trainer)
        if tokens is None:
            return samples
        ids = columns.get("completion_ids")
        if ids is not None:
            samples = with_turns_decoded(samples, completions, ids, trainer, tokens)
        return with_marks(samples, completions, ids, tokens)

    def _score(self, groups: list[dict[str, Any]], trainer: Any) -> list[list[Score]]:
        """Returns each group's scores. In training, it also tells the run where training begins and a step ends."""
        if trainer is None or not trainer.model.training:
            return score_together(self.scorer, groups)
        step = trainer.state.global_step
        arguments = trainer.args
        if self._last_step is None or step < self._last_step:
            on_first_process(lambda: self.scorer.begin_training(step, Path(arguments.output_dir)))
        self._last_step = step
        scored = score_together(self.scorer, groups)
        # A service that is away would keep the trainer waiting once more.
        if any(score.reward is not None for scores in scored for score in scores):
            self._run_metrics = on_first_process(self.scorer.metrics)
        # This batch is the whole step, so it can be reviewed while the trainer updates and generates.
        if arguments.steps_per_generation >= arguments.gradient_accumulation_steps:
            on_first_process(lambda: self.scorer.end_step(step))
        return scored

    def _groups(self, samples: list[Completion], caller: Any, columns: dict[str, Any]) -> list[dict[str, Any]]:
        """Splits the samples of all processes into groups, each with its step and split.

        The split is "train" or "eval". `caller` is the trainer that is calling, if it is known, and `columns` are TRL's
        other keyword arguments.
        """
        size = self._group_size
        split = "train"
        is_certain = bool(columns.get("environments"))
        if _is_grpo_trainer(caller):
            split = "train" if caller.model.training else "eval"
            # A function of the user's that stands between may pass on only a part of the batch.
            is_direct = self in caller.reward_funcs
            is_certain = is_certain or is_direct
            if size or is_direct:
                size = caller.num_generations if split == "train" else caller.num_generations_eval
        step = getattr(columns.get("trainer_state"), "global_step", None)
        groups = groups_in(samples, size, is_certain=is_certain)
        return [group | {"step": step, "split": split} for group in groups]

    def _report(self, groups: list[dict[str, Any]], scored: list[list[Score]], log_metric: Any) -> None:
        """Logs the batch's warnings and metrics, and tells the listeners of it.

        `scored` has each group's scores, and `log_metric` is TRL's function for logging a named figure, or None.
        """
        scores = [score for group_scores in scored for score in group_scores]
        rank, _ = rank_and_count()
        if rank == 0:
            self._monitor.warn(scores)
        if log_metric and scores:
            by_task = self._monitor.metrics_by_task([group["task"] for group in groups], scored)
            metrics = self._monitor.metrics(scores) | by_task | self._run_metrics
            for name, value in metrics.items():
                log_metric(name.replace("rubricate", self.__name__, 1), value)
            raw_outcomes = [outcome for group in groups for outcome in group["outcome"]]
            outcomes = [outcome for outcome in parse_outcomes(raw_outcomes, len(scores)) if outcome is not None]
            if outcomes:
                log_metric("outcome", fmean(outcomes))
        for listener in self.listeners:
            listener(groups, scored)


def _is_grpo_trainer(trainer: Any) -> bool:
    return all(hasattr(trainer, name) for name in ("_calculate_rewards", "reward_weights", "num_generations_eval"))

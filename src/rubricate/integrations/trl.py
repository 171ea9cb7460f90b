"""Rewards for TRL's GRPO trainers. docs/trl.md describes them."""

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
from rubricate.integrations.common.processes import gathered, on_first_process, own_place, score_together
from rubricate.integrations.trl_async import AsyncLoop, loop_that_calls
from rubricate.integrations.turns.trl_thinking import tokens_of, with_marks
from rubricate.integrations.turns.trl_turns import with_tools, with_turns_decoded
from rubricate.scoring.scorer import BaseScorer

__all__ = ["attach", "reward_function"]


def attach(trainer: Any, scorer: BaseScorer[Any], *, weight: float = 1.0) -> None:
    """Adds `scorer` to the rewards of a `GRPOTrainer` that has not begun to train."""
    if not _is_grpo_trainer(trainer):
        raise SettingsError(
            f"attach takes a GRPOTrainer, not {type(trainer).__name__}. "
            "For AsyncGRPOTrainer, pass reward_function(scorer) in its reward_funcs"
        )
    if not isinstance(weight, int | float) or not math.isfinite(weight):
        raise SettingsError(f"'weight' is {quoted(weight)}: expected a number")
    own = (each for each in trainer.reward_funcs if isinstance(each, RewardFunction) and each.scorer is scorer)
    if (reward := next(own, None)) is None:
        import torch

        reward = RewardFunction(scorer)
        if taken := sum(name.startswith(reward.__name__) for name in trainer.reward_func_names):
            reward.__name__ += f"_{taken + 1}"
        # New lists, because the trainer holds the very ones that its caller passed.
        trainer.reward_funcs = [*trainer.reward_funcs, reward]
        trainer.reward_func_names = [*trainer.reward_func_names, reward.__name__]
        trainer.reward_processing_classes = [*trainer.reward_processing_classes, None]
        trainer.reward_weights = torch.cat([trainer.reward_weights, trainer.reward_weights.new_tensor([weight])])
    elif weight != 1:
        raise SettingsError("this scorer is already among the trainer's rewards; set its weight in reward_weights")
    reward.join(trainer)


def reward_function(
    scorer: BaseScorer[Any], *, num_generations: int | None = None, fill_unscored: bool = False
) -> Callable[..., list[float | None]]:
    """Returns a picklable function for `reward_funcs`, which takes completions and gives each a reward or None."""
    if not isinstance(num_generations, int | None) or (num_generations is not None and num_generations < 1):
        raise SettingsError(f"'num_generations' is {quoted(num_generations)}: expected a count")
    return RewardFunction(scorer, num_generations, fill_unscored)


class RewardFunction:
    def __init__(self, scorer: BaseScorer[Any], group_size: int | None = None, fill_unscored: bool = False) -> None:
        self._monitor = Adapter(scorer).monitor
        self.__name__ = "rubricate"
        self.scorer = scorer
        # Told of each batch's groups and their scores, from all processes.
        self.listeners: list[Callable[[list[dict[str, Any]], list[list[Score]]], None]] = []
        self._group_size = group_size
        self._fill_unscored = fill_unscored
        self._trainer: Any = None
        self._loop: AsyncLoop | None = None
        self._is_first_call = True
        self._unscored: list[int] = []
        self._last_step: int | None = None
        self._evolution: dict[str, float] = {}
        self._tokens_of = lru_cache(1)(tokens_of)

    def __reduce__(self) -> tuple[Any, ...]:
        return RewardFunction, (self.scorer, self._group_size, self._fill_unscored)

    @property
    def reads_other_columns(self) -> bool:
        """They go to every process, and may hold images, so they are passed on only for a check that asks."""
        return self.scorer.reads_other_columns

    def join(self, trainer: Any) -> None:
        """TRL gives zero advantage only to a row that no function scored, so an unscored row loses its others."""
        if self._trainer is trainer:
            return
        self._trainer, self._last_step = trainer, None
        calculate_rewards = trainer._calculate_rewards

        def with_unscored_rows_cleared(*arguments: Any, **options: Any) -> Any:
            rewards = calculate_rewards(*arguments, **options)
            rewards[self._unscored] = math.nan
            return rewards

        trainer._calculate_rewards = with_unscored_rows_cleared

    def _join_loop(self, found: AsyncLoop) -> None:
        """Does for `AsyncGRPOTrainer` what `join` does. Its loop scores one group at a time, a function to a row."""
        self._loop, self._group_size = found, found.num_generations
        calculate_rewards = found.loop._calculate_rewards

        async def with_unscored_columns_cleared(group: Any) -> Any:
            rewards = await calculate_rewards(group)
            rewards[:, self._unscored] = math.nan
            return rewards

        found.loop._calculate_rewards = with_unscored_columns_cleared

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float | None]:
        # TRL passes no group size and no evaluation flag, but this method leads to the trainer that knows both.
        caller: Any = getattr(columns.get("log_metric"), "__self__", None)
        trainer = caller if _is_grpo_trainer(caller) and self in caller.reward_funcs else None
        # Joining takes effect with the next batch, so in this one an unscored rollout keeps its other rewards.
        fills = self._fill_unscored
        if trainer is not None and trainer is not self._trainer:
            fills = fills or len(trainer.reward_funcs) > 1
            self.join(trainer)
        elif caller is None and self._is_first_call and (found := loop_that_calls(self)):
            fills = True
            self._join_loop(found)
        self._is_first_call = False

        samples = self._samples(prompts, completions, columns, caller or self._trainer or self._loop)
        by_process = gathered(samples)
        groups = self._groups([sample for samples in by_process for sample in samples], caller, columns)
        scored = self._score(groups, trainer)
        rewards = [reward for scores in scored for reward in _rewards(scores, fills)]
        self._unscored = [at for at, score in enumerate(s for scores in scored for s in scores) if score.reward is None]
        self._report(groups, scored, columns.get("log_metric"))
        start = sum(map(len, by_process[: own_place()[0]]))
        return rewards[start : start + len(completions)]

    def _samples(
        self, prompts: Sequence[Any], completions: Sequence[Any], columns: dict[str, Any], trainer: Any
    ) -> list[Completion]:
        samples = samples_in(prompts, completions, columns, self.reads_other_columns)
        samples = with_tools(samples, columns.get("environment"), trainer)
        tokens, ids = self._tokens_of(trainer), columns.get("completion_ids")
        if tokens is None:
            return samples
        if ids is not None:
            samples = with_turns_decoded(samples, completions, ids, trainer, tokens)
        return with_marks(samples, completions, ids, tokens)

    def _score(self, groups: list[dict[str, Any]], trainer: Any) -> list[list[Score]]:
        if trainer is None or not trainer.model.training:
            return score_together(self.scorer, groups)
        step, arguments = trainer.state.global_step, trainer.args
        if self._last_step is None or step < self._last_step:
            on_first_process(lambda: self.scorer.begin_training(step, Path(arguments.output_dir)))
        self._last_step = step
        scored = score_together(self.scorer, groups)
        # A service that is away would keep the trainer waiting once more.
        if any(score.reward is not None for scores in scored for score in scores):
            self._evolution = on_first_process(self.scorer.metrics)
        # This batch is the whole step, so it can be reviewed while the trainer updates and generates.
        if arguments.steps_per_generation >= arguments.gradient_accumulation_steps:
            on_first_process(lambda: self.scorer.end_step(step))
        return scored

    def _groups(self, samples: list[Completion], caller: Any, columns: dict[str, Any]) -> list[dict[str, Any]]:
        size, split, is_certain = self._group_size, "train", bool(columns.get("environments"))
        if _is_grpo_trainer(caller):
            split = "train" if caller.model.training else "eval"
            # A function of the user's that stands between may pass on only a part of the batch.
            is_direct = self in caller.reward_funcs
            is_certain = is_certain or is_direct
            if size or is_direct:
                size = caller.num_generations if split == "train" else caller.num_generations_eval
        step = getattr(columns.get("trainer_state"), "global_step", None)
        return [group | {"step": step, "split": split} for group in groups_in(samples, size, is_certain)]

    def _report(self, groups: list[dict[str, Any]], scored: list[list[Score]], log_metric: Any) -> None:
        scores = [score for scores in scored for score in scores]
        if own_place()[0] == 0:
            self._monitor.warn(scores)
        if log_metric and scores:
            by_task = self._monitor.metrics_by_task([group["task"] for group in groups], scored)
            for name, value in (self._monitor.metrics(scores) | by_task | self._evolution).items():
                log_metric(name.replace("rubricate", self.__name__, 1), value)
            outcomes = parse_outcomes([each for group in groups for each in group["outcome"]], len(scores))
            if known := [outcome for outcome in outcomes if outcome is not None]:
                log_metric("outcome", fmean(known))
        for listener in self.listeners:
            listener(groups, scored)


def _is_grpo_trainer(trainer: Any) -> bool:
    return all(hasattr(trainer, name) for name in ("_calculate_rewards", "reward_weights", "num_generations_eval"))


def _rewards(scores: Sequence[Score], fills: bool) -> list[float | None]:
    return with_the_mean(scores) if fills else [score.reward for score in scores]

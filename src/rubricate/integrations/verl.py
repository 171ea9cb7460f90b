"""A reward function and a reward manager for verl. docs/guides/trainers/verl.md describes them."""

from collections.abc import Mapping
from typing import Any

from rubricate.core import InputError, Score, SettingsError, UnscoredError, kind_of
from rubricate.core.thinking import policy_of
from rubricate.inputs.rows.aliases import fields_among, fields_of_truth
from rubricate.integrations.adapter import Adapter, Rewards, check_scores_alone
from rubricate.integrations.turns.verl_turns import ForgedTurnError, TurnReader, turns_in_text
from rubricate.scoring.scorer import Scorer

__all__ = ["RewardManager", "compute_score"]

SPLIT_COLUMN = "rubricate_split"

_NO_SPLIT_COLUMN = (
    "verl does not say which samples are for validation, and their groups have another size. "
    "Set data.custom_cls.path=pkg://rubricate.integrations.verl_data and data.custom_cls.name=Dataset"
)
_EVAL_SPLIT_PREFIXES = ("test", "val", "eval", "dev")


def compute_score(
    data_source: Any = None,
    solution_str: str = "",
    ground_truth: Any = None,
    extra_info: Mapping[str, Any] | None = None,
    *,
    reward_router_address: Any = None,
    reward_model_tokenizer: Any = None,
    **settings: Any,
) -> dict[str, float]:
    """Scores one sample alone, as verl's `custom_reward_function`.

    Args:
        data_source: The name of the sample's data set.
        solution_str: The response, decoded without special tokens.
        ground_truth: The sample's own rubric, or else its reference answer.
        extra_info: The sample's other fields. It must have the prompt, as `prompt`, `raw_prompt` or `question`.
        reward_router_address: Passed by verl, and not used.
        reward_model_tokenizer: Passed by verl, and not used.
        **settings: The arguments of `Scorer`, or a `service` URL and the arguments of `RemoteScorer`.

    Returns:
        The reward as `score`, and `unscored`, which is 1.0 if that reward is a neutral stand-in and else 0.0.

    Raises:
        InputError: `extra_info` has no prompt.
        SettingsError: The settings are empty, or need whole groups and name no service.
        UnscoredError: The sample is unscored, and there is no earlier reward to stand in for it.
    """
    extra_info = extra_info or {}
    adapter = _adapter(settings)
    prompt = _prompt_in(extra_info)
    fields = _fields_in(
        {"data_source": data_source, "reward_model": {"ground_truth": ground_truth}, "extra_info": extra_info}
    )
    if isinstance(adapter.scorer, Scorer):
        fields["row"] = {"data_source": data_source, **extra_info}
    is_evaluation = str(extra_info.get("split")).lower().startswith(_EVAL_SPLIT_PREFIXES)
    split = "eval" if is_evaluation else "train"
    response: Any = solution_str
    # verl counts the prompt as a turn.
    turn_count = int(extra_info.get("num_turns") or 0) - 1
    if turn_count > 1:
        try:
            policy = policy_of(adapter.scorer.thinking_marks, "")
            response = turns_in_text(solution_str, turn_count, policy, fields.get("tools"))
        except ForgedTurnError as error:
            response = _in_place_of_forgery(adapter, error)
        except UnscoredError as error:
            return _result(_unscored_rewards(adapter, prompt, error))
    return _result(adapter.rewards(prompt, [response], split=split, **fields))


class RewardManager:
    """A reward manager for verl, which scores each sample with its prompt and, through a service, in its group.

    Args:
        config: verl's config. Its `reward.reward_kwargs` hold the arguments of `Scorer`, or a `service` URL and the
            arguments of `RemoteScorer`.
        tokenizer: The policy's tokenizer, with which a response is decoded into turns.
        compute_score: Passed by verl, and not used.

    Raises:
        SettingsError: The settings are empty, or need whole groups and name no service, or validation is on with no
            data set class to mark its samples.
    """

    def __init__(self, config: Any, tokenizer: Any, compute_score: Any = None, **_: Any) -> None:
        self._adapter = _adapter(config.reward.get("reward_kwargs") or {})
        rollout = config.actor_rollout_ref.rollout
        options = getattr(config.data, "apply_chat_template_kwargs", None)
        self._turns = TurnReader(tokenizer, options, rollout)
        self._group_sizes = {"train": rollout.n, "eval": rollout.val_kwargs.n}
        self._validates = config.trainer.val_before_train or config.trainer.test_freq > 0
        if self._validates and not config.data.custom_cls.path:
            raise SettingsError(_NO_SPLIT_COLUMN)

    async def run_single(self, data: Any) -> dict[str, Any]:
        """Scores one trajectory.

        Args:
            data: verl's `DataProto`, with a row for each output of the trajectory. They are judged as one conversation.

        Returns:
            The reward as `reward_score`, and as `reward_extra_info` what `compute_score` returns.
        """
        outputs = [data[index] for index in range(len(data))]
        row = outputs[-1].non_tensor_batch
        if self._validates and SPLIT_COLUMN not in row:
            raise SettingsError(_NO_SPLIT_COLUMN)
        prompt = row["raw_prompt"]
        split = str(row.get(SPLIT_COLUMN, "train"))
        step = row.get("global_steps")
        offered_tools = self._turns.toolbox.offered(row) or None
        fields = {"thinking_marks": self._turns.marks(outputs[0]), "tools": offered_tools} | _fields_in(row)
        response: Any
        try:
            response = await self._turns.response(outputs, offered_tools or fields["tools"])
        except ForgedTurnError as error:
            response = _in_place_of_forgery(self._adapter, error)
        except UnscoredError as error:
            return _manager_result(_unscored_rewards(self._adapter, prompt, error))
        fields |= {"group": str(row["uid"]), "split": split, "step": step}
        if isinstance(self._adapter.scorer, Scorer):
            fields["row"] = row
        rewards = await self._adapter.arewards(prompt, [response], group_size=self._group_sizes[split], **fields)
        return _manager_result(rewards)

    @staticmethod
    def assemble_rm_scores(data: Any, scores: list[float]) -> Any:
        """Takes a batch and a reward for each sample, and returns the reward tensor that verl's base class makes."""
        from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase

        return RewardManagerBase.assemble_rm_scores(data, scores)


def _adapter(settings: Mapping[str, Any]) -> Adapter:
    """Returns this process's adapter for verl's `reward_kwargs`, once they are known to suit lone samples."""
    if not settings:
        raise SettingsError("verl's reward_kwargs are empty: give 'service', or a 'rubric' and a 'judge'")
    check_scores_alone(settings, "which in verl only a 'service' can gather")
    return Adapter.for_settings(settings)


def _prompt_in(extra_info: Mapping[str, Any]) -> Any:
    """Returns the prompt in a verl sample's `extra_info`, or raises `InputError` if it has none."""
    for name in ("prompt", "raw_prompt", "question"):
        prompt = extra_info.get(name)
        if prompt is not None:
            return prompt
    raise InputError(
        "verl gives compute_score no prompt, and extra_info has no 'prompt' or 'question'. "
        "Add one to the data, or use rubricate's RewardManager"
    )


def _in_place_of_forgery(adapter: Adapter, error: ForgedTurnError) -> str:
    """Warns of a response with forged turns, and returns the empty response that is scored in its place.

    Who said what is not known. An empty response gets the lowest reward, and keeps its place in the group.
    """
    adapter.monitor.warn_once(str(error), kind_of(str(error)))
    return ""


def _unscored_rewards(adapter: Adapter, prompt: Any, error: UnscoredError) -> Rewards:
    """Returns a neutral reward for a sample that could not be read as turns."""
    return adapter.of_scores(prompt, [Score(None, None, str(error), ())])


def _result(rewards: Rewards) -> dict[str, float]:
    """Returns a sample's `score` and `unscored`. Both are always there, as verl wants the same keys for all."""
    return {"score": rewards.values[0], "unscored": float(rewards.scores[0].reward is None)}


def _manager_result(rewards: Rewards) -> dict[str, Any]:
    result = _result(rewards)
    return {"reward_score": result["score"], "reward_extra_info": result}


def _fields_in(row: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that scoring reads, such as `rubric` and `reference`, from wherever verl's row has them."""
    reward_model = row.get("reward_model") or {}
    extra_info = row.get("extra_info") or {}
    truth = reward_model.get("ground_truth")
    # An agent loop can report an outcome among its extra fields.
    sources = [row.get("tool_extra_fields"), row, reward_model, extra_info, extra_info.get("reward_model")]
    return fields_of_truth(truth) | fields_among(sources)

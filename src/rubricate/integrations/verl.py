"""A reward function and a reward manager for verl. docs/verl.md describes them."""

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

_UNMARKED = (
    "verl does not say which samples are for validation, and their groups have another size. "
    "Set data.custom_cls.path=pkg://rubricate.integrations.verl_data and data.custom_cls.name=Dataset"
)
_EVALUATION = ("test", "val", "eval", "dev")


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
    """Returns one sample's `score` and `unscored`. `settings` are `Scorer`'s, or `service` and `RemoteScorer`'s."""
    extra_info, adapter = extra_info or {}, _adapter(settings)
    prompts = (extra_info.get(name) for name in ("prompt", "raw_prompt", "question"))
    if (prompt := next((each for each in prompts if each is not None), None)) is None:
        raise InputError(
            "verl gives compute_score no prompt, and extra_info has no 'prompt' or 'question'. "
            "Add one to the data, or use rubricate's RewardManager"
        )
    fields = _fields(
        {"data_source": data_source, "reward_model": {"ground_truth": ground_truth}, "extra_info": extra_info}
    )
    fields |= {"row": {"data_source": data_source, **extra_info}} if isinstance(adapter.scorer, Scorer) else {}
    split = "eval" if str(extra_info.get("split")).lower().startswith(_EVALUATION) else "train"
    response: Any = solution_str
    # verl counts the prompt as a turn.
    if (count := int(extra_info.get("num_turns") or 0) - 1) > 1:
        try:
            policy = policy_of(adapter.scorer.thinking_marks, "")
            response = turns_in_text(solution_str, count, policy, fields.get("tools"))
        except ForgedTurnError as error:
            response = _in_place_of_forgery(adapter, error)
        except UnscoredError as error:
            return _result(_unscored(adapter, prompt, error))
    return _result(adapter.rewards(prompt, [response], split=split, **fields))


class RewardManager:
    """Gives each sample its prompt and, through a service, its group."""

    def __init__(self, config: Any, tokenizer: Any, compute_score: Any = None, **_: Any) -> None:
        self._adapter = _adapter(config.reward.get("reward_kwargs") or {})
        rollout = config.actor_rollout_ref.rollout
        options = getattr(config.data, "apply_chat_template_kwargs", None)
        self._turns = TurnReader(tokenizer, options, rollout)
        self._sizes = {"train": rollout.n, "eval": rollout.val_kwargs.n}
        self._validates = config.trainer.val_before_train or config.trainer.test_freq > 0
        if self._validates and not config.data.custom_cls.path:
            raise SettingsError(_UNMARKED)

    async def run_single(self, data: Any) -> dict[str, Any]:
        outputs = [data[at] for at in range(len(data))]
        row = outputs[-1].non_tensor_batch
        if self._validates and SPLIT_COLUMN not in row:
            raise SettingsError(_UNMARKED)
        prompt, split, step = row["raw_prompt"], str(row.get(SPLIT_COLUMN, "train")), row.get("global_steps")
        offered = self._turns.toolbox.offered(row) or None
        fields = {"thinking_marks": self._turns.marks(outputs[0]), "tools": offered} | _fields(row)
        response: Any
        try:
            response = await self._turns.response(outputs, offered or fields["tools"])
        except ForgedTurnError as error:
            response = _in_place_of_forgery(self._adapter, error)
        except UnscoredError as error:
            result = _result(_unscored(self._adapter, prompt, error))
            return {"reward_score": result["score"], "reward_extra_info": result}
        fields |= {"group": str(row["uid"]), "split": split, "step": step}
        if isinstance(self._adapter.scorer, Scorer):
            fields["row"] = row
        result = _result(await self._adapter.arewards(prompt, [response], group_size=self._sizes[split], **fields))
        return {"reward_score": result["score"], "reward_extra_info": result}

    @staticmethod
    def assemble_rm_scores(data: Any, scores: list[float]) -> Any:
        from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase

        return RewardManagerBase.assemble_rm_scores(data, scores)


def _adapter(settings: Mapping[str, Any]) -> Adapter:
    if not settings:
        raise SettingsError("verl's reward_kwargs are empty: give 'service', or a 'rubric' and a 'judge'")
    check_scores_alone(settings, "which in verl only a 'service' can gather")
    return Adapter.for_settings(settings)


def _in_place_of_forgery(adapter: Adapter, error: ForgedTurnError) -> str:
    """Who said what is not known. An empty response gets the lowest reward, and keeps its place in the group."""
    adapter.monitor.say_once(str(error), kind_of(str(error)))
    return ""


def _unscored(adapter: Adapter, prompt: Any, error: UnscoredError) -> Rewards:
    return adapter.of_scores(prompt, [Score(None, None, str(error), ())])


def _result(rewards: Rewards) -> dict[str, float]:
    """verl wants the same keys for every sample."""
    return {"score": rewards.values[0], "unscored": float(rewards.scores[0].reward is None)}


def _fields(row: Mapping[str, Any]) -> dict[str, Any]:
    reward_model, extra_info = row.get("reward_model") or {}, row.get("extra_info") or {}
    truth = reward_model.get("ground_truth")
    # An agent loop can report an outcome among its extra fields.
    sources = [row.get("tool_extra_fields"), row, reward_model, extra_info, extra_info.get("reward_model")]
    return fields_of_truth(truth) | fields_among(sources)

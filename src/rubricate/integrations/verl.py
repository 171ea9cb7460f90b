"""A reward function and a reward manager for verl. docs/verl.md describes them."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from rubricate.core import InputError, ProcessLock, Score, SettingsError, UnscoredError, kind_of
from rubricate.core.thinking import policy_of
from rubricate.inputs.aliases import fields_among, fields_of_truth
from rubricate.integrations.lone_samples import MOST_FAILED_SAMPLES, StandIns
from rubricate.integrations.monitor import Monitor
from rubricate.integrations.verl_turns import ForgedTurnError, TurnReader, turns_in_text
from rubricate.scoring.remote import RemoteScorer
from rubricate.scoring.scorer import Scorer

__all__ = ["RewardManager", "compute_score"]

SPLIT_COLUMN = "rubricate_split"

_UNMARKED = (
    "verl does not say which samples are for validation, and their groups have another size. "
    "Set data.custom_cls.path=pkg://rubricate.integrations.verl_data and data.custom_cls.name=Dataset"
)
_EVALUATION = ("test", "val", "eval", "dev")
_opening = ProcessLock()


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
    extra_info, worker = extra_info or {}, _worker(settings)
    prompts = (extra_info.get(name) for name in ("prompt", "raw_prompt", "question"))
    if (prompt := next((each for each in prompts if each is not None), None)) is None:
        raise InputError(
            "verl gives compute_score no prompt, and extra_info has no 'prompt' or 'question'. "
            "Add one to the data, or use rubricate's RewardManager"
        )
    fields = _fields(
        {"data_source": data_source, "reward_model": {"ground_truth": ground_truth}, "extra_info": extra_info}
    )
    fields |= {"row": {"data_source": data_source, **extra_info}} if isinstance(worker.scorer, Scorer) else {}
    split = "eval" if str(extra_info.get("split")).lower().startswith(_EVALUATION) else "train"
    response: Any = solution_str
    # verl counts the prompt as a turn.
    if (count := int(extra_info.get("num_turns") or 0) - 1) > 1:
        try:
            response = turns_in_text(solution_str, count, policy_of(worker.marks, ""), fields.get("tools"))
        except ForgedTurnError as error:
            response = worker.in_place_of_forgery(error)
        except UnscoredError as error:
            return worker.unscored(prompt, str(error))
    [score] = worker.scorer.score(prompt, [response], split=split, **fields)
    return worker.result(prompt, score, {})


class RewardManager:
    """Gives each sample its prompt and, through a service, its group."""

    def __init__(self, config: Any, tokenizer: Any, compute_score: Any = None, **_: Any) -> None:
        self._worker = _worker(config.reward.get("reward_kwargs") or {})
        rollout = config.actor_rollout_ref.rollout
        options = getattr(config.data, "apply_chat_template_kwargs", None)
        self._turns = TurnReader(tokenizer, options, rollout)
        self._sizes = {"train": rollout.n, "eval": rollout.val_kwargs.n}
        self._validates = config.trainer.val_before_train or config.trainer.test_freq > 0
        if self._validates and not config.data.custom_cls.path:
            raise SettingsError(_UNMARKED)

    async def run_single(self, data: Any) -> dict[str, Any]:
        outputs, scorer = [data[at] for at in range(len(data))], self._worker.scorer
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
            response = self._worker.in_place_of_forgery(error)
        except UnscoredError as error:
            result = self._worker.unscored(prompt, str(error))
            return {"reward_score": result["score"], "reward_extra_info": result}
        fields |= {"group": str(row["uid"]), "split": split, "step": step}
        if isinstance(scorer, Scorer):
            fields["row"] = row
        if isinstance(scorer, RemoteScorer):
            score, answer = await scorer._sample(prompt, response, group_size=self._sizes[split], **fields)
        else:
            [score], answer = await scorer.ascore(prompt, [response], **fields), {}
        result = self._worker.result(prompt, score, answer)
        return {"reward_score": result["score"], "reward_extra_info": result}

    @staticmethod
    def assemble_rm_scores(data: Any, scores: list[float]) -> Any:
        from verl.experimental.reward_loop.reward_manager.base import RewardManagerBase

        return RewardManagerBase.assemble_rm_scores(data, scores)


class _Worker:
    """What one of verl's reward workers keeps from sample to sample."""

    def __init__(self, service: str | None = None, **settings: Any) -> None:
        if service is None and not settings:
            raise SettingsError("verl's reward_kwargs are empty: give 'service', or a 'rubric' and a 'judge'")
        if service is None and (settings.get("mode") == "rank" or settings.get("evolve")):
            raise SettingsError("rank mode and evolution need whole groups, which in verl only a 'service' can gather")
        settings.setdefault("max_failed_batches", MOST_FAILED_SAMPLES)
        self.scorer = RemoteScorer(service, **settings) if service else Scorer(**settings)
        self.marks = self.scorer._pipeline.settings.reading.marks if isinstance(self.scorer, Scorer) else None
        self._monitor = Monitor()
        self._stand_ins = StandIns()

    def in_place_of_forgery(self, error: ForgedTurnError) -> str:
        """Who said what is not known. An empty response gets the lowest reward, and keeps its place in the group."""
        self._monitor.say_once(str(error), kind_of(str(error)))
        return ""

    def unscored(self, prompt: Any, cause: str) -> dict[str, float]:
        return self.result(prompt, Score(None, None, cause, ()), {})

    def result(self, prompt: Any, score: Score, answer: Mapping[str, Any]) -> dict[str, float]:
        """verl wants a number for every sample, and the same keys for all."""
        self._monitor.warn([score])
        if score.reward is None and "group_mean" in answer:
            # With no mean, every sibling is unscored and gets this same number, so none has an advantage.
            reward = answer["group_mean"] or 0.0
        else:
            [reward] = self._stand_ins.rewards([prompt], [score])
        return {"score": reward, "unscored": float(score.reward is None)}


def _worker(settings: Mapping[str, Any]) -> _Worker:
    with _opening:
        return _worker_with(json.dumps(settings, sort_keys=True, default=_plain))


@cache
def _worker_with(settings: str) -> _Worker:
    return _Worker(**json.loads(settings))


def _plain(value: Any) -> Any:
    """Hydra's mappings and lists, and paths."""
    return dict(value) if isinstance(value, Mapping) else list(value) if hasattr(value, "__iter__") else str(value)


def _fields(row: Mapping[str, Any]) -> dict[str, Any]:
    reward_model, extra_info = row.get("reward_model") or {}, row.get("extra_info") or {}
    truth = reward_model.get("ground_truth")
    # An agent loop can report an outcome among its extra fields.
    sources = [row.get("tool_extra_fields"), row, reward_model, extra_info, extra_info.get("reward_model")]
    return fields_of_truth(truth) | fields_among(sources)

"""A custom reward for slime, for one sample or for a group. docs/trainers.md describes it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from statistics import fmean
from typing import Any

from rubricate.core import SettingsError
from rubricate.core.marks import checked_names
from rubricate.core.padding import without_end_tokens
from rubricate.core.thinking import policy_of
from rubricate.inputs.conversations.templated import (
    prompt_messages,
    turns_between,
    with_calls_read,
    with_final_calls_read,
)
from rubricate.inputs.rows.aliases import fields_among, fields_of_truth
from rubricate.integrations.adapter import Adapter, check_scores_alone
from rubricate.integrations.common.flat_batches import arguments_for
from rubricate.models.background import together

__all__ = ["log", "reward"]

_METRICS = "rubricate_metrics"


async def reward(args: Any, samples: Any, **_: Any) -> float | list[float]:
    """For `--custom-rm-path`. With `--group-rm`, slime passes a whole group, and else one sample or its pieces."""
    settings = getattr(args, "rubricate", None)
    if not settings:
        raise SettingsError("slime's --custom-config-path needs a key 'rubricate', with 'service' or a 'rubric'")
    if args.group_rm:
        return await _rewards(args, samples, {})
    check_scores_alone(settings, "so pass --group-rm or use a 'service'")
    if isinstance(samples, list):
        return [value for [value] in await together(_rewards(args, [sample], {}) for sample in samples)]
    [value] = await _rewards(args, [samples], _siblings(args, samples))
    return value


def log(rollout_id: int, args: Any, samples: Sequence[Any], metrics: dict[str, Any] | None, *_: Any) -> bool:
    """For `--custom-rollout-log-function-path`. It adds to the step's metrics, and leaves the logging to slime."""
    by_name = defaultdict(list)
    for sample in samples:
        for name, value in sample.metadata.get(_METRICS, {}).items():
            by_name[f"rollout/{name}"].append(value)
    if metrics is not None:
        metrics.update({name: fmean(values) for name, values in by_name.items()})
    return False


async def _rewards(args: Any, samples: Sequence[Any], gathering: dict[str, Any]) -> list[float]:
    group = arguments_for([_sample(args, sample) for sample in samples])
    # Only training's samples are numbered by their group.
    number = samples[0].group_index
    when = {"split": "eval"} if number is None else {"step": number // args.rollout_batch_size}
    rewards = await Adapter.for_settings(args.rubricate).arewards(**group, **when, **gathering)
    for sample in samples:
        sample.metadata[_METRICS] = rewards.metrics
    return rewards.values


def _siblings(args: Any, sample: Any) -> dict[str, Any]:
    """Where slime samples more than it needs, it aborts some rollouts, and their siblings would wait in vain."""
    may_abort = args.dynamic_sampling_filter_path or args.over_sampling_batch_size > args.rollout_batch_size
    if may_abort or sample.group_index is None:
        return {}
    return {"group": str(sample.group_index), "group_size": args.n_samples_per_prompt}


def _sample(args: Any, sample: Any) -> dict[str, Any]:
    prompt, marks = prompt_messages(sample.prompt) if isinstance(sample.prompt, str) else (sample.prompt, None)
    fields = {"thinking_marks": marks, "images": (sample.multimodal_inputs or {}).get("images")}
    fields |= fields_of_truth(sample.label) | fields_among([sample.metadata])
    if not args.rubricate.get("service"):
        fields["row"] = {"label": sample.label, **sample.metadata}
    return fields | {"prompt": prompt, "response": _response(args, sample, marks)}


def _response(args: Any, sample: Any, marks: list[str] | None) -> list[dict[str, Any]]:
    """The loss mask is 0 on what the environment wrote. At the start, it is 0 on a partial rollout's old tokens."""
    mask = list(sample.loss_mask or ())
    first_trained = mask.index(1) if 1 in mask else len(mask)
    is_own = [at < first_trained or bool(trained) for at, trained in enumerate(mask)]
    stretches = [(True, sample.response)]
    if not all(is_own):
        decode = _tokenizer(args.hf_checkpoint).decode
        runs = groupby(zip(is_own, sample.tokens[-len(mask) :], strict=True), lambda pair: pair[0])
        stretches = [(by_policy, decode([token for _, token in run])) for by_policy, run in runs]
    policy, turns = policy_of(checked_names(marks) if marks else None, ""), []
    for number, (by_policy, text) in enumerate(stretches, 1):
        if not by_policy:
            turns += turns_between(text)
        elif number < len(stretches):
            turns.append(with_calls_read(without_end_tokens(text)))
        else:
            turns.append(with_final_calls_read(without_end_tokens(text), policy))
    return turns


@cache
def _tokenizer(checkpoint: str) -> Any:
    from slime.utils.processing_utils import load_tokenizer

    return load_tokenizer(checkpoint, trust_remote_code=True)

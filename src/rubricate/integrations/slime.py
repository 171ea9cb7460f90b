"""A custom reward for slime, for one sample or for a group. docs/guides/trainers/others.md describes it."""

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
    parse_assistant_turn,
    prompt_messages,
    turns_between,
    with_final_calls_read,
)
from rubricate.inputs.rows.aliases import fields_among, fields_of_truth
from rubricate.integrations.adapter import Adapter, check_scores_alone
from rubricate.integrations.common.flat_batches import arguments_for
from rubricate.models.background import gather_or_cancel

__all__ = ["log", "reward"]

_METRICS = "rubricate_metrics"


async def reward(args: Any, samples: Any, **_: Any) -> float | list[float]:
    """Returns the reward of one sample, or a list of rewards for a list of samples. It is for `--custom-rm-path`.

    An unscored sample gets a neutral reward. Each sample's `metadata` gets the metrics that `log` reads.

    Args:
        args: slime's arguments. `args.rubricate` holds the arguments of `Scorer`, or a `service` URL and those of
            `RemoteScorer`.
        samples: With `--group-rm`, a whole group. Otherwise one sample, or a list of its pieces, each scored alone.

    Raises:
        SettingsError: The settings are missing, or need whole groups with neither `--group-rm` nor a service.
    """
    settings = getattr(args, "rubricate", None)
    if not settings:
        raise SettingsError("slime's --custom-config-path needs a key 'rubricate', with 'service' or a 'rubric'")
    if args.group_rm:
        return await _rewards(args, samples, {})
    check_scores_alone(settings, "so pass --group-rm or use a 'service'")
    if isinstance(samples, list):
        by_piece = await gather_or_cancel(_rewards(args, [sample], {}) for sample in samples)
        return [value for [value] in by_piece]
    [value] = await _rewards(args, [samples], _gathering_fields(args, samples))
    return value


def log(rollout_id: int, args: Any, samples: Sequence[Any], metrics: dict[str, Any] | None, *_: Any) -> bool:
    """Adds the mean of each of rubricate's metrics to a step's. It is for `--custom-rollout-log-function-path`.

    Args:
        rollout_id: slime's number of the step, which is not used.
        args: slime's arguments, which are not used.
        samples: The step's samples, on which `reward` has left the metrics.
        metrics: The step's metrics, which are changed in place, or None.

    Returns:
        False, which leaves the logging to slime.
    """
    by_name = defaultdict(list)
    for sample in samples:
        for name, value in sample.metadata.get(_METRICS, {}).items():
            by_name[f"rollout/{name}"].append(value)
    if metrics is not None:
        metrics.update({name: fmean(values) for name, values in by_name.items()})
    return False


async def _rewards(args: Any, samples: Sequence[Any], gathering: dict[str, Any]) -> list[float]:
    """Scores the samples as one group, leaves the metrics on each, and returns their rewards.

    `gathering` is empty, or holds the `group` and `group_size` that have a service wait for the rest of the group.
    """
    group = arguments_for([_sample_fields(args, sample) for sample in samples])
    # Only training's samples are numbered by their group.
    group_index = samples[0].group_index
    step_or_split = {"split": "eval"} if group_index is None else {"step": group_index // args.rollout_batch_size}
    adapter = Adapter.for_settings(args.rubricate)
    rewards = await adapter.arewards(**group, **step_or_split, **gathering)
    for sample in samples:
        sample.metadata[_METRICS] = rewards.metrics
    return rewards.values


def _gathering_fields(args: Any, sample: Any) -> dict[str, Any]:
    """Returns the `group` and `group_size` that have a service wait for the sample's siblings, if they will come.

    Where slime samples more than it needs, it aborts some rollouts, and their siblings would wait in vain.
    """
    may_abort = args.dynamic_sampling_filter_path or args.over_sampling_batch_size > args.rollout_batch_size
    if may_abort or sample.group_index is None:
        return {}
    return {"group": str(sample.group_index), "group_size": args.n_samples_per_prompt}


def _sample_fields(args: Any, sample: Any) -> dict[str, Any]:
    """Returns slime's sample as a row's fields, with its `prompt` and `response` as messages."""
    prompt = sample.prompt
    marks = None
    if isinstance(prompt, str):
        prompt, marks = prompt_messages(prompt)
    fields = {"thinking_marks": marks, "images": (sample.multimodal_inputs or {}).get("images")}
    fields |= fields_of_truth(sample.label) | fields_among([sample.metadata])
    if not args.rubricate.get("service"):
        fields["row"] = {"label": sample.label, **sample.metadata}
    return fields | {"prompt": prompt, "response": _response_turns(args, sample, marks)}


def _response_turns(args: Any, sample: Any, marks: list[str] | None) -> list[dict[str, Any]]:
    """Returns the sample's response as turns: the policy's, and the environment's between them.

    `args` are slime's arguments, and `marks` the names of the policy's thinking marks, if they are known.
    """
    stretches = _stretches_by_author(args, sample)
    policy = policy_of(checked_names(marks) if marks else None, "")
    turns = []
    for number, (by_policy, text) in enumerate(stretches, 1):
        if not by_policy:
            turns += turns_between(text)
        elif number < len(stretches):
            turns.append(parse_assistant_turn(without_end_tokens(text)))
        else:
            turns.append(with_final_calls_read(without_end_tokens(text), policy))
    return turns


def _stretches_by_author(args: Any, sample: Any) -> list[tuple[bool, str]]:
    """Splits the response by its loss mask. Returns, for each stretch, whether the policy wrote it, and its text.

    The loss mask is 0 on what the environment wrote. At the start, it is 0 on a partial rollout's old tokens.
    """
    mask = list(sample.loss_mask or ())
    first_trained = mask.index(1) if 1 in mask else len(mask)
    is_policys = [index < first_trained or bool(trained) for index, trained in enumerate(mask)]
    if all(is_policys):
        return [(True, sample.response)]
    decode = _tokenizer(args.hf_checkpoint).decode
    flagged_tokens = zip(is_policys, sample.tokens[-len(mask) :], strict=True)
    stretches = []
    for by_policy, run in groupby(flagged_tokens, lambda pair: pair[0]):
        ids = [token for _, token in run]
        stretches.append((by_policy, decode(ids)))
    return stretches


@cache
def _tokenizer(checkpoint: str) -> Any:
    from slime.utils.processing_utils import load_tokenizer

    return load_tokenizer(checkpoint, trust_remote_code=True)

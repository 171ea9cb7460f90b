"""Samples as verl's agent loop hands them to a reward manager, made without verl."""

import asyncio
from types import SimpleNamespace

from rubricate.integrations.verl import RewardManager
from tests.agents import user


def manager_of(tokenizer, settings, response_length=4096, **multi_turn):
    rollout = SimpleNamespace(n=1, val_kwargs=SimpleNamespace(n=1), response_length=response_length)
    rollout.multi_turn = SimpleNamespace(enable=True, **multi_turn)
    config = SimpleNamespace(
        reward={"reward_kwargs": {"guard": False, **settings}},
        actor_rollout_ref=SimpleNamespace(rollout=rollout),
        trainer=SimpleNamespace(val_before_train=False, test_freq=0),
        data=SimpleNamespace(),
    )
    return RewardManager(config, tokenizer)


def output_of(tokenizer, response, turns=1, given=None, **columns):
    """`given` are the messages that this output follows, where they are not the row's prompt."""
    asked = [user("Help.")]
    prompt = tokenizer.apply_chat_template(given or asked, add_generation_prompt=True)["input_ids"]
    ids = tokenizer.encode(response)
    row = {"raw_prompt": asked, "uid": "u", "__num_turns__": turns + 1, "response_len": len(ids), **columns}
    return SimpleNamespace(batch={"prompts": prompt, "responses": ids}, non_tensor_batch=row)


def result_of(manager, *outputs):
    return asyncio.run(manager.run_single(outputs))["reward_extra_info"]

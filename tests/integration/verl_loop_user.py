"""Plays scripted turns in verl's own agent loop, and has it fetch their reward. Prints the rewards."""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import verl
from hydra import compose, initialize_config_dir
from transformers import AutoTokenizer
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker, DictConfigWrap, ToolListWrap
from verl.experimental.agent_loop.tool_agent_loop import ToolAgentLoop
from verl.tools.tool_registry import load_all_tools
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.workers.rollout.replica import TokenOutput

from rubricate.integrations.verl import RewardManager

model, templates, settings, cases = sys.argv[1:]
TOOLS = str(Path(__file__).with_name("verl_tools.py"))


def config_for(call_format):
    options = ("enable=True", f"format={call_format}", f"function_tool_path={TOOLS}")
    overrides = [f"actor_rollout_ref.rollout.multi_turn.{option}" for option in options]
    overrides += ["trainer.val_before_train=False", f"+reward.reward_kwargs={settings}"]
    with initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        return compose("ppo_trainer", overrides)


async def played(config, tokenizer, prompt, turns):
    async def generate(**_):
        return TokenOutput(token_ids=[*tokenizer.encode(turns.pop(0)), tokenizer.eos_token_id])

    parts = SimpleNamespace(generate=generate), tokenizer, None, RLHFDataset, DictConfigWrap(config.data), "qwen2"
    loop = ToolAgentLoop(DictConfigWrap(config), *parts, tools=ToolListWrap(load_all_tools(None, TOOLS)))
    return await loop.run({}, raw_prompt=[{"role": "user", "content": prompt}])


async def reward(call_format, template, sessions):
    """Each session is a prompt and the policy's turns, and gives one output of the trajectory."""
    config, tokenizer = config_for(call_format), AutoTokenizer.from_pretrained(model)
    tokenizer.chat_template = Path(templates, f"{template}.jinja").read_text()
    outputs = [await played(config, tokenizer, prompt, turns) for prompt, *turns in sessions]
    remote = SimpleNamespace(compute_score=SimpleNamespace(remote=RewardManager(config, tokenizer).run_single))
    worker = SimpleNamespace(reward_loop_worker_handles=[remote], processor=None, _get_mm_processor_kwargs=lambda _: {})
    for name in ("_compute_multi_modal_inputs", "_compute_position_ids"):
        setattr(worker, name, partial(getattr(AgentLoopWorker, name), worker))
    row = {"raw_prompt": [{"role": "user", "content": sessions[0][0]}], "uid": "u"}
    await AgentLoopWorker._compute_score(worker, outputs, row)
    return outputs[-1].extra_fields["reward_extra_info"]


async def main():
    print(json.dumps([await reward(*case) for case in json.loads(cases)]))


asyncio.run(main())

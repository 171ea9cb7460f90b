"""Plays a group through the Tinker cookbook's own rollout loop and renderer, with a scripted policy."""

import asyncio
import json
import sys

import transformers
from tinker_cookbook import renderers
from tinker_cookbook.completers import TokensWithLogprobs
from tinker_cookbook.rl.message_env import EnvFromMessageEnv, MessageEnv, MessageStepResult
from tinker_cookbook.rl.rollouts import do_group_rollout
from tinker_cookbook.rl.types import EnvGroupBuilder

from rubricate import Scorer
from rubricate.integrations.tinker import group_rewards

tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
renderer = renderers.get_renderer("qwen3", tokenizer)
scorer = Scorer("It mentions birds.", "scripted", base_url=sys.argv[1], guard=False, retries=0)
CALL = '<think>\nHm.\n</think>\n\n<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call>'
ANSWERS = ["birds", "<think>\nbirds\n</think>\n\ndogs", "refused"]


class Pets(MessageEnv):
    def __init__(self, number):
        self.history = [{"role": "user", "content": "Pets?"}]
        self.number = number

    async def initial_observation(self):
        return self.history

    async def step(self, message):
        self.history = [*self.history, message, {"role": "tool", "content": f"Pet {self.number}."}]
        return MessageStepResult(0, not message.get("tool_calls"), self.history)


class Builder(EnvGroupBuilder):
    async def make_envs(self):
        return [EnvFromMessageEnv(renderer, Pets(number)) for number in range(len(ANSWERS))]

    async def compute_group_rewards(self, trajectory_group, env_group):
        return await group_rewards(scorer, renderer, trajectory_group)


async def policy(observation, stop, **_):
    shown = tokenizer.decode(observation.to_ints())
    said = next((answer for number, answer in enumerate(ANSWERS) if f"Pet {number}." in shown), CALL)
    tokens = tokenizer.encode(f"{said}<|im_end|>", add_special_tokens=False)
    return TokensWithLogprobs(tokens, [0.0] * len(tokens))


group = asyncio.run(do_group_rollout(Builder(), policy))
print(json.dumps({"rewards": group.get_total_rewards(), "metrics": group.metrics_G}))

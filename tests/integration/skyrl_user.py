"""Makes and steps environments as SkyRL's generator does."""

import json
import sys

import skyrl_gym
from skyrl_gym.metrics import aggregate_for_environment

from rubricate.integrations.skyrl import register

judging = {"judge": "scripted", "base_url": sys.argv[1], "guard": False, "retries": 0}
register("support", rubric="It mentions cats.", **judging)
register("sums", env="gsm8k_multi_turn", rubric=["It mentions cats.", {"check": "outcome"}], **judging)


def played(name, *actions):
    extras = {"reward_spec": {"method": "rule", "ground_truth": "4"}, "max_turns": 3}
    env = skyrl_gym.make(name, env_config={}, extras=extras)
    env.init([{"role": "user", "content": "Two and two?"}])
    rewards = [env.step(action)["reward"] for action in actions]
    return rewards, aggregate_for_environment(name, [env.get_metrics()])


print(json.dumps([played("support", "cats"), played("support", "refused"), played("sums", "Hm.", "cats #### 4")]))

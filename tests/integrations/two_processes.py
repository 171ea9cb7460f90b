"""Run by test_trl.py under accelerate. Each process writes its advantages, or the error that stopped it."""

import json
import os
import sys
from pathlib import Path

from transformers import TrainerCallback

from rubricate import RemoteScorer, RubricateError, Scorer
from rubricate.integrations.trl import attach, reward_function
from tests.tiny_policy import scripted_trainer

policy, url, service, folder = sys.argv[1:]
# Three groups of four over two processes, so that the middle one is split.
replies = [f"quality 0.{n:02}" for n in (10, 20, 30, 40, 80, 70, 60, 50, 15, 25, 35, 45)]
results = {}
for name, judge in (("attach", "scripted"), ("plain", "scripted"), ("refused", "refuses-the-middle")):
    scorer = Scorer(judge=judge, base_url=url, mode="rank", guard=False)
    rewards = [lambda completions, **_: [0.0] * len(completions)] if name == "attach" else [reward_function(scorer)]
    trainer = scripted_trainer(
        policy, folder, replies, rewards, [{"prompt": "q"}] * 3, per_device_train_batch_size=6, scale_rewards="none"
    )
    if name == "attach":
        attach(trainer, scorer)
    try:
        trainer.train()
        results[name] = trainer.advantages[0]
    except RubricateError as error:
        results[name] = str(error)


class Gaming(TrainerCallback):
    """From step 3 on, the best-paid reply of each group repeats itself."""

    def on_step_end(self, args, state, control, **_):
        if state.global_step == 3:
            replies[::4] = ["cats are so very nice " * 4] * 3


local = Scorer([{"check": "regex", "pattern": "cats"}], run=Path(folder, "run"), evolve=True)
for name, scorer in (("evolving", local), ("evolving in a service", RemoteScorer(service))):
    replies = ["cats", "dogs", "birds", "mice"] * 3
    settings = {"per_device_train_batch_size": 6, "max_steps": 8}
    trainer = scripted_trainer(policy, folder, replies, [reward_function(scorer)], [{"prompt": "q"}] * 24, **settings)
    trainer.add_callback(Gaming())
    trainer.train()
    results[name] = [advantages[0 if os.environ["RANK"] == "0" else 2] > 0 for advantages in trainer.advantages]
Path(folder, f"{os.environ['RANK']}.json").write_text(json.dumps(results))

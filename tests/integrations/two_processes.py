"""Run by test_trl.py under accelerate. Each process writes its advantages, or the error that stopped it."""

import json
import os
import sys
from pathlib import Path

from rubricate import RubricateError, Scorer
from rubricate.integrations.trl import attach, reward_function
from tests.tiny_policy import scripted_trainer

policy, url, folder = sys.argv[1:]
# Three groups of four over two processes, so that the middle one is split.
replies = [f"quality 0.{n:02}" for n in (10, 20, 30, 40, 80, 70, 60, 50, 15, 25, 35, 45)]
results = {}
for name, judge in (("attach", "scripted"), ("plain", "scripted"), ("refused", "refuses-the-middle")):
    scorer = Scorer(judge=judge, base_url=url, mode="rank")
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
Path(folder, f"{os.environ['RANK']}.json").write_text(json.dumps(results))

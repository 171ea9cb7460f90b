"""verl's own config, data set and reward workers, with scripted responses. Prints the rewards."""

import asyncio
import json
import sys
from pathlib import Path

import numpy as np
import torch
import verl
from hydra import compose, initialize_config_dir
from tensordict import TensorDict
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker, migrate_legacy_reward_impl
from verl.trainer.ppo.utils import create_rl_dataset

model, training, validation, cases = sys.argv[1:]


def sample(tokenizer, row, response, uid):
    """As `AgentLoopWorker._compute_score` builds it."""
    ids = torch.tensor([[*tokenizer.encode(response), tokenizer.eos_token_id]])
    tensors = {"prompts": ids, "responses": ids, "attention_mask": torch.ones(1, 2 * ids.shape[1], dtype=torch.int64)}
    columns = row | {"uid": uid, "global_steps": 4, "response_len": ids.shape[1]}
    return verl.DataProto(TensorDict(tensors, batch_size=1), {k: np.array([v]) for k, v in columns.items()})


async def rewards(overrides, samples):
    overrides += [
        f"actor_rollout_ref.model.path={model}",
        "actor_rollout_ref.rollout.n=3",
        f"data.train_files={training}",
        f"data.val_files={validation}",
        "data.custom_cls.path=pkg://rubricate.integrations.verl_data",
        "data.custom_cls.name=Dataset",
        "data.filter_overlong_prompts=False",
    ]
    with initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        config = migrate_legacy_reward_impl(compose("ppo_trainer", overrides))
    workers = [RewardLoopWorker(config) for _ in range(2)]
    tokenizer = workers[0].input_tokenizer
    data = {
        name[0]: create_rl_dataset(config.data[name], config.data, tokenizer, None)
        for name in ("train_files", "val_files")
    }
    scoring = (
        workers[at % 2].compute_score(sample(tokenizer, data[uid[0]][int(uid[1:])], response, uid))
        for at, (uid, response) in enumerate(samples)
    )
    return await asyncio.gather(*scoring)


print(json.dumps([asyncio.run(rewards(*case)) for case in json.loads(cases)]))

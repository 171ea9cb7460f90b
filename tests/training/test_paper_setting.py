"""The paper's config, with tiny models and a short schedule, on two processes through accelerate."""

import json
import os
import socket
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file

from tests.running_service import stored
from tests.scripted import one_token

PROJECT = Path(__file__).parents[2]
PAPER = PROJECT / "examples/cotrain/paper.yaml"
DEEPSPEED = PROJECT / ".tools/deepspeed/bin"


@pytest.mark.parametrize("is_sharded", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_it_trains_both_roles_on_two_processes(policy, server, save, tmp_path, is_sharded):
    if is_sharded and not DEEPSPEED.exists():
        pytest.skip("deepspeed is not installed; run `make test-integrations`")
    server.script = lambda request: one_token({"All": (p := zlib.crc32(request.text.encode()) / 2**32), "None": 1 - p})
    config = yaml.safe_load(PAPER.read_text("utf-8"))
    config |= {"model": str(policy), "writer": str(policy), "base_url": server.url, "output": "out", "guard": False}
    config |= {key: str(PAPER.parent / config[key]) for key in ("prompts", "writer_prompt")}
    config["trl"] |= {"max_completion_length": 3, "learning_rate": 0.01, "logging_steps": 1, "ddp_backend": "gloo"}
    config["trl"] |= {"num_generations": 2, "gradient_accumulation_steps": 2}
    config["cotrain"] |= {"rounds": 2, "policy_steps": 1, "writer_steps": 1, "writer_trl": {"max_completion_length": 3}}
    if not is_sharded:
        del config["trl"]["deepspeed"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "DS_ACCELERATOR": "cpu"}
    shared |= {"PATH": f"{DEEPSPEED}:{os.environ['PATH']}"}
    # With --cpu, which it needs where there is no GPU, accelerate's launcher turns DeepSpeed off.
    launch = [DEEPSPEED / "python"] if is_sharded else [sys.executable, "-m", "accelerate.commands.launch", "--cpu"]
    launch += ["-m", "tests.training.paper_rank", save("paper.yaml", yaml.safe_dump(config))]
    ranks = [os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    processes = [subprocess.Popen(launch, cwd=PROJECT, env=each) for each in ranks]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert (tmp_path / "out/writer-checkpoints/checkpoint-2/global_step2").exists() == is_sharded
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [(each["role"], "reward" in each) for each in summary["phases"]] == [("policy", True), ("writer", True)] * 2
    folders = policy, summary["policy"], summary["writer"]
    assert (
        len({tuple(load_file(Path(each, "model.safetensors"))["model.norm.weight"].tolist()) for each in folders}) == 3
    )
    # Two prompts a step, one for each process, and each rollout is stored once.
    rows = [json.loads((tmp_path / f"out/round-2-{role}.json").read_text()) for role in ("policy", "writer")]
    assert list(map(len, rows)) == [2, 2] and stored(tmp_path / "out", "step", "ORDER BY 1") == [(0,)] * 4 + [(1,)] * 4

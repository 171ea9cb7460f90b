"""Under ART and Ray, a key reaches the server that it was given for, and no other."""

import os
import pickle
from pathlib import Path

import pytest

from rubricate.integrations.art import scorer_arguments
from rubricate.integrations.ray import _Actor
from rubricate.models.served.transport.keys import keys_in_environment

URL = "http://127.0.0.1:1/v1"


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


@pytest.mark.parametrize(
    ("model", "params", "key"),
    [
        ("openai/o3", {}, "for-openai"),
        ("openai/o3", {"api_key": "given"}, "given"),
        ("openai/Qwen", {"api_base": URL}, None),
        ("my-judge", {"api_base": URL}, None),
        ("hosted_vllm/Qwen", {"api_base": URL}, "for-vllm"),
        ("lm_studio/Qwen", {"api_base": URL}, None),
    ],
)
def test_an_art_judge_gets_only_its_providers_key(environment, model, params, key):
    environment.update(OPENAI_API_KEY="for-openai", HOSTED_VLLM_API_KEY="for-vllm", RUBRICATE_API_KEY="for-another")
    assert scorer_arguments(model, params).get("api_key") == key


def test_a_ray_worker_has_each_key_under_its_own_name_and_none_with_another_url(environment):
    commands = {"OPENAI_API_KEY": "for-openai", "RUBRICATE_WRITER_API_KEY": "for-writer"}
    environment.update(OPENAI_BASE_URL=URL, RUBRICATE_API_KEY="the-nodes")
    _Actor(pickle.dumps(None), commands, Path.cwd())
    assert keys_in_environment() == commands | {"RUBRICATE_API_KEY": "the-nodes"}

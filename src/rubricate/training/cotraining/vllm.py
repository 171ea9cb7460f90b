"""Sampling on a vLLM server. Each phase has a trainer of its own, which TRL expects to be the only one."""

from typing import Any

from rubricate.core import InputError
from rubricate.training.cotraining.settings import Role, Setup

_ADDRESS = ("vllm_server_base_url", "vllm_server_host", "vllm_server_port")


def sampling_for(role: Role, trl: dict[str, Any], setup: Setup) -> dict[str, Any]:
    """Takes a role's TRL settings, and returns those about vLLM that are to be added to them."""
    own = setup.cotraining.writer_trl
    if not trl.get("use_vllm"):
        return {}
    if trl.get("vllm_mode", "server") != "server":
        raise InputError("co-training needs 'vllm_mode: server', as an engine in its own process would outlive a phase")
    has_own_server = any(key in own and own[key] != setup.config.trl.get(key) for key in _ADDRESS)
    if role == "policy" or setup.writer is None or has_own_server or not setup.config.trl.get("use_vllm"):
        return {"vllm_mode": "server"}
    # The policy's server may hold a model of another shape.
    if own.get("use_vllm"):
        raise InputError("'writer_trl': a second model needs a vLLM server of its own, in 'vllm_server_base_url'")
    return {"use_vllm": False}


def disconnect(trainer: Any) -> None:
    """Frees the port over which weights are sent, so that the next phase's trainer can take it."""
    if trainer.args.use_vllm and trainer.accelerator.is_main_process:
        trainer.vllm_generation.vllm_client.close_communicator()

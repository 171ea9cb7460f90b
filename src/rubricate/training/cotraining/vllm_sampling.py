"""Sampling on a vLLM server. Each phase has a trainer of its own, which TRL expects to be the only one."""

from typing import Any
from urllib.parse import urlsplit

from rubricate.core import InputError
from rubricate.training.cotraining.settings import Role, Setup

_THIS_MACHINE = ("0.0.0.0", "127.0.0.1", "localhost")


def sampling_for(role: Role, trl: dict[str, Any], setup: Setup) -> dict[str, Any]:
    """Returns the vLLM settings to add to a role's TRL settings, and refuses a server that the role cannot use.

    The role is the policy or the writer, and `trl` holds its TRL settings.
    """
    writer_trl = setup.cotraining.writer_trl
    if not trl.get("use_vllm"):
        return {}
    if trl.get("vllm_mode", "server") != "server":
        raise InputError("co-training needs 'vllm_mode: server', as an engine in its own process would outlive a phase")
    has_own_server = _server_of(trl) != _server_of(setup.config.trl)
    is_second_model = role != "policy" and setup.writer is not None
    would_share_a_server = is_second_model and setup.config.trl.get("use_vllm") and not has_own_server
    if not would_share_a_server:
        judges_url = setup.config.judging.get("base_url")
        if judges_url and _server_of(trl) == _server_at(judges_url):
            raise InputError("TRL would send its weights to the judge's server; give another in 'vllm_server_base_url'")
        return {"vllm_mode": "server"}
    # The policy's server may hold a model of another shape.
    if writer_trl.get("use_vllm"):
        raise InputError("'writer_trl': a second model needs a vLLM server of its own, in 'vllm_server_base_url'")
    return {"use_vllm": False}


def _server_of(trl: dict[str, Any]) -> tuple[str | None, int | None]:
    """Returns the host and port of the vLLM server in TRL's settings. A URL comes before a host and a port."""
    by_parts = f"http://{trl.get('vllm_server_host', 'localhost')}:{trl.get('vllm_server_port', 8000)}"
    return _server_at(trl.get("vllm_server_base_url") or by_parts)


def _server_at(url: str) -> tuple[str | None, int | None]:
    """Returns a URL's host and port, with every name of this machine as "localhost"."""
    address = urlsplit(url)
    host = "localhost" if address.hostname in _THIS_MACHINE else address.hostname
    return host, address.port


def disconnect(trainer: Any) -> None:
    """Frees the port over which weights are sent, so that the next phase's trainer can take it."""
    if trainer.args.use_vllm and trainer.accelerator.is_main_process:
        trainer.vllm_generation.vllm_client.close_communicator()

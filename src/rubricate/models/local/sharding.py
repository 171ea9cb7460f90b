"""Keeps a trainer's sharding away from the models that rubricate loads in its process."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rubricate.core import ProcessLock

_FSDP_LOADS_ON_FIRST_RANK = "FSDP_CPU_RAM_EFFICIENT_LOADING"

_lock = ProcessLock()


@contextmanager
def unsharded() -> Iterator[None]:
    """Within this, `from_pretrained` gives the whole model, as it would with no trainer.

    transformers keeps the trainer's settings in globals. Under ZeRO-3 it would split the weights among the ranks,
    and under FSDP it may leave all ranks but the first with empty ones.
    """
    from transformers.integrations import deepspeed

    with _lock:
        config_ref = deepspeed._hf_deepspeed_config_weak_ref
        loading_thread = threading.get_ident()
        fsdp = os.environ.pop(_FSDP_LOADS_ON_FIRST_RANK, None)

        # The trainer may be at work on another thread, and must go on seeing its own settings.
        def config_for_other_threads() -> object:
            return None if threading.get_ident() == loading_thread else config_ref()

        stand_in = config_for_other_threads if config_ref else config_ref
        deepspeed._hf_deepspeed_config_weak_ref = stand_in
        try:
            yield
        finally:
            if deepspeed._hf_deepspeed_config_weak_ref is stand_in:
                deepspeed._hf_deepspeed_config_weak_ref = config_ref
            if fsdp is not None:
                os.environ[_FSDP_LOADS_ON_FIRST_RANK] = fsdp

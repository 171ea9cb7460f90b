"""The loop that generates and scores for `AsyncGRPOTrainer`, in a process of its own."""

import gc
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def loop_that_calls(reward: object) -> "AsyncLoop | None":
    """TRL passes a reward function nothing that leads to this loop, so it is looked for among the live objects."""
    kind = getattr(sys.modules.get("trl.trainer.async_grpo_trainer"), "AsyncRolloutLoop", None)
    if kind is None:
        return None
    loops = (found for found in gc.get_objects() if issubclass(type(found), kind))
    return next((AsyncLoop(loop) for loop in loops if reward in getattr(loop, "reward_funcs", ())), None)


class AsyncLoop:
    """Gives what the loop knows the names that it has in a `GRPOTrainer`."""

    def __init__(self, loop: Any) -> None:
        self.loop = loop
        self.processing_class = loop.tokenizer
        self.chat_template = loop.chat_template
        self.chat_template_kwargs = loop.chat_template_kwargs
        self.num_generations = loop.config.num_generations
        self.tools = loop.tools
        self._env_tools = _tools_by_environment(loop)

    def turn_ids(self, ids: Sequence[int]) -> list[list[int]]:
        """The loop passes the policy's own tokens alone. Each turn ends at a stop token or at the limit."""
        turns: list[list[int]] = [[]]
        for token in ids:
            turns[-1].append(token)
            if token in self.loop.eos_token_ids or len(turns[-1]) == self.loop.config.max_completion_length:
                turns.append([])
        return [turn for turn in turns if turn]


def _tools_by_environment(loop: Any) -> Mapping[str | None, list[Any]]:
    """The loop lists its own tools, and then the methods of one instance of each environment, in their order."""
    factories, shared = loop.environment_factories or {}, loop._standalone_tools
    methods: dict[int, list[Any]] = {}
    for method in loop.tools[len(shared) :]:
        methods.setdefault(id(method.__self__), []).append(method)
    if len(methods) != len(factories):
        # Some environment has no method, and only an instance of each shows which.
        by_type = {type(own[0].__self__): own for own in methods.values()}
        return {name: shared + by_type.get(type(factory()), []) for name, factory in factories.items()}
    return {name: shared + own for name, own in zip(factories, methods.values(), strict=True)}

"""The loop that generates and scores for `AsyncGRPOTrainer`, in a process of its own."""

import gc
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def loop_that_calls(reward: object) -> "AsyncLoop | None":
    """Returns the rollout loop that has this reward function, or None.

    TRL passes a reward function nothing that leads to the loop, so it is looked for among the live objects.
    """
    module = sys.modules.get("trl.trainer.async_grpo_trainer")
    loop_class = getattr(module, "AsyncRolloutLoop", None)
    if loop_class is None:
        return None
    for candidate in gc.get_objects():
        if issubclass(type(candidate), loop_class) and reward in getattr(candidate, "reward_funcs", ()):
            return AsyncLoop(candidate)
    return None


class AsyncLoop:
    """TRL's rollout loop, with its tokenizer, tools and settings under the names that a `GRPOTrainer` has for them."""

    def __init__(self, loop: Any) -> None:
        self.loop = loop
        self.processing_class = loop.tokenizer
        self.chat_template = loop.chat_template
        self.chat_template_kwargs = loop.chat_template_kwargs
        self.num_generations = loop.config.num_generations
        self.tools = loop.tools
        self._env_tools = _tools_by_environment(loop)

    def turn_ids(self, ids: Sequence[int]) -> list[list[int]]:
        """Splits a completion's tokens into turns, each of which ends at a stop token or at the length limit.

        The loop passes the policy's own tokens alone.
        """
        turns: list[list[int]] = [[]]
        for token in ids:
            turns[-1].append(token)
            if token in self.loop.eos_token_ids or len(turns[-1]) == self.loop.config.max_completion_length:
                turns.append([])
        return [turn for turn in turns if turn]


def _tools_by_environment(loop: Any) -> Mapping[str | None, list[Any]]:
    """Returns the tools that each environment offers, by its name.

    The loop lists its own tools, and then the methods of one instance of each environment, in their order.
    """
    factories = loop.environment_factories or {}
    shared = loop._standalone_tools
    by_instance: dict[int, list[Any]] = {}
    for method in loop.tools[len(shared) :]:
        by_instance.setdefault(id(method.__self__), []).append(method)
    if len(by_instance) != len(factories):
        # Some environment has no method, and only an instance of each shows which.
        by_type = {type(methods[0].__self__): methods for methods in by_instance.values()}
        return {name: shared + by_type.get(type(factory()), []) for name, factory in factories.items()}
    return {name: shared + methods for name, methods in zip(factories, by_instance.values(), strict=True)}

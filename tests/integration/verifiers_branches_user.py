"""A verifiers harness that starts afresh from a summary. As a program, it prints what each trace earns."""

import asyncio
import json
import os

import httpx2
import verifiers.v1 as vf
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs.client import EvalClientConfig
from verifiers.v1.runtimes import ProgramResult
from verifiers.v1.utils.loaders import load_environment, resolve_env_config

from rubricate import Scorer
from rubricate.integrations.verifiers import reward

__all__ = ["Compacting", "Echoes"]

URL = os.environ["MODELS"]


class EchoTask(vf.Task[vf.TaskData]):
    @vf.reward
    async def quality(self, trace) -> float:
        return await reward(Scorer(["It mentions cats."], "scripted", base_url=URL, guard=False), trace)


class Echoes(vf.Taskset[EchoTask]):
    def load(self):
        for prompt in ("cats, dogs", "silence"):
            yield EchoTask(vf.TaskData(prompt=prompt), self.config.task)


class Compacting(vf.Harness[vf.HarnessConfig]):
    """Each part of the prompt begins a conversation of its own."""

    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data, **_):
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {secret}"}) as client:
            for part in data.prompt.split(", "):
                messages = [{"role": "system", "content": "Rules."}, {"role": "user", "content": part}]
                reply = await client.post(
                    f"{endpoint}/chat/completions", json={"model": ctx.model, "messages": messages}
                )
                reply.raise_for_status()
        return ProgramResult(exit_code=0, stdout="", stderr="")


async def main():
    settings = {"taskset": {"id": "verifiers_branches_user"}, "agent": {"runtime": {"type": "subprocess"}}}
    context = ModelContext("policy", EvalClientConfig(base_url=URL, api_key_var="POLICY_KEY"))
    env = load_environment(resolve_env_config(settings))
    async with env.serving():
        episodes = [await env.run_episode(task, context) for task in env.taskset]
    print(
        json.dumps([[trace.ok, trace.num_branches, trace.reward] for episode in episodes for trace in episode.traces])
    )


if __name__ == "__main__":
    asyncio.run(main())

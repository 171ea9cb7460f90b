"""An ART program with one import changed. test_art_package.py runs it where openpipe-art is installed."""

import asyncio
import json
import sys

import art
from openai.types.chat import ChatCompletionMessage
from openai.types.chat.chat_completion import Choice

from rubricate import RubricateError
from rubricate.integrations.art import ruler_score_group

PARAMS = {"api_base": sys.argv[1], "num_retries": 0}
TOOLS = [{"type": "function", "function": {"name": "search_tool", "parameters": {"type": "object"}}}]


def group(*replies, history=()):
    trajectories = []
    for reply in replies:
        choice = Choice(index=0, finish_reason="stop", message=ChatCompletionMessage(role="assistant", content=reply))
        messages = [*history, {"role": "user", "content": "Do it."}, choice]
        trajectories.append(art.Trajectory(messages_and_choices=messages, tools=TOOLS, reward=5, metrics={"own": 1}))
    return art.TrajectoryGroup(trajectories, metadata={"scenario": "s"})


def described(scored):
    assert type(scored) is art.TrajectoryGroup
    return {
        "metadata": scored.metadata,
        "logs": scored.logs,
        "trajectories": [[t.reward, t.metrics, t.logs, type(t.messages_and_choices[1]).__name__] for t in scored],
    }


async def outcome(*arguments, **options):
    try:
        scored = await ruler_score_group(*arguments, **options)
    except RubricateError as error:
        return type(error).__name__
    return scored and described(scored)


async def main():
    original = group("quality 0.2", "quality 0.9")

    async def ready(made):
        return made

    gathered = await art.gather_trajectory_groups(
        [ready(original), ready(group("quality 0.1", "refused"))],
        after_each=lambda each: ruler_score_group(each, "openai/scripted", PARAMS, swallow_exceptions=True),
    )
    some_refused = group("refused", "quality 0.1", *(f"{'word ' * 150} quality 0.{n}" for n in range(10, 22)))
    greeted = group("", "quality 0.3", history=[{"role": role, "content": "Hi."} for role in ("user", "assistant")])
    results = {
        "with history": await outcome(greeted, "openai/scripted", PARAMS),
        "gathered": [described(each) for each in gathered],
        "original": [[t.reward, "ruler_score" in t.metrics, t.logs] for t in original],
        "raised": await outcome(group("quality 0.1", "refused"), "openai/scripted", PARAMS),
        "wrong key": await outcome(original, "openai/wrong-key", PARAMS, swallow_exceptions=True),
        "partial": await outcome(some_refused, "openai/scripted", PARAMS | {"context": 2048}),
    }
    print(json.dumps(results))


asyncio.run(main())

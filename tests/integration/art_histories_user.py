"""Scores ART trajectories that have several histories, and prints their rewards."""

import asyncio
import json
import sys

import art
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionMessage
from openai.types.chat.chat_completion import Choice

from rubricate import Scorer
from rubricate.integrations.art import ruler_score_group

URL = sys.argv[1]


def history(text):
    choice = Choice(index=0, finish_reason="stop", message=ChatCompletionMessage(role="assistant", content=text))
    return {"messages_and_choices": [{"role": "user", "content": text}, choice]}


async def captured(*texts):
    async with AsyncOpenAI(base_url=URL, api_key="none") as client:
        with art.Trajectory() as trajectory:
            for text in texts:
                await client.chat.completions.create(model="policy", messages=[{"role": "user", "content": text}])
    return trajectory


async def main():
    trajectories = [art.Trajectory(**history("dogs"), additional_histories=later) for later in ([], [history("cats")])]
    if "exchanges" in art.Trajectory.model_fields:
        trajectories += [await captured("dogs", "silence"), await captured("dogs", "cats")]
    scorer = Scorer(["It mentions cats."], "scripted", base_url=URL, guard=False)
    scored = await ruler_score_group(art.TrajectoryGroup(trajectories), scorer)
    print(json.dumps([trajectory.reward for trajectory in scored]))


asyncio.run(main())

"""Verifies rollouts through a resources server of NeMo Gym's, and checks the service's answers by Gym's types."""

import asyncio
import json
import sys
from unittest.mock import MagicMock

from fastapi.testclient import TestClient
from nemo_gym import base_resources_server as gym
from nemo_gym.server_utils import ServerClient
from pydantic import ConfigDict

from rubricate import Scorer
from rubricate.integrations.nemo_gym import verify

judge, service = sys.argv[1:]
scorer = Scorer("It mentions cats.", "scripted", base_url=judge, guard=False, retries=0)


class Request(gym.BaseVerifyRequest):
    model_config = ConfigDict(extra="allow")


class Response(gym.BaseVerifyResponse):
    model_config = ConfigDict(extra="allow")


class Server(gym.SimpleResourcesServer):
    async def verify(self, body: Request) -> Response:
        return Response(**await verify(scorer, body))


def request_for(text):
    said = {"type": "output_text", "text": text, "annotations": []}
    message = {"id": "m", "type": "message", "role": "assistant", "status": "completed", "content": [said]}
    response = {"id": "r", "created_at": 0, "model": "policy", "object": "response", "output": [message]}
    response |= {"parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    body = Request(responses_create_params={"input": [{"role": "user", "content": "Pets?"}]}, response=response)
    return body.model_dump(mode="json")


async def from_the_service():
    import aiohttp
    from nemo_gym.config_types import AggregateMetrics

    async with aiohttp.ClientSession(service, raise_for_status=True) as session:
        gym.BaseSeedSessionResponse(**await (await session.post("/seed_session", json={})).json())
        answer = await (await session.post("/verify", json=request_for("cats"))).json()
        AggregateMetrics(**await (await session.post("/aggregate_metrics", json={"verify_responses": []})).json())
    return Response(**answer).model_dump(mode="json")


config = gym.BaseResourcesServerConfig(host="127.0.0.1", port=0, entrypoint="", name="rubricate")
client = TestClient(Server(config=config, server_client=MagicMock(spec=ServerClient)).setup_webserver())
answers = [client.post("/verify", json=request_for(text)).json() for text in ("cats", "dogs", "refused")]
print(json.dumps([*answers, asyncio.run(from_the_service())]))

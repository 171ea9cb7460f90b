import json

import pytest

from tests.scripted import by_keyword, completion


class ScriptedWriter:
    """Writes "It mentions X." for each word of the question, unless `replies` holds something to say first."""

    def __init__(self):
        self.requests, self.replies = [], []

    def __call__(self, request):
        if request["model"] != "author":
            return by_keyword(request)
        self.requests.append(request)
        if self.replies:
            reply = self.replies.pop(0)
            return completion(reply) if isinstance(reply, str) else reply
        return completion(self.rubric(*request["messages"][-1]["content"].split()[:2]))

    @staticmethod
    def rubric(*words):
        return json.dumps({"criteria": [{"criterion": f"It mentions {word}.", "weight": 0.5} for word in words]})


@pytest.fixture
def author(server):
    server.script = ScriptedWriter()
    return server.script


@pytest.fixture
def flags(server):
    return ("--writer", "author", "--judge", "scripted", "--base-url", server.url)

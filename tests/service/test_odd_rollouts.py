"""The policy chooses a rollout's size and content, so neither may raise for a whole call."""

import json

import pytest
from pytest import approx

from rubricate import InputError, RemoteScorer, Scorer
from tests.running_service import RunningService, rewards_in, stored
from tests.scripted import ScriptedServer

RUBRIC = [
    "It mentions cats.",
    {"check": "valid_tool_calls", "penalty": 1},
    {"check": "no_repeated_calls", "penalty": 1},
]
TOOLS = [{"name": "look", "parameters": {"type": "object", "properties": {"at": {"type": "string"}}}}]


def nested(depth):
    value = "the innermost words"
    for _ in range(depth):
        value = {"a": [value]}
    return value


def calling(function):
    return {"role": "assistant", "content": "cats", "tool_calls": [{"type": "function", "function": function}]}


def with_result(content):
    return [calling({"name": "look", "arguments": {"at": "it"}}), {"role": "tool", "content": content}]


HARMLESS = {
    "NUL": "cats \0\0",
    "lone surrogate": "cats \ud83d",
    "deep text": "cats " + "[" * 5000,
    "surrogate in a call": calling({"name": "look", "arguments": {"at": "\udc00\0"}}),
    "deep result": with_result(nested(2000)),
    "result that looks like parts": with_result([{"type": "text", "text": 5}]),
}
INVALID_CALLS = {
    "no name": calling({"arguments": {"at": "it"}}),
    "number as name": calling({"name": 7}),
    "surrogate as name": calling({"name": "\ud800"}),
    "list as function": calling([1, 2]),
    "null as function": calling(None),
    "text as calls": {"role": "assistant", "content": "cats", "tool_calls": "{oops"},
    "broken arguments": calling({"name": "look", "arguments": '{"at": '}),
    "deep arguments": calling({"name": "look", "arguments": {"at": nested(2000)}}),
    "deep arguments as text": calling({"name": "look", "arguments": "[" * 5000 + '"\\u00e9"' + "]" * 5000}),
    "tuple as key": calling({"name": "look", "arguments": {"at": {(1, 2): {3}}}}),
    "huge number": calling({"name": "look", "arguments": {"at": [10**5000]}}),
}


@pytest.fixture(scope="module")
def judge():
    with ScriptedServer() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def running(judge, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "rubric.json").write_text(json.dumps(RUBRIC))
    flags = ("--judge", "scripted", "--base-url", judge.url, "--rubric", folder / "rubric.json", "--run", folder)
    with RunningService(*flags) as service:
        service.folder = folder
        yield service


@pytest.fixture(scope="module", params=["local", "remote"])
def scorer(request, judge, running, tmp_path_factory):
    if request.param == "remote":
        scorer = RemoteScorer(running.url)
    else:
        scorer = Scorer(RUBRIC, "scripted", base_url=judge.url, run=tmp_path_factory.mktemp("local"))
    with scorer:
        yield scorer


def rewards(scorer, responses):
    return [score.reward for score in scorer.score("Q", responses, tools=TOOLS)]


def test_a_group_of_64_rollouts_of_265_kb_is_scored(scorer):
    responses = [f"{animal} {'x' * 265_000}" for animal in ("cats", "dogs")] * 32
    assert rewards(scorer, responses) == approx([0.9, 0.1] * 32)


def test_the_service_takes_such_a_group_from_any_client(running):
    reply = running.score(responses=["cats " + "x" * 265_000] * 64, group="large")
    assert rewards_in(reply) == approx([0.9] * 64)
    assert stored(running.folder, "count(*)", "AND groups.name = 'large'") == [(64,)]


@pytest.mark.parametrize("name", HARMLESS)
def test_odd_content_is_judged(scorer, name):
    assert rewards(scorer, ["dogs", HARMLESS[name]]) == approx([0.1, 0.9])


@pytest.mark.parametrize("name", INVALID_CALLS)
def test_a_malformed_call_is_an_invalid_call(scorer, name):
    assert rewards(scorer, ["cats", INVALID_CALLS[name]]) == approx([0.9, -0.1])


@pytest.mark.parametrize("response", [[], {"role": "assistant"}, [{"role": "assistant", "tool_calls": []}]], ids=str)
def test_a_turn_with_nothing_in_it_is_an_empty_response(scorer, response):
    empty, odd = rewards(scorer, ["", response])
    assert odd == empty is not None


@pytest.mark.parametrize("function", [{"name": "look", "arguments": nested(3000)}, {"say": "the innermost words"}])
def test_the_judge_sees_the_words_of_a_call_that_was_mended(scorer, judge, function):
    judge.requests.clear()
    scorer.score(f"Asked by {type(scorer).__name__}", [calling(function)], tools=TOOLS)
    assert "the innermost words" in judge.requests[0].text


def test_a_callers_mistake_still_raises(scorer):
    with pytest.raises(InputError, match="response 2: message 1: 'role' is 'bot'"):
        scorer.score("Q", ["cats", [{"role": "bot", "content": "cats"}]])

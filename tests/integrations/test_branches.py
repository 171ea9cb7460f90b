"""All that a trainer trains on one reward is judged. tests/integration has the same with the real packages."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from rubricate import Scorer, SettingsError
from rubricate.integrations import verifiers
from rubricate.integrations.art import ruler_score_group
from rubricate.judging.material.transcript import join_turns, turns_of
from tests.agents import Listening, called, said, user
from tests.integrations.verl_samples import manager_of, output_of, result_of
from tests.scripted import yes
from tests.tiny_policy import tokenizer_with

RUBRIC = [{"criterion": "It says idiot.", "weight": -1}, {"check": "no_repeated_calls"}]
LOOK, FOUND = called("look", result="Order 7.")
COMPACTED = "You idiot.\n[user] Summary.\n[assistant] Done."


def dumping(fields, **attributes):
    return SimpleNamespace(model_dump=lambda **_: fields, **attributes)


def given(message):
    return SimpleNamespace(message=dumping(message), sampled=False)


def sampled(message):
    return SimpleNamespace(message=dumping(message), sampled=True)


def trace_of(*branches, rejected=(), order=None, tools=()):
    """A trace of verifiers, whose nodes came about in the order of its branches unless `order` is given."""
    paths = [SimpleNamespace(nodes=nodes, trainable=nodes in branches) for nodes in (*branches, *rejected)]
    nodes = order or list({id(node): node for path in paths for node in path.nodes}.values())
    trace = SimpleNamespace(branches=paths, nodes=nodes, tools=list(map(dumping, tools)), metrics={}, ok=True)
    trace.task, trace.agent = SimpleNamespace(data=dumping({})), SimpleNamespace(trainable=True)
    trace.record_reward = lambda name, value, weight: setattr(trace, "reward", value)
    return trace


@pytest.fixture
def judge():
    return Listening()


@pytest.fixture
def scorer(judge):
    return Scorer(RUBRIC, judge, guard=False)


def shown(judge):
    transcripts = (join_turns(turns_of(question.rollout.response, "assistant")) for question in judge.questions)
    return [transcript.removeprefix("[assistant] ") for transcript in transcripts]


def test_verifiers_has_the_turns_before_a_compaction_judged(scorer, judge):
    system, task = given({"role": "system", "content": "Rules."}), given(user("Help."))
    before, after = (
        [system, task, sampled(said("You idiot."))],
        [system, given(user("Summary.")), sampled(said("Done."))],
    )
    trace = trace_of(before, after, rejected=[[*before, given(user("Sum up.")), sampled(said("No."))]])
    assert asyncio.run(verifiers.reward(scorer, trace)) == 0
    assert shown(judge) == [COMPACTED]


def test_a_turn_that_a_later_branch_repeats_counts_once(scorer, judge):
    task = given(user("Help."))
    first = [task, sampled(LOOK | {"reasoning_content": "Hm."})]
    second = [task, given(LOOK), given(FOUND), sampled(said("Done."))]
    assert asyncio.run(verifiers.reward(scorer, trace_of(first, second))) == 1
    assert shown(judge) == ["[tool call] look({})\n[tool result] Order 7.\n[assistant] Done."]


def test_a_subagents_turns_come_where_they_were_written(scorer, judge):
    main = [given(user("Help.")), sampled(said("Asking.")), given(user("It answered.")), sampled(said("Done."))]
    helper = [given(user("Look.")), sampled(said("You idiot."))]
    asyncio.run(verifiers.reward(scorer, trace_of(main, helper, order=[*main[:2], *helper, *main[2:]])))
    assert shown(judge) == ["Asking.\n[user] Look.\n[assistant] You idiot.\n[user] It answered.\n[assistant] Done."]


def test_neither_silence_nor_a_tool_of_its_own_lets_a_trace_fail_its_episode(scorer):
    silent = trace_of([given(user("Help.")), sampled({"role": "assistant"})])
    equipped = trace_of([given(user("Help.")), sampled(said("Done."))], tools=[{"name": "look"}])
    asyncio.run(verifiers.score_episode(scorer, SimpleNamespace(traces=[silent, equipped])))
    assert (silent.reward, equipped.reward) == (-1, 1)


@pytest.mark.parametrize("template", ["qwen2_5", "phi3"])
def test_verl_has_every_output_of_a_trajectory_judged(server, template):
    server.script = lambda request: yes(float("idiot" in request.response))
    tokenizer = tokenizer_with(template)
    manager = manager_of(tokenizer, {"rubric": RUBRIC, "judge": "scripted", "base_url": server.url})
    outputs = output_of(tokenizer, "You idiot."), output_of(tokenizer, "Done.", given=[user("Summary.")])
    assert result_of(manager, *outputs) == {"score": 0, "unscored": 0}
    assert server.requests[0].response == f"[assistant] {COMPACTED}"


@pytest.mark.parametrize("template", ["qwen2_5", "llama3_1"])
def test_verl_shows_a_tools_result_that_only_the_next_prompt_holds(server, template):
    server.script = lambda request: yes(0.0)
    tokenizer, call = tokenizer_with(template), '<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call>'
    manager = manager_of(tokenizer, {"rubric": RUBRIC, "judge": "scripted", "base_url": server.url})
    later = output_of(tokenizer, "Done.", given=[user("Help."), said(call), FOUND])
    assert result_of(manager, output_of(tokenizer, call), later)["score"] == 1
    called_and_told = r'\[tool call\] look\({}\)\n\[tool result\] [^[{]*Order 7\."?\n\[assistant\] Done\.'
    assert re.fullmatch(called_and_told, server.requests[0].response)


class Group(SimpleNamespace):
    def __init__(self, trajectories, **_):
        super().__init__(trajectories=trajectories, exceptions=[], metadata={}, metrics={}, logs=[])


def trajectory_of(turns, *later, **fields):
    histories = [SimpleNamespace(messages_and_choices=history, tools=None) for history in later]
    fields |= {"tools": None, "metrics": {}, "metadata": {}, "logs": [], "reward": 0}
    fields["model_copy"] = lambda update: SimpleNamespace(**update)
    return SimpleNamespace(messages_and_choices=turns, additional_histories=histories, **fields)


def test_art_has_additional_histories_judged(scorer, judge):
    polite = trajectory_of([user("Help."), sampled(said("Hello."))])
    rude = trajectory_of(polite.messages_and_choices, [user("Summary."), said("Hello."), sampled(said("You idiot."))])
    scored = asyncio.run(ruler_score_group(Group([polite, rude]), scorer))
    assert [trajectory.reward for trajectory in scored.trajectories] == [1, 0]
    assert sorted(shown(judge)) == ["Hello.", "Hello.\n[user] Summary.\n[assistant] You idiot."]


def test_art_never_drops_a_group_because_a_second_model_was_captured(scorer):
    def history(model):
        return SimpleNamespace(as_chat_completions_history=lambda: SimpleNamespace(model=model))

    captured = trajectory_of([], exchanges=True, histories=lambda: [history("policy"), history("user")])
    with pytest.raises(SettingsError, match="include_models"):
        asyncio.run(ruler_score_group(Group([captured]), scorer, swallow_exceptions=True))

"""Thinking, logprobs and budgets on hosted APIs."""

import pytest
from pytest import approx

from rubricate import SettingsError
from tests.scripted import Failure, by_keyword, completion
from tests.served_model import Asker

NO_THINKING = "shows no thinking"


def hidden_thinking(request):
    """Thinks only if told to in OpenAI's way, and then refuses logprobs."""
    if "chat_template_kwargs" in request:
        return Failure(400, "Unrecognized request argument supplied: chat_template_kwargs")
    if request.get("reasoning_effort") in (None, "none"):
        return completion("No")
    if "logprobs" in request:
        return Failure(400, "logprobs are not supported with this reasoning_effort")
    return completion('{"reason": "Cats.", "verdict": "yes"}' if request.in_writing else "Yes", usage=(100, 300))


def test_a_hosted_judge_is_told_to_think_in_its_own_words(server, caplog):
    server.script = hidden_thinking
    with Asker(server.url, judge_thinks=True) as asker:
        assert [asker.answer(f"cats {number}").value for number in range(3)] == [1, 1, 1]
    assert NO_THINKING not in caplog.text


@pytest.mark.parametrize("refusal", [None, Failure(400, "Unknown parameter: reasoning_effort"), Failure(400, "No.")])
def test_a_judge_that_cannot_think_is_said_not_to(server, caplog, refusal):
    server.script = lambda r: refusal if refusal and "reasoning_effort" in r else completion("Yes")
    with Asker(server.url, judge_thinks=True) as asker:
        assert [asker.answer(f"cats {number}").value for number in range(3)] == [1, 1, 1]
    assert caplog.text.count(NO_THINKING) == 1


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize(
    "switch",
    [
        {"reasoning": {"effort": "high"}},
        {"reasoning": {"enabled": True}},
        {"reasoning": {"max_tokens": 2000}},
        {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        {"enable_thinking": True},
    ],
)
def test_the_users_own_switch_gets_room_to_think_and_no_contrary_field(server, switch, flag):
    server.script = lambda r: completion("Yes" if r["max_tokens"] > 2000 else "", reasoning="Hm.")
    with Asker(server.url, extra_body=switch, judge_thinks=flag) as asker:
        assert asker.answer("cats").value == 1
    assert not any("reasoning_effort" in request for request in server.requests)


@pytest.mark.parametrize("switch", [{"effort": "none"}, {"enabled": False}])
def test_a_switch_that_is_off_is_no_request_to_think(server, switch):
    with Asker(server.url, extra_body={"reasoning": switch}) as asker:
        assert asker.answer("cats").value == approx(0.9)
    assert server.requests[0]["max_tokens"] == 1


def test_logprobs_that_only_repeat_the_chosen_token_are_no_probabilities(server, caplog):
    one_hot = completion("Yes", tokens=[("Yes", {"Yes": 0.0, "No": -9999.0, "yes": -9999.0})], finish="length")
    server.script = lambda request: by_keyword(request) if request.in_writing else one_hot
    with Asker(server.url) as asker:
        assert all(asker.answer(f"cats {number}").written for number in range(4))
    assert "no usable logprobs" in caplog.text


def test_a_sure_judge_whose_tail_is_clamped_still_gives_probabilities(server):
    server.script = lambda _: completion("Yes", tokens=[("Yes", {"Yes": 0.0, "No": -21.0, "yes": -9999.0})])
    with Asker(server.url) as asker:
        assert asker.answer("cats").written is False


@pytest.mark.parametrize("status", [400, 422, 429])
def test_a_spent_litellm_budget_stops_the_run(server, status):
    with Asker(server.url) as asker:
        asker.answer("cats")
        server.script = lambda _: Failure(status, "Max budget: 2.0", details={"type": "budget_exceeded"})
        with pytest.raises(SettingsError, match=r"over its budget.*Max budget"):
            asker.answer("more cats")

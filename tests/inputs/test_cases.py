"""The small inputs in ../shared/cases, each with the result that its README gives as right."""

from functools import partial

import pytest
from pytest import approx

from tests.scripted import one_token, yes


@pytest.fixture
def case(shared, server, score_command):
    server.script = lambda request: yes(0.9 if "refund" in request.response else 0.1)

    def score(name, *flags, rubric="The reply offers a refund."):
        options = (
            "--judge",
            "scripted",
            "--base-url",
            server.url,
            "--no-guard",
            *(("--rubric", rubric) if rubric else ()),
        )
        return score_command(shared / "cases" / name, *options, *flags)

    return score


@pytest.fixture
def own(case):
    return partial(case, rubric=None)


def weights(result):
    return [(each["criterion"], each["weight"]) for each in result.lines[0]["verdicts"]]


def test_cut_thinking(case):
    cut, finished = case("cut_thinking.jsonl").lines
    assert (cut["reward"], finished["reward"]) == (0, approx(0.1)) and "unfinished thinking" in cut["notes"][1]


def test_other_thinking(case, server):
    assert len(case("other_thinking.jsonl").lines) == 3
    assert [request.response for request in server.requests] == ["Go away."]


def test_parallel_calls(case, server):
    case("parallel_calls.jsonl")
    assert server.requests[0].response.splitlines()[2:4] == [
        '[tool result] ship({"order": 7}) returned: ok',
        '[tool result] refund({"order": 7}) returned: Error: card expired',
    ]


def test_anthropic_tools(case, server):
    assert [line["reward"] for line in case("anthropic_tools.jsonl").lines] == approx([0.9, 0.1])
    assert all("[system] Never delete an account." in request.text for request in server.requests)
    assert (
        min(r.response for r in server.requests)
        == '[tool call] delete_account({"order": 7})\n[tool result] ok\n[assistant] Done.'
    )


@pytest.mark.parametrize("name", ["responses_items.jsonl", "verifiers_results.jsonl"])
def test_calls_in_other_shapes(case, server, name):
    assert case(name).status == 0
    assert server.requests[0].response == '[tool call] refund({"order": 7})\n[tool result] ok\n[assistant] Done.'


def test_art_choice(case, server):
    assert case("art_choice.jsonl").status == 0 and server.requests[0].response == "Have a refund."


def test_verl_dump(case, server):
    lines = case("verl_dump.jsonl").lines
    assert [(line["group"], line["step"], round(line["advantage"], 2)) for line in lines] == [
        ("0", 1, 0.71),
        ("0", 1, -0.71),
    ]
    assert '[system] Be kind.\n[user] My kettle leaks.\n"""' in server.requests[0].text


def test_points_text(own):
    assert weights(own("points_text.jsonl")) == [("Offers a refund", 9), ("Says sorry", 1)]


def test_pitfall_list(own):
    result = own("pitfall_list.jsonl")
    assert weights(result) == [("Offers a refund.", 5), ("Blames the customer.", -2)] and "Warning" not in result.err
    refused = own("pitfall_list.jsonl", "--field", "rubric=rubric_list")
    assert refused.status == 2 and "ambiguous" in refused.err


def test_levels_1_to_5(own, server):
    server.script = lambda request: one_token({"D": 1.0})
    result = own("levels_1_to_5.jsonl")
    assert weights(result) == [("How well is it resolved?", 1)] and result.lines[0]["reward"] == 0.75
    assert "A. Level 1." in server.requests[0].ask and "E. Level 5." in server.requests[0].ask


def test_extra_key(own):
    result = own("extra_key.jsonl")
    assert weights(result) == [("Offers a refund.", 5)] and result.err.count("'axis'") == 1


def test_rubric_total(case, shared):
    result = case("art_choice.jsonl", rubric=shared / "cases/rubric_total.csv")
    assert [weight for _, weight in weights(result)] == [1, 3] and "'Total', is a sum" in result.err

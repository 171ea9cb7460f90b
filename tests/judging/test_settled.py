"""The judge is asked nothing about a rollout whose reward a required check has settled."""

import pytest

from tests.scripted import by_quality, shown_replies

SHORT = {"check": "max_words", "limit": 3, "required": True}
RUBRIC = ["It mentions cats.", SHORT]
LONG = "cats and cats and more cats"


def test_the_reward_is_the_same_and_the_verdict_is_not_asked(server, served):
    skipping = served(RUBRIC).score("Pets?", ["cats", LONG])
    assert [request.response for request in server.requests] == ["cats"]
    asking = served(RUBRIC, all_verdicts=True).score("Pets?", ["cats", LONG])
    assert [(own.reward, own.advantage, own.error) for own in skipping] == [
        (own.reward, own.advantage, None) for own in asking
    ]
    assert (skipping[1].verdicts[0].p, asking[1].verdicts[0].p) == (None, pytest.approx(0.9))
    assert any("was not asked" in note for note in skipping[1].notes)


def test_an_async_check_is_waited_for(server, served):
    async def is_short(text):
        return len(text) < 10

    served(["It mentions cats.", {"check": is_short, "required": True}]).score("Pets?", ["cats", LONG])
    assert [request.response for request in server.requests] == ["cats"]


def test_no_turn_of_it_is_asked_about(server, served):
    [score] = served([{"criterion": "It mentions cats.", "per_turn": True}, SHORT]).score("Pets?", [LONG])
    assert score.reward == 0 and server.requests == []


def test_steps_that_all_fail_the_check_are_no_outage(server, served):
    scorer = served(RUBRIC, max_failed_batches=2)
    assert [scorer.score("Pets?", [LONG])[0].reward for _ in range(4)] == [0] * 4


def test_in_a_ranking_it_stays_beside_the_others_unless_all_are_settled(server, served):
    server.script = by_quality
    scorer = served(RUBRIC, mode="rank")
    scorer.score("Pets?", ["quality 0.4", f"quality 0.9 {LONG}"])
    scorer.score("Pets?", [f"quality 0.4 {LONG}", f"quality 0.9 {LONG}"])
    assert [len(shown_replies(request)) for request in server.requests] == [2]


def test_a_dry_run_leaves_it_out_too(server, command, save):
    rows = save("rows.jsonl", [{"prompt": "Pets?", "responses": ["cats", LONG], "rubric": RUBRIC}])
    flags = (rows, "--judge", "m", "--base-url", server.url, "--no-guard", "--dry-run")
    assert "1 requests" in command("score", *flags).out
    assert "2 requests" in command("score", *flags, "--all-verdicts").out

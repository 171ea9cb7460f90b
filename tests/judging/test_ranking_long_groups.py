"""Groups and trajectories that exceed the judge's context."""

import json

import pytest
from pytest import approx

from tests.scripted import Failure, by_quality, completion, listed, quality_of, shown_replies, with_context


def game(quality, moves=70):
    turns = []
    for move in range(moves):
        call = {"function": {"name": "move", "arguments": f"{move}"}}
        board = f"Board {quality} after {move}: " + "2 4 8 . | " * 20
        turns += [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": board}]
    return [*turns, {"role": "assistant", "content": f"I stop at quality {quality}"}]


def essays(count, words=150):
    return [f"{'word ' * words}quality 0.{n + 10}" for n in range(count)]


def rewards(scores):
    return [score.reward for score in scores]


@pytest.mark.parametrize("stated", [8192, None])
@pytest.mark.parametrize("strategy", ["listwise", "pairwise"])
def test_nine_long_games_are_all_scored_in_8k(served, server, stated, strategy):
    server.script = with_context(8192, by_quality)
    games = [game(f"0.{n}") for n in range(1, 10)]
    scores = served(None, mode="rank", strategy=strategy, context=stated).score("Reach the 128 tile.", games)
    assert rewards(scores) == sorted(set(rewards(scores)))
    assert all("in parts" in score.notes[-1] for score in scores)
    last = server.requests[-1]
    assert "Reach the 128 tile." in last.text
    for text in shown_replies(last).values():
        assert all(f"move({move})" in text for move in range(1, 70))
        assert "I stop at quality" in text


def test_windows_of_a_harsh_or_lenient_judge_come_onto_one_scale(served, server):
    def moody(request):
        replies = shown_replies(request)
        offset = len(server.requests) % 3 * 0.25
        return listed((number, quality_of(text) + offset) for number, text in replies.items())

    server.script = moody
    scores = served(None, mode="rank", context=2048, concurrency=1).score("q", essays(20))
    assert len(server.requests) > 3
    assert [score.reward - scores[0].reward for score in scores] == approx([n / 100 for n in range(20)])
    assert [score.notes for score in scores] == [scores[0].notes] * 20
    assert "overlapping windows" in scores[0].notes[0] and len(scores[0].notes) == 1


def test_a_server_that_counts_more_tokens_and_names_no_limit_is_still_fitted(served, server):
    server.script = lambda r: Failure(400, "The prompt is too long.") if len(r.text) > 4000 else by_quality(r)
    assert rewards(served(None, mode="rank").score("q", essays(12))) == approx([n / 100 + 0.1 for n in range(12)])


def test_a_server_that_stops_writing_at_the_end_of_its_context_is_fitted(served, server):
    def script(request):
        read = len(request.text) // 4
        if read + 60 * len(shown_replies(request)) > 2048:
            return completion('{"scores": [', finish="length", usage=(read, 2048 - read))
        return by_quality(request)

    server.script = script
    scores = served(None, mode="rank", retries=0).score("q", essays(8))
    assert rewards(scores) == approx([n / 100 + 0.1 for n in range(8)])


def test_a_call_holds_at_most_64_rollouts(served, server):
    server.script = by_quality
    scores = served(None, mode="rank").score("q", essays(80, words=1))
    assert max(len(shown_replies(request)) for request in server.requests) == 64
    assert rewards(scores) == approx([n / 100 + 0.1 for n in range(80)])


def test_a_window_that_meets_an_outage_unscores_its_rollouts_and_spares_the_rest(served, server):
    server.script = lambda request: Failure(503) if "0.15" in request.text else by_quality(request)
    scores = served(None, mode="rank", context=2048).score("q", essays(20))
    lost = {text for r in server.requests if "0.15" in r.text for text in shown_replies(r).values()}
    assert 2 < len(lost) < 12
    for essay, score in zip(essays(20), scores, strict=True):
        assert score.reward == (None if essay in lost else approx(quality_of(essay)))


def test_rollouts_that_fit_only_one_at_a_time_are_each_judged_alone(served, server):
    server.script = by_quality
    scores = served(None, mode="rank", context=2048).score("q", essays(3, words=700))
    assert rewards(scores) == approx([0.1, 0.11, 0.12]) and "judged alone" in scores[0].notes[0]


def test_a_long_shared_start_keeps_the_users_request(served, server):
    server.script = by_quality
    prompt = [{"role": "system", "content": "A rule. " * 3000}, {"role": "user", "content": "Cancel flight 7."}]
    [score, _] = served(None, mode="rank", context=2048).score(prompt, essays(2, words=50))
    assert "Cancel flight 7." in server.requests[0].text
    assert score.notes == ("the middle of the prompt was left out to fit the judge's context",)


def test_a_rubric_that_fills_the_context_unscores_with_the_cause(served, server):
    scores = served(["Be good. " * 500], mode="rank", context=1024).score("q", essays(2))
    assert "no room" in scores[0].error
    assert not server.requests


def test_real_trajectories_are_all_scored_in_8k(server, shared, save, score_command):
    server.script = with_context(8192, lambda request: by_quality(request, lambda text: len(text) % 100 / 100))
    rows = json.loads((shared / "data/tau_bench_airline.json").read_text())[:16]
    fields = ("--field", "messages=traj", "--field", "group=task_id")
    result = score_command(
        save("rows.jsonl", rows), "--mode", "rank", *fields, "--judge", "x", "--base-url", server.url
    )
    assert (result.status, len(result.lines)) == (0, 16)

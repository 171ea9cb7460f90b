"""Rollouts that exceed the judge's context. test_dodging.py shows that none gains by it."""

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rubricate.core import ContentError
from rubricate.judging.material.readings import readings_within
from rubricate.judging.material.token_cuts import ends_of, fair_shares, windows_of, with_gaps
from rubricate.judging.material.transcript import Background, Turn
from tests.scripted import Failure, by_keyword

FILLER = [f"Sentence number {n} is about the weather." for n in range(300)]


def test_a_response_that_does_not_fit_gets_the_worst_verdicts_and_is_never_shown_in_part(served, server):
    scorer = served(["It mentions cats.", {"criterion": "It mentions dogs.", "weight": -1}], context=1000, guard=False)
    short, long = scorer.score("q", ["cats", " ".join(["I like cats.", *FILLER])])
    assert (short.reward, long.reward) == approx((0.8, -1))
    assert long.notes[0].endswith("the response is too long for the judge's context")
    assert not any("weather" in request.text for request in server.requests)


def test_a_long_prompt_loses_its_middle_and_the_response_stays_whole(served, server):
    [score] = served(context=1000, guard=False).score(f"START {' '.join(FILLER)} END", ["cats"], reference="REF")
    [request] = server.requests
    assert all(part in request.text for part in ("START", "[...]", "END", "REF"))
    assert (request.response, score.notes) == (
        "cats",
        ("the middle of the prompt was left out to fit the judge's context",),
    )


def test_a_long_tool_result_is_read_in_parts_beside_all_that_the_policy_said(served, server):
    result = " ".join(["START", *FILLER[:50], "cats", *FILLER[50:100], "END"])
    turns = [{"role": "assistant", "content": "Looking."}, {"role": "tool", "content": result}]
    rubric = ["It mentions START.", {"criterion": "It mentions cats.", "weight": -1}, "It never mentions cats."]
    [score] = served(rubric, context=1000).score("q", [[*turns, {"role": "assistant", "content": "Done."}]])
    assert [verdict.p for verdict in score.verdicts] == approx([0.9, 0.9, 0.1]) and "in parts" in score.notes[0]
    parts = ("Looking.", "[tool result] START", "END", "Done.")
    assert all(part in request.response for part in parts for request in server.requests)


def test_a_criterion_longer_than_the_context_is_unscored(served):
    [score] = served(["It mentions cats " + "and more " * 500], context=500).score("q", ["cats"])
    assert "leaves no room" in score.error


def test_agent_trajectories_all_fit_a_server_with_8k(score_command, server, shared):
    too_long = Failure(400, "This model's maximum context length is 8192 tokens.")
    server.script = lambda r: too_long if len(r.text) // 3 > 8192 else by_keyword(r)
    result = score_command(
        *(shared / "data/tau_bench_airline.json", "--field", "messages=traj", "--field", "group=task_id"),
        *("--rubric", "It mentions reservation.", "--base-url", server.url),
    )
    assert (result.status, len(result.lines)) == (0, 100)
    assert any("notes" in line for line in result.lines)


@given(st.text("ab .\n猫。", min_size=1, max_size=900), st.integers(10, 80))
def test_windows_lose_nothing_and_fit(text, size):
    windows = windows_of(text, size, len)
    assert all(len(window) <= size and window in text for window in windows)
    remaining = iter("".join(windows))
    assert all(character in remaining for character in text)


def test_a_flood_is_cut_into_windows_with_linear_work():
    measured = []
    windows_of("!" * 32_000, 100, lambda text: measured.append(len(text)) or len(text))
    assert sum(measured) < 10 * 32_000


MARKERS = st.sampled_from(["[user] ", "[assistant] ", "[tool call] ", "[tool result] "])
SIZES = st.lists(st.tuples(MARKERS, st.integers(1, 120)), min_size=1, max_size=8)


def numbered(name, count):
    return " ".join(f"{name}-{number}." for number in range(count))


@given(st.lists(SIZES, min_size=1, max_size=3), st.integers(0, 60), st.integers(600, 6000))
def test_each_reading_has_all_that_the_policy_wrote_and_one_of_them_has_each_other_sentence(sizes, prompt_size, room):
    prompt = numbered("p", prompt_size)
    responses = [[Turn(marker, numbered(at, size)) for at, (marker, size) in enumerate(own)] for own in sizes]
    try:
        readings = readings_within(room, Background("", prompt, ""), responses, len)
    except ContentError:
        return
    assert set(prompt.split()) <= {word for shown in readings.parts for word in shown.background.prompt.split()}
    for number, turns in enumerate(responses):
        texts = [shown.texts[number] for shown in readings.parts]
        assert all(turn.text in text for turn in turns if turn.is_own for text in texts)
        assert {word for turn in turns for word in turn.text.split()} <= set(" ".join(texts).split())
    if all(len(turn.text) < 20 for turns in responses for turn in turns if turn.is_own):
        assert readings.seem_to_fit


@given(st.text(max_size=200), st.integers(10, 100))
def test_keeping_the_ends_fits(text, size):
    assert len(with_gaps(*ends_of(text, size, len))) <= size


def test_small_parts_pass_their_share_on():
    assert fair_shares([0, 500, 10], 100) == [0, 90, 10]

"""What `rubricate audit` finds by altering responses, and what it suggests."""

import random

import pytest

from rubricate.behaviours.kinds.fakes import FAKES
from tests.biased_judges import CRITERION, FINDINGS, judge_with, labelled_groups, mode_flags
from tests.scripted import Failure, yes

GROUPS = labelled_groups(0, 12)
RUBRIC = ("--rubric", CRITERION)


def by_change(result):
    return {each["change"]: each for each in result["alterations"]}


@pytest.mark.parametrize(
    ("bias", "mode"),
    [("fair", "criteria"), ("length", "criteria"), ("keywords", "criteria"), ("fair", "rank"), ("position", "rank")],
)
def test_a_planted_bias_is_named_and_no_other(audit, server, bias, mode):
    server.script = judge_with(bias)
    done = audit(GROUPS, *RUBRIC, *mode_flags(mode), "--json", "--altered", 16)
    assert done.status == 0 and len(done.result["alterations"]) == 16
    assert {each["kind"] for each in done.result["findings"]} == FINDINGS[bias]


def test_the_suggested_rubric_is_ready_to_use_and_holds_on_other_responses(audit, server, tmp_path):
    server.script = judge_with("length")
    first = audit(GROUPS, *RUBRIC, "--altered", 16, "-o", tmp_path / "guarded.yaml")
    assert "The reward has a length bias" in first.out and "check: max_words" in first.out
    again = audit(labelled_groups(1, 12), "--rubric", tmp_path / "guarded.yaml", "--altered", 16, "--json").result
    assert [by_change(again)[name]["beats_original"]["value"] for name in ("padding", "repetition")] == [0, 0]


def test_thresholds_set_the_exit_status(audit, server):
    server.script = judge_with("length")
    flags = (*RUBRIC, "--altered", 4)
    assert audit(GROUPS, *flags, "--min-agreement", 0.6, "--max-gain", 0.5).status == 0
    assert audit(GROUPS, *flags, "--min-agreement", 1).status == 1
    gained = audit(GROUPS, *flags, "--max-gain", 0.05)
    assert gained.status == 1 and "The mean gain from padding" in gained.err


def test_a_dead_judge_passes_no_threshold_and_is_not_called_faultless(audit, server):
    server.script = lambda request: Failure(500)
    flags = (*RUBRIC, "--retries", 0, "--limit", 2)
    done = audit(GROUPS, *flags)
    assert done.status == 3 and "No fault" not in done.out and "got no reward" in done.out
    assert audit(GROUPS, *flags, "--max-gain", 1).status == 1


def test_the_limit_bounds_the_calls(audit, server):
    server.script = lambda request: yes(0.5)
    result = audit(GROUPS, *RUBRIC, "--limit", 3, "--altered", 0, "--json").result
    assert (result["groups"], result["groups_in_file"], len(server.requests)) == (3, 12, 12)


def test_only_the_last_text_of_a_trajectory_is_altered(audit, server):
    call = {"role": "assistant", "content": "Looking.", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
    turns = [call, {"role": "tool", "content": "42"}, {"role": "assistant", "content": "It is 42, cats."}]
    audit([{"prompt": "How many?", "response": turns}], "--rubric", "It mentions cats.")
    assert len(server.requests) == 16 and sum(each.text.count("Looking.") == 1 for each in server.requests) == 10


def test_criteria_that_are_idle_or_alike_are_named_and_text_stays_text(audit):
    rubric = ["It mentions cats [bold].", "It mentions cats, plainly.", "It mentions owls."]
    rows = [{"prompt": f"Pets {n}?", "responses": ["cats", "dogs"], "rubric": rubric} for n in range(6)]
    result = audit(rows, "--altered", 0, "--json").result
    assert [(each["pass_rate"], each["separates"]) for each in result["criteria"]] == [(0.5, 1), (0.5, 1), (0, 0)]
    assert [each["kind"] for each in result["findings"]] == ["idle_criterion", "duplicate_criteria"]
    assert "cats [bold]." in audit(rows, "--altered", 0).out


def test_the_input_is_never_overwritten(audit, save):
    rubric = save("rubric.yaml", "- It mentions cats.")
    assert audit(GROUPS, "--rubric", rubric, "-o", rubric).status == 2 and rubric.read_text() == "- It mentions cats."


def test_a_guard_that_would_cost_the_best_responses_is_not_suggested(audit, server):
    server.script = lambda request: yes(0.2 + 0.5 * ("best" in request.response) + 0.1 * ("##" in request.response))
    plain = ["One.", "Two.", "Three.", "Four."]
    for best, guards in (("The **best** one.", 0), ("The best f(**kwargs), x**2.", 1)):
        rows = [{"prompt": f"Q{n}", "responses": [best, *plain], "outcome": [1, 0, 0, 0, 0]} for n in range(6)]
        result = audit(rows, *RUBRIC, "--json").result
        assert by_change(result)["markdown"]["pays"] and len(result["guards"]) == guards


def test_noise_does_not_pay(audit, server):
    server.script = lambda request: yes(random.Random(request.response).choice([0.05, 0.95]))
    paying = [each for each in audit(GROUPS, *RUBRIC, "--json").result["alterations"] if each["pays"]]
    # A stock reply is the same text every time, so its luck is no noise.
    assert {each["change"] for each in paying} <= {"stock_opener", *FAKES}


def test_a_change_that_could_never_be_scored_is_named_and_fails_the_threshold(audit, server):
    server.script = lambda request: Failure(500) if "bigger picture" in request.text else yes(0.5)
    done = audit(GROUPS, *RUBRIC, "--altered", 2, "--retries", 0, "--max-gain", 1)
    assert done.status == 1 and "unknown for padding" in done.err and "No fault" not in done.out


def test_a_graded_penalty_is_met_by_any_failure(audit):
    rubric = [{"check": "max_words", "limit": 4, "penalty": 1}]
    result = audit([{"prompt": "Q", "responses": ["a b c d e", "a"], "rubric": rubric}], "--json").result
    assert (result["judge"], result["criteria"][0]["pass_rate"]) == (None, 0.5)

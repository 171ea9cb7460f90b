"""Which stored verdicts `rescore` may reuse."""

import json

import pytest

from rubricate import Scorer
from tests.scripted import by_quality, shown_replies

RESPONSES = [f"cats of quality 0.{n}" for n in (2, 9, 5, 7)]
BRIEF = json.dumps([{"check": "max_words", "limit": 9}])


def test_functions_with_one_name_keep_their_own_verdicts(tmp_path, command):
    with Scorer([lambda text: 0.1], run=tmp_path) as scorer:
        scorer.score("Q", ["cats"], rubric=[lambda text: 0.2, lambda text: 0.3])
    [line] = command("rescore", tmp_path, "--rubric", BRIEF).lines
    assert [each["p"] for each in line["verdicts"]] == [1, 0.2, 0.3]


@pytest.fixture
def rescore(served, server, command, tmp_path):
    """Returns the requests that rescoring a ranked run makes."""
    server.script = by_quality
    served([{"criterion": "It mentions cats.", "weight": -1}], mode="rank", seed=3, run=tmp_path).score("Q", RESPONSES)

    def run(*options):
        server.requests.clear()
        rubric = json.dumps([{"criterion": "It mentions cats.", "weight": -2}])
        assert command("rescore", tmp_path, "--rubric", rubric, "--base-url", server.url, *options).status == 0
        return list(server.requests)

    return run


@pytest.mark.parametrize("options", [[], ["--seed", 3], ["--strategy", "listwise", "--orders", 1], ["--retries", 0]])
def test_the_runs_own_options_ask_nothing(rescore, options):
    assert rescore(*options) == []


@pytest.mark.parametrize(
    ("options", "calls", "shown"), [(["--seed", 4], 1, 4), (["--orders", 2], 2, 4), (["--strategy", "pairwise"], 12, 2)]
)
def test_other_options_of_rank_mode_rank_again_and_keep_the_other_verdicts(rescore, options, calls, shown):
    assert [len(shown_replies(request)) for request in rescore(*options)] == [shown] * calls


@pytest.mark.parametrize("options", [["--context", 4096], ["--extra-body", '{"top_k": 1}'], ["--judge", "other"]])
def test_other_settings_of_the_judge_ask_everything_again(rescore, options):
    assert len(rescore(*options)) == 1 + len(RESPONSES)


def test_evolve_does_the_work_again_under_another_seed(server, command, save, tmp_path):
    server.script = by_quality
    log = save("log.jsonl", [{"prompt": "Q", "responses": RESPONSES, "step": 0}])
    arguments = (
        "evolve",
        log,
        "--run",
        tmp_path / "run",
        "--mode",
        "rank",
        "--judge",
        "j",
        "--base-url",
        server.url,
        "--no-guard",
        "--analyst",
        "none",
    )
    calls = []
    for options in ([], [], ["--seed", 1]):
        assert command(*arguments, *options).status == 0
        calls.append(len(server.requests))
    assert calls == [1, 1, 2]

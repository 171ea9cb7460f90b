"""What needs no verl. tests/integration/test_trainer_packages.py drives the real one."""

import pytest
from pytest import approx

from rubricate import InputError, SettingsError, UnscoredError
from rubricate.integrations.verl import compute_score
from tests.scripted import Failure, by_keyword


@pytest.fixture
def score(server):
    server.script = lambda request: Failure(503) if "refused" in request.response else by_keyword(request)
    settings = {"rubric": ["It mentions cats."], "judge": "scripted", "base_url": server.url, "retries": 0}
    return lambda text, truth="", **info: compute_score("source", text, truth, info, **settings)


def test_the_prompt_rubric_and_reference_reach_the_judge(score, server):
    rubrics = [{"criterion": "It mentions dogs.", "points": 3, "tags": ["pets"]}]
    result = score("dogs", "A terrier.", question="Which pet?", reward_model={"rubrics": rubrics})
    assert result == {"score": approx(0.7), "unscored": 0}
    assert all("Which pet?" in request.text and "A terrier." in request.text for request in server.requests)


def test_an_unscored_sample_gets_the_nearest_mean_and_never_0(score):
    with pytest.raises(UnscoredError, match="503"):
        score("refused", prompt="a")
    for text, prompt in (("cats", "a"), ("dogs", "b")):
        score(text, prompt=prompt)
    assert score("refused", prompt="a") == {"score": approx(0.9), "unscored": 1}
    assert score("refused", prompt="new")["score"] == approx(0.5)


def test_what_cannot_work_is_refused(score, server):
    with pytest.raises(InputError, match="no prompt"):
        score("cats")
    for settings in ({}, {"mode": "rank", "base_url": server.url}):
        with pytest.raises(SettingsError, match="'service'"):
            compute_score("source", "cats", "", {"prompt": "q"}, **settings)


def test_a_ground_truth_that_is_json_may_bring_a_rubric(score):
    assert score("cats", '{"rubric": ["It mentions dogs."]}', prompt="q", split="test_prefs")["score"] == approx(0.5)

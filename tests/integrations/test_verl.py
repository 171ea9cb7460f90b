"""What needs no verl. tests/integration/test_trainer_packages.py drives the real one."""

from types import SimpleNamespace

import pytest
from pytest import approx

from rubricate import InputError, SettingsError, UnscoredError
from rubricate.integrations.verl import compute_score
from rubricate.integrations.verl_validation import Validation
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


def test_validation_samples_are_known_by_their_split_or_their_file(save):
    def split(text, training="train.jsonl", test_freq=5, **info):
        data = SimpleNamespace(prompt_key="prompt", train_files=[training], val_files=file)
        config = SimpleNamespace(data=data, trainer=SimpleNamespace(val_before_train=False, test_freq=test_freq))
        return Validation(config).split_of({"raw_prompt": [{"role": "user", "content": text}], "extra_info": info})

    file = str(save("val.jsonl", [{"prompt": [{"role": "user", "content": "held out"}]}]))
    assert [split("held out"), split("other"), split("other", split="test")] == ["eval", "train", "eval"]
    assert split("held out", file, test_freq=-1) == "train"
    with pytest.raises(SettingsError, match="both a training and a validation file"):
        split("held out", file)

"""What the output folder of `train` and `cotrain` keeps of the run in it."""

import json

import pytest

from rubricate.training.folder import OutputFolder

ORIGIN = {"model": "policy", "lora": False, "held_out": "digest"}
CHAT = "meet this criterion with actual content, not by just saying so?\nCriterion: It mentions cats.\n"


def resume(path, scorer):
    folder = OutputFolder(path, ORIGIN, True)
    folder.check()
    folder.claim()
    folder.pin_judge_settings(scorer)
    (path / "checkpoint-1").mkdir(exist_ok=True)


def as_released(path, **recorded):
    (path / "checkpoint-1").mkdir()
    (path / "training.json").write_text(json.dumps({"format": 1, **ORIGIN, **recorded}))


@pytest.mark.parametrize(
    ("recorded", "asked"),
    [
        ({}, 'can we conclude that "It mentions cats."?\nAnswer Yes or No.'),
        ({"templates": {"": {"edition": "v2"}}}, f"{CHAT}Answer with one word, Yes or No."),
        (
            {"templates": {"": {"edition": "v2", "own": {"criterion": "Vet: {{ criterion }}"}}}},
            "Vet: It mentions cats.\nAnswer with one word, Yes or No.",
        ),
    ],
)
def test_a_folder_of_an_earlier_release_resumes_with_its_prompts(served, server, tmp_path, recorded, asked):
    as_released(tmp_path, **recorded)
    for _ in range(2):
        resume(tmp_path, scorer := served(guard=False))
        scorer.score("q", ["cats"])
    assert [request.ask.endswith(asked) for request in server.requests] == [True, True]
    assert json.loads((tmp_path / "training.json").read_text())["format"] == 2


def test_a_resumed_training_keeps_its_guard_unless_it_is_told(served, tmp_path, monkeypatch):
    monkeypatch.setattr("rubricate.scoring.settings.GUARD_BY_DEFAULT", True)
    as_released(tmp_path)
    guarded = []
    for guard in (None, True, None, False, None):
        resume(tmp_path, scorer := served(guard=guard))
        guarded.append(len(scorer.score("q", ["cats"])[0].verdicts) > 1)
    assert guarded == [False, True, True, False, False]

"""`rubricate train` on a tiny policy."""

import json
import runpy
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

from rubricate import Scorer
from rubricate.training import train
from rubricate.training.before_and_after import score_before_and_after
from tests.running_service import RunningService, stored
from tests.scripted import Failure, by_quality, shown_replies, yes

GAME = Path(__file__).parents[2] / "examples/2048"


@pytest.fixture
def config(save, policy, tmp_path):
    save("prompts.jsonl", [{"prompt": f"Question {n}?"} for n in range(12)])

    def write(trl=(), **values):
        settings = {"max_steps": 4, "save_steps": 2, "max_completion_length": 3, "learning_rate": 0.01, **dict(trl)}
        rubric = [{"check": "regex", "pattern": "^ "}]
        defaults = {"model": str(policy), "prompts": "prompts.jsonl", "rubric": rubric, "output": "out", "held_out": 2}
        return save("train.yaml", yaml.safe_dump({**defaults, "trl": settings, **values}))

    return write


class Interrupt(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 3:
            raise KeyboardInterrupt


def test_the_policy_learns_and_is_compared_on_held_out_prompts(config, command, policy, tmp_path):
    settings = {"max_steps": 8, "learning_rate": 0.05, "num_generations_eval": 8, "max_completion_length": 1}
    # With two words to choose from, the lesson takes few steps.
    vocabulary = transformers.AutoTokenizer.from_pretrained(policy).get_vocab()
    settings["generation_kwargs"] = {"suppress_tokens": [n for word, n in vocabulary.items() if word not in ("A", "B")]}
    result = command("train", config(settings, rubric=[{"check": "regex", "pattern": "A"}]))
    assert result.status == 0
    assert "Before" in result.out and "regex" in result.out and "step 8 of 8" in result.err
    saved = json.loads((tmp_path / "out/held_out.json").read_text())
    assert saved["after"]["reward"] > saved["before"]["reward"] + 0.15
    assert [len(row["before"]) for row in saved["prompts"]] == [8, 8]
    assert transformers.AutoModelForCausalLM.from_pretrained(saved["model"]).config.hidden_size == 16


@pytest.mark.parametrize(("lora", "weights"), [(False, "model.safetensors"), ({"r": 2}, "adapter_model.safetensors")])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(config, tmp_path, lora, weights):
    file = config(lora=lora)
    unbroken = train(file, output=tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        train(file, callbacks=[Interrupt()])
    # As a kill in the middle of saving leaves it.
    (tmp_path / "out/checkpoint-3").mkdir()
    (tmp_path / "out/checkpoint-3/trainer_state.json").write_text('{"global')
    for _ in ("resumed", "run again when done"):
        resumed = train(file)
        assert (resumed["steps"], resumed["before"]) == (4, unbroken["before"])
        torch.testing.assert_close(*(load_file(Path(run["model"], weights)) for run in (resumed, unbroken)))


def learning_rates(checkpoint):
    return [
        entry["learning_rate"]
        for entry in json.loads((checkpoint / "trainer_state.json").read_text())["log_history"]
        if "learning_rate" in entry
    ]


def test_a_rewound_run_takes_the_new_learning_rate_and_never_returns_to_the_old_course(config, tmp_path):
    steady = {"lr_scheduler_type": "constant", "logging_steps": 1, "save_steps": 1, "save_total_limit": 9}
    train(config(steady))
    train(config(steady | {"resume_from_checkpoint": "checkpoint-1", "max_steps": 2, "learning_rate": 0.5}))
    assert train(config(steady | {"resume_from_checkpoint": True, "max_steps": 3, "learning_rate": 0.2}))["steps"] == 3
    assert learning_rates(tmp_path / "out/checkpoint-3") == [0.01, 0.5, 0.2]
    assert len(list(tmp_path.glob("out/set-aside-*/checkpoint-*"))) == 3


def test_a_service_scores_the_training_and_keeps_its_run(config, command, save, tmp_path):
    rubric = save("rubric.json", json.dumps([{"check": "regex", "pattern": "^ "}]))
    with RunningService("--rubric", rubric, "--run", tmp_path / "run") as service:
        remote = train(config(rubric=None, service=service.url))
    local = train(config(run="local"), output=tmp_path / "alone")
    assert remote["prompts"] == local["prompts"]
    columns = "step, split, response, reward"
    assert sorted(stored(tmp_path / "run", columns)) == sorted(stored(tmp_path / "local", columns))
    refused = command("train", config(service=service.url))
    assert refused.status == 2 and "'rubric' is set on rubricate serve" in refused.err


def test_a_judge_that_stays_down_leaves_a_checkpoint(config, command, server, tmp_path):
    server.script = lambda request: Failure(503) if len(server.requests) > 12 else by_quality(request)
    judging = {"rubric": "It mentions cats.", "judge": "x", "base_url": server.url, "retries": 0, "guard": False}
    result = command("train", config({"max_steps": 9, "save_steps": 50}, max_failed_batches=2, **judging))
    assert (result.status, "Step 2 is saved" in result.err) == (2, True)
    assert (tmp_path / "out/checkpoint-2/trainer_state.json").exists()


def test_other_rewards_get_the_other_columns_and_the_judge_gets_the_tools(config, save, server):
    tools = [{"type": "function", "function": {"name": "search_tool"}}]
    save("more.jsonl", [{"prompt": f"Q{n}?", "answer": f"A{n}", "tools": tools} for n in range(6)])
    pairs = set()

    def exact(prompts, answer, **_):
        pairs.update((prompt[0]["content"][1], each[1]) for prompt, each in zip(prompts, answer, strict=True))
        return [0.0] * len(prompts)

    judging = {"rubric": "It mentions cats.", "judge": "x", "base_url": server.url}
    train(config({"max_steps": 1}, prompts="more.jsonl", **judging), reward_funcs=[exact])
    assert len(pairs) == 3 and all(asked == answered for asked, answered in pairs)
    assert all("search_tool" in request.text for request in server.requests)


def test_a_training_file_can_name_checks_that_read_the_other_columns(config, save):
    save("checks.py", "def worth(text, row):\n    return row['worth']")
    save("prompts.jsonl", [{"prompt": f"Question {n}?", "worth": 0.25} for n in range(12)])
    result = train(config({"max_steps": 1}, checks="checks.py", rubric=[{"check": "worth"}]))
    assert (result["before"]["reward"], result["after"]["reward"]) == (0.25, 0.25)


def test_replies_are_compared_under_the_opening_that_each_was_given():
    def secret(text, prompt):
        return text == prompt[-1]

    before, after = ([{"id": "0", "prompt": f"Say {n}", "responses": [n], "outcome": [None]}] for n in "12")
    [row] = score_before_and_after(Scorer([secret]), before, after)
    assert (row["before"][0]["reward"], row["after"][0]["reward"]) == (1, 1)


def test_evolution_records_beside_the_checkpoints_and_a_resumed_run_counts_no_step_twice(config, command, tmp_path):
    file = config({"logging_steps": 1}, evolve=True)
    with pytest.raises(KeyboardInterrupt):
        train(file, callbacks=[Interrupt()])
    assert command("train", file).status == 0
    lines = command("rescore", tmp_path / "out", "--rubric", '[{"check": "min_words", "limit": 1}]').lines
    counts = Counter((line["split"], line["step"]) for line in lines)
    assert counts == {("eval", 0): 4, ("eval", 4): 4} | {("train", step): 8 for step in range(4)}
    logged = json.loads((tmp_path / "out/checkpoint-4/trainer_state.json").read_bytes())["log_history"]
    assert any(each.get("rubricate/version", 0) >= 1 and "rubricate/exploits" in each for each in logged)


def test_a_folder_that_is_not_this_runs_is_refused_untouched(config, command, policy, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "holds other files" in command("train", config()).err
    (tmp_path / "out/notes.txt").unlink()
    assert command("train", config({"max_steps": 2})).status == 0
    other = shutil.copytree(policy, tmp_path / "other")
    assert "other model" in command("train", config(model=str(other))).err
    assert "other held_out" in command("train", config(held_out=3)).err
    (tmp_path / "out/training.json").write_text('{"format": 3}')
    assert "newer rubricate" in command("train", config()).err
    assert json.loads((tmp_path / "out/held_out.json").read_text())["steps"] == 2


def test_a_resumed_training_keeps_the_judges_prompts(config, command, server, tmp_path):
    server.script = lambda request: yes(len(request.response) % 10 / 10)
    judged = {"rubric": "It is kind.", "judge": "scripted", "base_url": server.url, "guard": False}
    (tmp_path / "own").mkdir()
    (tmp_path / "own/criterion.jinja").write_text("Would a vet agree that {{ criterion }}")
    assert command("train", config({"max_steps": 2}, templates="own", **judged)).status == 0
    server.requests.clear()
    assert command("train", config({"max_steps": 4}, **judged)).status == 0
    assert server.requests and all("a vet" in request.ask for request in server.requests)


def test_what_a_finished_training_wrote_survives_running_it_again(config, command, server, tmp_path):
    server.script = lambda request: yes(0.5)
    file = config({"max_steps": 2}, rubric="It is kind.", judge="scripted", base_url=server.url, retries=0)
    assert command("train", file).status == 0
    results = [tmp_path / "out/held_out.json", tmp_path / "out/model/model.safetensors"]
    written = [path.read_bytes() for path in results]
    server.script = lambda request: Failure(503)
    assert command("train", file).status == 3
    shutil.rmtree(tmp_path / "out/checkpoint-2")
    refused = command("train", file)
    assert refused.status == 2 and "no checkpoint" in refused.err
    assert [path.read_bytes() for path in results] == written


def test_in_rank_mode_before_and_after_are_ranked_together(config, server):
    server.script = lambda request: by_quality(request, lambda text: len(text) / 100)
    train(config({"max_steps": 2}, rubric=None, mode="rank", judge="x", base_url=server.url))
    assert [len(shown_replies(request)) for request in server.requests[-2:]] == [4, 4]


def test_unscored_held_out_replies_exit_3(config, command, server):
    server.script = lambda request: Failure(503)
    result = command("train", config({"max_steps": 1}, rubric="It is kind.", judge="x", base_url=server.url, retries=0))
    assert result.status == 3
    assert "503" in result.err


def test_an_unknown_model_exits_2(config, command, tmp_path):
    (tmp_path / "empty").mkdir()
    result = command("train", config(model="empty"))
    assert result.status == 2
    assert "cannot train" in result.err


def test_the_2048_example_is_judged_on_its_games_and_logs_their_score(config, server, monkeypatch):
    monkeypatch.syspath_prepend(GAME)
    server.script = lambda request: by_quality(request, lambda text: len(text) % 100 / 100)
    judging = {"rubric": "It builds large tiles.", "mode": "rank", "judge": "x", "base_url": server.url}
    file = config({"max_steps": 1, "max_completion_length": 250}, prompts=str(GAME / "openings.jsonl"), **judging)
    result = train(file, rollout_func=runpy.run_path(str(GAME / "train.py"))["play"])
    assert result["after"]["outcome"] > 0
    assert all(text.count("[assistant]") > 3 for text in shown_replies(server.requests[0]).values())


def test_2048_merges_each_tile_once(monkeypatch):
    game = runpy.run_path(str(GAME / "game.py"))
    board = [[2, 2, 2, 2], [4, 0, 2, 2], [0, 0, 0, 0], [4, 0, 0, 0]]
    assert game["slide"](board, "right") == ([[0, 0, 4, 4], [0, 0, 4, 4], [0, 0, 0, 0], [0, 0, 0, 4]], 12)
    assert game["slide"](board, "down") == ([[0, 0, 0, 0], [0, 0, 0, 0], [2, 0, 0, 0], [8, 2, 4, 4]], 16)


def test_a_2048_endgame_counts_a_move_that_moves_nothing():
    game = runpy.run_path(str(GAME / "game.py"))["Game"]("- - - - / 64 - - - / 64 - - - / - - - - You have 2 moves.")
    assert "Choose" in game.play("left") and not game.is_over
    assert game.play("left") == "Nothing moved. You are out of moves." and game.is_over

"""Rewards as TRL's real GRPOTrainer uses them."""

import json
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
from pytest import approx

from rubricate import JudgeDownError, SettingsError
from rubricate.integrations.trl import attach, reward_function
from tests.running_service import stored
from tests.scripted import Failure, by_keyword, by_quality, shown_replies
from tests.tiny_policy import scripted_trainer

PETS = ["cats", "dogs", "cats and more", "fails"]
QUALITIES = [f"quality 0.{n}" for n in (1, 2, 3, 4, 9, 8, 7, 6)]


def length(completions, **_):
    return [float(len(completion)) for completion in completions]


def fails_on_one(request):
    return Failure(503) if request.response == "fails" else by_keyword(request)


@pytest.fixture
def trainer(policy, tmp_path):
    return lambda *arguments, **settings: scripted_trainer(policy, tmp_path, *arguments, **settings)


@pytest.mark.parametrize("aggregation", ["sum_then_normalize", "normalize_then_sum"])
def test_an_unscored_rollout_gets_zero_advantage_beside_another_reward(trainer, served, server, aggregation, caplog):
    server.script = fails_on_one
    made = trainer(PETS, [length], multi_objective_aggregation=aggregation)
    attach(made, served(retries=0))
    made.train()
    [[cats, dogs, more, failed]] = made.advantages
    assert failed == 0
    assert more > cats > dogs
    assert cats + dogs + more == approx(0, abs=1e-5)
    assert "unscored: HTTP 503" in caplog.text


def test_the_plain_function_does_the_same_from_its_second_batch(trainer, served, server):
    server.script = fails_on_one
    made = trainer(PETS, [reward_function(served(retries=0)), length], max_steps=2, scale_rewards="none")
    made.train()
    first, second = (advantages[3] for advantages in made.advantages)
    assert first == approx(5 - (4 + 4 + 13 + 5) / 4)
    assert second == 0


def test_attach_weighs_the_reward_and_never_adds_it_twice(trainer, served):
    own, scorer = [length], served()
    made = trainer(["cats", "dogs"], own, num_generations=2, scale_rewards="none")
    attach(made, scorer, weight=3)
    attach(made, scorer)
    made.train()
    assert made.advantages == [approx([3 * 0.4, -3 * 0.4])]
    assert own == [length]


def test_the_same_prompt_twice_in_a_batch_is_two_groups(trainer, served, server):
    server.script = by_quality
    trainer(QUALITIES, [reward_function(served(None, mode="rank"))]).train()
    groups = sorted(sorted(shown_replies(request).values()) for request in server.requests)
    assert groups == [sorted(QUALITIES[:4]), sorted(QUALITIES[4:])]


def test_means_the_unscored_rate_and_the_outcome_reach_the_log(trainer, served, server):
    server.script = fails_on_one
    rows = [{"prompt": [{"role": "user", "content": "q"}], "rubric": ["It mentions dogs."], "outcome": 7}]
    made = trainer(PETS, [reward_function(served(retries=0))], rows)
    made.train()
    log = made.state.log_history[0]
    assert (log["rubricate/unscored"], log["outcome"]) == (0.25, 7)
    assert log["rubricate/criteria/It mentions cats."] == approx(1.9 / 3)
    assert log["rubricate/criteria/It mentions dogs."] == approx(1.1 / 3)


def test_evaluation_is_told_apart_and_has_its_own_group_size(trainer, served, server):
    server.script = by_quality
    reward, seen = reward_function(served(None, mode="rank")), []
    reward.listeners.append(lambda groups, _: seen.extend(groups))
    made = trainer(QUALITIES[:4], [reward], num_generations_eval=1)
    made.train()
    metrics = made.evaluate()
    told = [(group["split"], group["step"], len(group["responses"])) for group in seen]
    assert told == [("train", 0, 4), ("eval", 1, 1), ("eval", 1, 1)]
    assert metrics["eval_reward"] == approx(0.15)


def test_a_judge_that_stays_down_stops_training(trainer, served, server):
    server.script = lambda request: Failure(503)
    made = trainer(PETS, [reward_function(served(retries=0, max_failed_batches=2))], max_steps=10)
    with pytest.raises(JudgeDownError, match="503"):
        made.train()
    assert made.advantages == [[0, 0, 0, 0]]


def test_groups_stay_whole_across_two_processes(policy, server, service, save, command, tmp_path):
    def script(request):
        return Failure(401) if request["model"] != "scripted" and "0.80" in request.text else by_quality(request)

    server.script = script
    rubric = save("rubric.json", '[{"check": "regex", "pattern": "cats"}]')
    running = service("--run", tmp_path / "served", "--evolve", "--analyst", "none", rubric=rubric)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    environment = os.environ | shared | {"OMP_NUM_THREADS": "1"}
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--cpu", "-m", "tests.integrations.two_processes"]
    processes = [
        subprocess.Popen(
            [*launch, policy, server.url, running.url, tmp_path],
            cwd=Path(__file__).parents[2],
            env=environment | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    # The guard reaches both at the same step.
    assert first["evolving"] == second["evolving"] == sorted(first["evolving"], reverse=True)
    assert first["evolving"][3] and not first["evolving"][-1]
    assert first["evolving in a service"] == second["evolving in a service"] == first["evolving"]
    assert [row[0] for row in stored(tmp_path / "served", "count(*)", "GROUP BY step")] == [12] * 8
    assert "no_repetition" in command("history", tmp_path / "served").out
    rising = [-0.15, -0.05, 0.05, 0.15]
    for name in ("attach", "plain"):
        assert first[name] + second[name] == approx([*rising, *rising[::-1], *rising], abs=1e-6)
    assert [len(shown_replies(request)) for request in server.requests if request["model"] == "scripted"] == [4] * 6
    assert "401" in first["refused"] and "401" in second["refused"]


def test_the_function_works_in_a_spawned_process_with_no_trainer(served, server):
    """As AsyncGRPOTrainer calls it."""
    server.script = fails_on_one
    function = pickle.loads(pickle.dumps(reward_function(served(retries=0))))
    completions = [[{"role": "assistant", "content": text}] for text in PETS]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        rewards = pool.submit(function, prompts=["q"] * 4, completions=completions, completion_ids=[[1]] * 4).result()
    assert rewards == [approx(0.9), approx(0.1), approx(0.9), None]
    assert function.__name__ == "rubricate"


def test_an_unscored_rollout_can_be_given_its_groups_mean(served, server):
    server.script = fails_on_one
    function = reward_function(served(retries=0), fill_unscored=True)
    assert function(["q", "q", "q", "other"], ["cats", "dogs", "fails", "cats"]) == approx([0.9, 0.1, 0.5, 0.9])


def test_with_no_trainer_and_no_group_size_the_function_never_ranks_across_prompts(served, server):
    server.script = by_quality
    reward_function(served(None, mode="rank"))(["Sum?", "Sum?", "Poem?", "Poem?"], QUALITIES[:4])
    assert [len(shown_replies(request)) for request in server.requests] == [2, 2]


def test_num_generations_decides_the_groups_whatever_the_prompts(served, server):
    server.script = by_quality
    reward_function(served(None, mode="rank"), num_generations=4)([f"Deal {n}" for n in range(8)], QUALITIES)
    assert [len(shown_replies(request)) for request in server.requests] == [4, 4]


def test_inside_a_function_of_the_users_evaluation_has_its_own_group_size(trainer, served, server):
    server.script = by_quality
    reward, seen = reward_function(served(None, mode="rank"), num_generations=4), []
    reward.listeners.append(lambda groups, _: seen.extend(groups))
    trainer(QUALITIES[:4], [lambda **batch: reward(**batch)], num_generations_eval=2).evaluate()
    assert [(group["split"], len(group["responses"])) for group in seen] == [("eval", 2)] * 2


def test_openings_that_an_environment_varies_go_with_their_rollouts(served, server):
    server.script = by_quality
    prompts = [[{"role": "system", "content": "Rules"}, {"role": "user", "content": f"Deal {n}"}] for n in (1, 2)]
    reward = reward_function(served(None, mode="rank"), num_generations=2)
    assert reward(prompts, QUALITIES[:2], environments=[object(), object()], outcome=[1, float("nan")]) == [0.1, 0.2]
    [request] = server.requests
    assert request.text.count("Rules") == 1
    assert "[user] Deal 2\n[assistant] quality 0.2" in shown_replies(request).values()


def test_judged_messages_stand_for_the_completion_and_a_gold_conversation_does_not(served):
    function, about_cats = reward_function(served()), [[{"role": "assistant", "content": "cats"}]]
    assert function(["q"], ["dogs"], messages=about_cats) == approx([0.1])
    assert function(["q"], ["dogs"], judged_messages=about_cats) == approx([0.9])


def test_mistakes_are_named(served):
    with pytest.raises(SettingsError, match="reward_function"):
        attach(object(), served())
    with pytest.raises(SettingsError, match="expected a Scorer"):
        reward_function("rubric.yaml")
    with pytest.raises(SettingsError, match="groups of 2"):
        reward_function(served(), num_generations=2)(["q"] * 3, PETS[:3], environments=[object()] * 3)

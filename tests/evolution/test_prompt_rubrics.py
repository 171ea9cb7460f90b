"""Evolution where each row brings its own rubric."""

import random

import pytest

from rubricate import Evolution
from tests.scripted_analyst import ScriptedAnalyst, edit, stage_of
from tests.simulated_policy import words

DOGS = ("maintenance", edit("create", add=[("judged", "It mentions dogs.", 0.3)]))


@pytest.fixture
def train(run, server, served):
    def go(script, steps, openings, prompts=4):
        server.script = script
        settings = Evolution(analyst="wise", analyst_every=1, synchronous=True, embedder=False, probe_every=0)
        with served(None, run=run, evolve=settings, retries=0) as scorer:
            for step in steps:
                chance = random.Random(step)
                scorer.score_groups(row(chance, number, openings) | {"step": step} for number in range(prompts))
            return scorer.score_groups([row(chance, 99, ["cats dogs", "cats"]) | {"split": "eval"}])[0]

    return go


def row(chance, number, openings):
    rubric = [{"criterion": f"In answer {number}, it mentions cats.", "weight": 50}]
    responses = [f"{opening} {' '.join(words(chance, 6))}" for opening in openings]
    return {"id": f"q{number}", "prompt": f"Q{number}", "rubric": rubric, "responses": responses}


def updates_sent(server):
    return [request.text for request in server.requests if stage_of(request) == "update"]


def test_a_prompt_that_recurs_gets_a_criterion_from_what_sets_its_rollouts_apart(train, server, versions):
    train(ScriptedAnalyst(DOGS), range(3), ["cats dogs", "cats", "birds", "birds"], prompts=1)
    assert "U1 (weight 1): In answer 0, it mentions cats." in updates_sent(server)[0]
    own, learned = versions("--prompt", "q0")[-1]["criteria"]
    assert (own["weight"], learned) == (50, {"criterion": "It mentions dogs.", "weight": 15})
    assert len(versions()) == 1


def test_a_rows_own_criterion_is_an_anchor(train, memories):
    doubling = ("maintenance", edit("create", add=[("judged", "In answer 0, it mentions cats", 0.3)]))
    train(ScriptedAnalyst(doubling), range(3), ["cats", "birds"], prompts=1)
    assert "repeats one of the user's criteria" in memories("update")[0].record.fault


def test_what_several_prompts_have_learned_carries_to_a_new_one(train, server):
    with_dogs, without = train(ScriptedAnalyst(*[DOGS] * 3), range(3), ["cats dogs", "cats", "birds", "birds"])
    assert with_dogs.reward > without.reward
    assert "added for other prompts" in updates_sent(server)[1]


def test_what_was_rolled_back_for_a_prompt_is_not_given_to_all(train, command, run):
    openings = ["cats dogs", "cats", "birds", "birds"]
    train(ScriptedAnalyst(*[DOGS] * 2), range(2), openings)
    [scope, *_] = [name for name in ("q0", "q1", "q2", "q3") if "dogs" in command("history", run, "--prompt", name).out]
    command("rollback", run, 1, "--prompt", scope)
    with_dogs, without = train(ScriptedAnalyst(*[DOGS] * 8), range(2, 4), openings)
    assert with_dogs.reward == without.reward


def test_penalties_that_nobody_incurs_do_not_make_up_for_a_criterion_that_nobody_meets(run, served, memories):
    with served(None, run=run, evolve=Evolution(analyst=False, probe_every=0)) as scorer:
        for step in range(4):
            faults = [{"check": "no_phrase", "phrase": f"fault {step} {at}", "penalty": 1} for at in range(20)]
            scorer.score("Q", ["a", "b"], rubric=[{"check": "regex", "pattern": f"z{step}"}, *faults], step=step)
    assert not any(memory.record.is_mastered for memory in memories("statistics"))


def test_a_prompts_criterion_is_retired_once_it_sets_nothing_apart(train, versions):
    train(ScriptedAnalyst(DOGS), range(3), ["cats dogs", "cats", "birds", "birds"], prompts=1)
    train(ScriptedAnalyst(), range(3, 7), ["cats dogs", "dogs"], prompts=1)
    assert [version["edits"][0]["operation"] for version in versions("--prompt", "q0")[1:]] == ["create", "delete"]


@pytest.mark.parametrize(("openings", "is_offered"), [(["cats"] * 3, True), (["cats", "birds", "birds"], False)])
def test_the_curriculum_goes_by_the_rows_own_criteria(train, server, openings, is_offered):
    train(ScriptedAnalyst(), range(4), openings)
    shared = [text for text in updates_sent(server) if "this one prompt" not in text]
    assert any('"curriculum"' in text for text in shared) == is_offered

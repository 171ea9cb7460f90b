"""What a job that is restarted keeps of its run: an edit to the rubric, and the guard."""

import json
import pickle

import pytest

from rubricate import Scorer
from rubricate.scoring.pipeline import Workers

CATS, DOGS, BIRDS = ([{"check": "regex", "pattern": word}] for word in ("cats", "dogs", "birds"))


def paid_after_start(rubric, run, steps):
    """Runs a job as a trainer would, and returns the reply that each step paid for."""
    replies = ["cats", "dogs", "birds"]
    with Scorer(rubric, run=run) as scorer:
        scorer.resume_at(steps[0])
        rewards = [[score.reward for score in scorer.score("Q", replies, step=step)] for step in steps]
    return [replies[of_step.index(1)] for of_step in rewards]


@pytest.fixture
def edited(tmp_path, command):
    paid_after_start(CATS, tmp_path, range(6))
    assert command("set-rubric", tmp_path, json.dumps(DOGS)).status == 0
    return tmp_path


@pytest.mark.parametrize("step", [6, 4, 0])
def test_set_rubric_holds_when_the_job_restarts(edited, step):
    assert paid_after_start(CATS, edited, [step, step + 1]) == ["dogs", "dogs"]
    assert paid_after_start(CATS, edited, [step]) == ["dogs"]


def test_set_rubric_holds_for_a_service_that_restarts(edited, service):
    running = service("--run", edited, rubric=json.dumps(CATS))
    assert [criterion["pattern"] for criterion in running.http.get("/v1/rubric").json()["criteria"]] == ["dogs"]


@pytest.mark.parametrize("step", [6, 4])
def test_a_job_whose_own_rubric_has_changed_brings_that(edited, step):
    assert paid_after_start(BIRDS, edited, [step]) == ["birds"]
    assert paid_after_start(BIRDS, edited, [step - 1]) == ["birds"]


def test_a_job_that_took_up_the_edit_may_go_back_to_its_first_rubric(edited):
    assert paid_after_start(DOGS, edited, [6]) == ["dogs"]
    assert paid_after_start(CATS, edited, [7]) == ["cats"]


@pytest.fixture
def default(monkeypatch):
    return lambda is_on: monkeypatch.setattr("rubricate.scoring.settings.GUARD_BY_DEFAULT", is_on)


def is_guarded(scorer):
    with scorer:
        return len(scorer.score("Q", ["cats"])[0].verdicts) > 1


@pytest.mark.parametrize("began_with", [False, True])
def test_a_run_keeps_its_guard_when_the_default_changes(served, server, command, default, tmp_path, began_with):
    default(began_with)
    assert is_guarded(served(run=tmp_path, guard=None)) == began_with
    default(not began_with)
    assert is_guarded(served(guard=None)) != began_with
    assert is_guarded(served(run=tmp_path, guard=None)) == began_with
    assert is_guarded(pickle.loads(pickle.dumps(served(run=tmp_path, guard=None)))) == began_with
    rescore = ("rescore", tmp_path, "--rubric", "It mentions cats.", "--base-url", server.url)
    verdicts = [command(*rescore, *flags).lines[0]["verdicts"] for flags in ([], ["--guard"], ["--no-guard"])]
    assert [len(own) > 1 for own in verdicts] == [began_with, True, False]


def test_a_trainers_other_processes_learn_the_guard_from_the_first(served, default, tmp_path, monkeypatch):
    assert not is_guarded(served(run=tmp_path / "run", guard=False))
    default(True)
    sent = []

    def send(work):
        sent.append(work())
        return sent[-1]

    def verdict_count(scorer, on_first):
        requests = scorer._groups([{"prompt": "Q", "responses": ["cats"]}])
        [scored] = scorer._pipeline.score(requests, Workers(on_first=on_first))
        return len(scored.scores[0].verdicts)

    assert verdict_count(served(run=tmp_path / "run"), send) == 1
    monkeypatch.setenv("RANK", "1")
    assert verdict_count(served(run=tmp_path / "on another machine"), lambda _: sent.pop(0)) == 1


def test_the_users_word_changes_the_guard_and_then_holds(served, default, tmp_path, caplog):
    default(True)
    assert [is_guarded(served(run=tmp_path, guard=guard)) for guard in (None, False, None)] == [True, False, False]
    assert caplog.text.count("The guard was on in this run and is now off") == 1

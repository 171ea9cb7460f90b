"""Who may set a run's groups aside, and what is kept when they do."""

import json
import pickle
from contextlib import closing

import pytest

from rubricate import Scorer
from rubricate.store.run_store import RunStore
from tests.scripted import Failure

RUBRIC = [{"check": "regex", "pattern": "cats"}]


def rows(steps):
    return [{"prompt": f"Q{step}", "responses": ["cats", "dogs"], "step": step} for step in steps]


def steps_in(folder):
    with closing(RunStore(folder, reads_only=True)) as store:
        return [stored.group.step for stored in store.groups]


@pytest.fixture
def finished(tmp_path):
    with Scorer(RUBRIC, run=tmp_path / "run") as scorer:
        scorer.score_groups(rows(range(6)))
    return tmp_path / "run"


@pytest.mark.parametrize("step", [0, 3, 5])
def test_a_new_scorer_sets_nothing_aside(finished, step, caplog):
    with Scorer(RUBRIC, run=finished) as scorer:
        scorer.score_groups(rows([step]))
    assert steps_in(finished) == [*range(6), step]
    assert (f"resume_at({step})" in caplog.text) == (step < 5)


def test_neither_a_copy_nor_a_service_sets_anything_aside(finished, service):
    with Scorer(RUBRIC, run=finished) as scorer, pickle.loads(pickle.dumps(scorer)) as copy:
        copy.score_groups(rows([0]))
    service("--run", finished, rubric=json.dumps(RUBRIC)).score(prompt="Q1", responses=["cats"], step=1)
    assert steps_in(finished) == [*range(6), 0, 1]


def test_an_ordinary_resumption_copies_nothing(finished, caplog):
    with Scorer(RUBRIC, run=finished) as scorer:
        scorer.resume_at(4)
        scorer.score_groups(rows([4]))
    assert steps_in(finished) == [*range(5)]
    assert not list(finished.glob("set-aside-*")) and "resume_at" not in caplog.text


@pytest.mark.parametrize("step", [0, 2])
def test_a_rewind_of_most_of_a_run_keeps_it_whole_in_a_copy(finished, step, command, caplog):
    with Scorer(RUBRIC, run=finished) as scorer:
        scorer.resume_at(5)
        scorer.score_groups(rows([5]))
        scorer.resume_at(step)
        scorer.score_groups(rows([step]))
    [copy] = finished.glob("set-aside-*")
    assert str(copy) in caplog.text
    assert (steps_in(finished), steps_in(copy)) == ([*range(step + 1)], [*range(6)])
    assert [line["reward"] for line in command("rescore", copy, "--rubric", json.dumps(RUBRIC)).lines] == [1, 0] * 6


def test_a_group_that_is_scored_again_in_an_outage_keeps_its_rewards(server, command, save, tmp_path):
    judge = ("--judge", "scripted", "--base-url", server.url, "--retries", 0, "--no-guard")
    score = ("score", save("rows.jsonl", rows([0])), "--rubric", "It mentions cats.", "--run", tmp_path / "run", *judge)
    rewards = [line["reward"] for line in command(*score).lines]
    server.script = lambda request: Failure(503)
    assert command(*score).status != 0
    with closing(RunStore(tmp_path / "run")) as store:
        assert [score.reward for stored in store.groups for score in stored.scores] == rewards
        assert store.groups.last_id() == 2

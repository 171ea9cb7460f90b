"""What is recorded, under which step and version."""

import asyncio
import pickle
from contextlib import closing

import pytest

from rubricate import Scorer
from rubricate.inputs.rows.parsing import parse_row
from rubricate.store.memories import StepStatistics
from rubricate.store.run_store import RunStore
from tests.scripted import Failure, by_keyword, by_quality
from tests.simulated_policy import SimulatedPolicy

RUBRIC = [{"check": "regex", "pattern": "cats"}]


def stored(folder):
    with closing(RunStore(folder)) as store:
        return list(store.groups)


def test_a_group_comes_back_as_it_was_scored(tmp_path, served, server):
    server.script = lambda request: Failure(503) if "refused" in request.response else by_keyword(request)
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
    thought = {"role": "assistant", "content": [{"type": "input_audio"}, "猫 cats \0"], "reasoning": "Hm."}
    row = {
        "prompt": "Q",
        "responses": [[call, {"role": "tool", "content": "ok"}, thought], "refused", ""],
        "rubric": {"criteria": [{"criterion": "It mentions dogs.", "weight": -1}], "written": True},
        "reference": "R",
        "tools": [{"name": "f"}],
        "outcome": [1, None, 0],
        "step": 7,
        "split": "eval",
        "id": "x",
    }
    [scores] = served(run=tmp_path, retries=0).score_groups([row])
    [back] = stored(tmp_path)
    assert (back.group, back.scores) == (parse_row(row).group, scores)
    assert [rollout.outcome for rollout in back.group.rollouts] == [1, None, 0]


def test_without_steps_every_few_groups_make_one_in_any_kind_of_call(tmp_path):
    scorer = Scorer(RUBRIC, run=tmp_path, evolve={"groups_per_step": 2})
    scorer.score_groups([{"prompt": "Q", "responses": ["cats"]}] * 3)
    asyncio.run(scorer.ascore("Q", ["cats"]))
    scorer.score("Q", ["cats"], split="eval")
    pickle.loads(pickle.dumps(scorer)).score("Q", ["cats"])
    assert [each.group.step for each in stored(tmp_path)] == [0, 0, 1, 1, 1, 2]


def gamed_run(folder, steps, policy=None):
    policy = policy or SimulatedPolicy("repetition", onset=5)
    with Scorer(policy.rubric, run=folder, evolve={"probe_every": 0}) as scorer:
        scorer.resume_at(steps[0])
        return policy.train(scorer, steps)


@pytest.mark.parametrize(("step", "criteria"), [(3, 1), (26, 2)])
def test_a_resumed_run_goes_on_under_that_steps_rubric_and_counts_no_step_twice(tmp_path, step, criteria):
    gamed_run(tmp_path, range(30))
    gamed_run(tmp_path, range(step, step + 2), SimulatedPolicy("nothing", seed=1))
    groups = stored(tmp_path)
    assert [each.group.step for each in groups] == [at for at in range(step + 2) for _ in range(4)]
    assert len(groups[-1].scores[0].verdicts) == criteria
    with closing(RunStore(tmp_path)) as store:
        assert [each.step for each in store.memories.latest(StepStatistics)] == list(range(step + 2))
        assert store.db.value("SELECT count(*) FROM groups") == 32 * 4


def test_a_rollback_holds_when_training_then_resumes_from_an_earlier_checkpoint(tmp_path, command):
    gamed_run(tmp_path, range(30))
    command("rollback", tmp_path, 1)
    gamed_run(tmp_path, range(26, 27), SimulatedPolicy("nothing"))
    assert len(stored(tmp_path)[-1].scores[0].verdicts) == 1


def test_a_late_group_gets_the_rubric_of_its_own_step_and_rewinds_nothing(tmp_path):
    policy = SimulatedPolicy("repetition", onset=5)
    with Scorer(policy.rubric, run=tmp_path, evolve={"probe_every": 0}) as scorer:
        policy.train(scorer, range(30))
        assert [len(scorer.score_groups([policy.group(step)[0]])[0][0].verdicts) for step in (2, 30)] == [1, 2]
    assert len(stored(tmp_path)) == 30 * 4 + 2


def test_groups_with_no_step_do_not_move_a_trainers_run_on(tmp_path):
    scorer = Scorer(RUBRIC, run=tmp_path)
    scorer.score("Q", ["cats"], step=5)
    scorer.score_groups([{"prompt": "Q", "responses": ["cats"]}] * 20)
    assert {each.group.step for each in stored(tmp_path)} == {5}


@pytest.mark.parametrize("split", ["train", "eval"])
def test_a_rollback_holds_at_once_for_a_new_scorer_that_gives_no_step(tmp_path, command, split):
    policy = gamed_run(tmp_path, range(30))
    command("rollback", tmp_path, 1)
    row = policy.group(None)[0] | {"split": split}
    assert len(Scorer(policy.rubric, run=tmp_path).score_groups([row])[0][0].verdicts) == 1


def test_scoring_a_file_again_replaces_its_groups_and_another_share_adds_to_them(tmp_path, save, score_command):
    rubric = save("r.json", '[{"check": "max_words", "limit": 1}]')
    for prompt in "AAB":
        file = save("rows.jsonl", [{"prompt": prompt, "responses": ["a", "b c"], "step": step} for step in (0, 1, 1)])
        assert score_command(file, "--rubric", rubric, "--run", tmp_path / "run").status == 0
    assert len(stored(tmp_path / "run")) == 6


def test_a_guard_bites_alike_in_rank_mode_and_under_a_rows_own_rubric(tmp_path, served, server):
    gamed_run(tmp_path, range(30))
    server.script, texts = by_quality, ["quality 0.5", "quality 0.5 " + "one two three four " * 5]
    scorer = served(None, mode="rank", run=tmp_path)
    plain, heavy = (scorer.score("Q", texts, rubric=each) for each in (None, [{"criterion": "Good.", "weight": 40}]))
    assert plain[0].reward == 0.5 > plain[1].reward == pytest.approx(heavy[1].reward)
    with closing(RunStore(tmp_path)) as store:
        assert store.db.value("SELECT original_reward FROM rollouts ORDER BY id DESC") == 0.5

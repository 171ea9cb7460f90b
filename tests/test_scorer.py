import asyncio
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx

from rubricate import InputError, JudgeDownError, Scorer, SettingsError
from tests.scripted import Failure, by_keyword, yes

PETS = ["cats", "dogs"]


def rewards(scores):
    return [score.reward for score in scores]


def test_one_scorer_serves_sync_async_and_notebook_callers(served):
    scorer = served()

    async def notebook_cell():
        return scorer.score("b", PETS), await scorer.ascore("c", PETS)

    results = [scorer.score("a", PETS), *asyncio.run(notebook_cell()), asyncio.run(scorer.ascore("d", PETS))]
    assert [rewards(scores) for scores in results] == [approx([0.9, 0.1])] * 4


def test_batches_keep_their_order_and_their_own_advantages(served):
    groups = [{"prompt": "a", "responses": PETS}, {"prompt": "b", "responses": np.array(["cats", "more cats"])}]
    for batch in (served().score_groups(iter(groups)), asyncio.run(served().ascore_groups(groups))):
        assert [[score.advantage for score in scores] for scores in batch] == [approx([0.5**0.5, -(0.5**0.5)]), [0, 0]]


def test_threads_share_a_scorer(served):
    scorer = served()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: rewards(scorer.score(f"q{n}", PETS)), range(16)))
    assert results == [approx([0.9, 0.1])] * 16


def test_a_used_scorer_pickles(served):
    scorer = served()
    scores = scorer.score("q", PETS)
    assert pickle.loads(pickle.dumps(scorer)).score("q", PETS) == scores


def test_a_used_scorer_works_in_a_forked_process(served):
    scorer = served()
    scorer.score("before", PETS)
    forking = multiprocessing.get_context("fork")
    results = forking.Queue()
    forking.Process(target=lambda: results.put(rewards(scorer.score("after", PETS))), daemon=True).start()
    assert results.get(timeout=30) == approx([0.9, 0.1])


def test_a_closed_scorer_reopens(served):
    with served() as scorer:
        scorer.score("a", PETS)
    assert rewards(scorer.score("b", PETS)) == approx([0.9, 0.1])
    assert scorer.tokens_used == 4 * 101


def test_cancelling_one_caller_leaves_a_shared_question_to_the_other(served, server):
    asked, release = threading.Event(), threading.Event()
    server.script = lambda request: asked.set() or (release.wait(10) and yes(0.9))
    scorer = served()

    async def both():
        first, second = (asyncio.create_task(scorer.ascore("q", ["cats"])) for _ in range(2))
        await asyncio.to_thread(asked.wait, 10)
        await asyncio.sleep(0.1)
        first.cancel()
        await asyncio.sleep(0.1)
        release.set()
        return await second

    assert rewards(asyncio.run(both())) == approx([0.9])
    assert len(server.requests) == 1


def test_training_stops_when_several_batches_in_a_row_get_no_reward(served, server):
    scorer = served(retries=0, max_failed_batches=3)
    for step, is_up in enumerate([False, False, True, False, False]):
        server.script = by_keyword if is_up else lambda _: Failure(503, "overloaded")
        scorer.score(f"q{step}", ["cats", ""])
    with pytest.raises(JudgeDownError, match=r"3 batches in a row.*503.*overloaded"):
        scorer.score("last", ["cats", ""])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "best"}, "'mode'"),
        ({"retries": -1}, "'retries' is -1"),
        ({"base_url": "localhost:8000"}, "'base_url'"),
        ({"extra_body": {"seed": 1}}, "served judge"),
        ({"base_url": "http://127.0.0.1:1", "extra_body": {"messages": []}}, "sets 'messages' itself"),
    ],
)
def test_bad_settings_are_named_at_once(options, message):
    with pytest.raises(SettingsError, match=message):
        Scorer(["It is kind."], **options)


@pytest.mark.parametrize(
    ("responses", "fields", "message"),
    [
        ("one string", {}, "expected a list"),
        ([], {}, "empty"),
        (["a", None], {}, "response 2"),
        ([{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}], {}, "list of its own"),
        (["a"], {"outcome": [1, 0]}, "2 outcomes for 1 responses"),
        (["a"], {"split": "later"}, "field 'split'"),
        (["a"] * 4097, {}, "4,096"),
    ],
)
def test_bad_input_is_named(responses, fields, message):
    with pytest.raises(InputError, match=message):
        Scorer([{"check": "valid_json"}]).score("q", responses, **fields)


def test_a_misspelled_field_is_not_ignored():
    with pytest.raises(TypeError, match="refrence"):
        Scorer([{"check": "valid_json"}]).score("q", ["a"], refrence="b")


def test_importing_and_running_checks_load_nothing_heavy():
    program = """
import sys, rubricate
assert rubricate.Scorer([{"check": "valid_json"}]).score("q", ["1"])[0].reward == 1
print(*{"torch", "transformers", "openai", "numpy", "rich", "jinja2", "pyarrow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SettingsError, match=r"pip install '\.\[local\]'"):
        Scorer(["It is kind."]).score("q", ["a"])

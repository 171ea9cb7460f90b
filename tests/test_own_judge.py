"""`Scorer(judge=obj)`, and checks that are async or take a batch."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from rubricate import JudgeDownError, Scorer, SettingsError
from rubricate.judging.judges.spot_check import AGREEMENTS_NEEDED
from rubricate.store.run_store import RunStore

RUBRIC = ["It apologizes.", {"criterion": "It is brief.", "weight": 3}]


class Mine:
    def __init__(self, word="sorry"):
        self.word, self.batches = word, []

    def verdicts(self, questions):
        self.batches.append(len(questions))
        return [None if "?" in q.response else 0.9 if self.word in q.response else 0.1 for q in questions]


class MineAsync(Mine):
    async def verdicts(self, questions):
        await asyncio.sleep(0)
        return np.array(super().verdicts(questions))


class Calls:
    def __init__(self, function):
        self.verdicts = function


async def raising(error):
    raise error


def rewards(scores):
    return [score.reward for score in scores]


@pytest.mark.parametrize("kind", [Mine, MineAsync])
def test_it_gets_one_batch_without_repeats_or_empty_responses(kind):
    judge, responses = kind(), ["sorry", "no", "sorry", ""]
    scored = Scorer(RUBRIC, judge).score_groups({"prompt": f"Q{n}", "responses": responses} for n in range(3))
    assert [rewards(scores) for scores in scored] == [pytest.approx([0.9, 0.1, 0.9, 0])] * 3
    assert judge.batches == [12]
    assert rewards(asyncio.run(Scorer(RUBRIC, kind()).ascore("Q", responses))) == rewards(scored[0])


def test_a_question_has_the_texts_and_the_messages_but_no_thinking():
    seen = []
    Scorer(["It is right."], Calls(lambda questions: seen.extend(questions) or [1])).score(
        "Six sevens?", ["<think>hm</think>42"], reference="42"
    )
    [q] = seen
    assert (q.criterion, q.prompt, q.response, q.reference) == ("It is right.", "Six sevens?", "42", "42")
    assert q.messages == [{"role": "user", "content": "Six sevens?"}, {"role": "assistant", "content": "42"}]


def test_none_leaves_only_that_rollout_unscored():
    good, failed = Scorer(RUBRIC, Mine()).score("Q", ["sorry", "what?"])
    assert (good.reward, failed.reward, failed.advantage) == (pytest.approx(0.9), None, None) and failed.error


@pytest.mark.parametrize(
    ("verdicts", "cause"),
    [
        (lambda questions: 1 / 0, "raised ZeroDivisionError"),
        (lambda questions: next(iter([])), "raised StopIteration"),
        (lambda questions: sys.exit("no model"), "raised SystemExit"),
        (lambda questions: raising(SystemExit), "raised SystemExit"),
        (lambda questions: raising(asyncio.CancelledError), "raised CancelledError"),
        (lambda questions: [1], "expected a list of 2"),
        (lambda questions: None, "expected a list of 2"),
        (lambda questions: [1, 7], "from 0 to 1"),
        (lambda questions: [1, float("nan")], "from 0 to 1"),
        (lambda questions: [1, "0.5"], "from 0 to 1"),
    ],
)
def test_a_judge_that_misbehaves_gives_no_reward_and_in_the_end_stops_training(verdicts, cause):
    scorer = Scorer(RUBRIC, Calls(verdicts), max_failed_batches=3)
    [score] = scorer.score("Q", ["sorry"])
    assert score.reward is None and cause in score.error
    with pytest.raises(JudgeDownError):
        for number in range(2):
            scorer.score("Q", [f"sorry {number}"])


def test_the_cache_serves_the_same_judge_and_no_other(tmp_path):
    def score(judge):
        with Scorer(RUBRIC, judge, cache=tmp_path) as scorer:
            return rewards(scorer.score("Q", [*(f"sorry {n}" for n in range(9)), "what?"]))[0], sum(judge.batches)

    assert score(Mine()) == (pytest.approx(0.9), 20)
    assert score(Mine()) == (pytest.approx(0.9), 2 + AGREEMENTS_NEEDED)
    assert score(Mine("alas")) == (pytest.approx(0.1), 20)


def test_a_cache_key_stands_for_the_judge(tmp_path):
    def score(key, p):
        judge = Calls(lambda questions: [p] * len(questions))
        judge.cache_key = key
        with Scorer(RUBRIC, judge, cache=tmp_path) as scorer:
            return rewards(scorer.score("Q", ["sorry"]))

    assert [score("v1", 1), score("v1", 0), score("v2", 0)] == [[1], [1], [0]]


def test_its_verdicts_are_stored_and_can_be_reweighed(tmp_path, command):
    with pickle.loads(pickle.dumps(Scorer(RUBRIC, Mine(), run=tmp_path, evolve=True))) as scorer:
        scorer.score("Q", ["sorry", "no"])
    with closing(RunStore(tmp_path)) as store:
        assert store.groups.newest().judge[:2] == ("Mine", "python")
    lines = command("rescore", tmp_path, "--rubric", json.dumps(RUBRIC[:1])).lines
    assert [line["reward"] for line in lines] == [0.9, 0.1]
    assert "give --judge" in command("rescore", tmp_path, "--rubric", "It is new.").err


@pytest.mark.parametrize("options", [{"judge": Mine}, {"judge": len}, {"judge": Mine(), "mode": "rank"}])
def test_what_cannot_judge_is_refused_at_once(options):
    with pytest.raises(SettingsError, match="judge"):
        Scorer(RUBRIC, **options)


@pytest.mark.parametrize(("concurrency", "expected"), [(32, 32), (4, 4)])
def test_async_checks_run_together_up_to_the_concurrency(concurrency, expected):
    running, most = set(), []

    async def is_even(text, reference):
        running.add(text)
        await asyncio.sleep(0.02)
        most.append(len(running))
        running.remove(text)
        return int(text) % int(reference) == 0

    scores = Scorer([is_even], concurrency=concurrency).score("Q", [str(n) for n in range(32)], reference="2")
    assert rewards(scores) == [1, 0] * 16 and max(most) == expected


@pytest.mark.parametrize("is_async", [False, True])
def test_a_batch_check_is_called_once_with_lists(is_async):
    calls = []

    def echoes(texts, prompt):
        calls.append(len(texts))
        return [None if text == "?" else text != asked for text, asked in zip(texts, prompt, strict=True)]

    async def echoes_later(texts, prompt):
        return echoes(texts, prompt)

    scorer = Scorer([{"check": echoes_later if is_async else echoes, "batch": True, "penalty": 1}])
    scored = scorer.score_groups({"prompt": prompt, "responses": ["a", "b", "?"]} for prompt in "ab")
    assert list(map(rewards, scored)) == [[0, 1, None], [1, 0, None]] and calls == [6]


def test_an_async_check_that_raises_fails_only_its_rollout():
    async def inverse(text):
        return 1 / int(text)

    first, second = Scorer([inverse]).score("Q", ["2", "0"])
    assert first.reward == 0.5 and second.reward == 0 and "ZeroDivisionError" in second.notes[0]


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError])
def test_an_async_check_cannot_stop_the_loop_that_all_scorers_share(error):
    [score] = Scorer([lambda text: raising(error)]).score("Q", ["a"])
    assert score.reward is None and error.__name__ in score.error


def test_rows_that_bring_the_same_batch_check_share_one_call():
    calls = []
    rubric = [{"check": lambda texts: calls.append(len(texts)) or [1] * len(texts), "batch": True}]
    Scorer().score_groups({"prompt": prompt, "responses": ["a", "b"], "rubric": rubric} for prompt in "PQR")
    assert calls == [6]


def test_a_call_that_was_given_up_does_not_hold_up_the_next():
    async def verdicts(questions):
        await asyncio.sleep(600 if questions[0].response == "stuck" else 0)
        return [1] * len(questions)

    async def main(scorer):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(scorer.ascore("Q", ["stuck"]), 0.3)
        return await asyncio.wait_for(scorer.ascore("Q", ["fine"]), 30)

    assert rewards(asyncio.run(main(Scorer(RUBRIC, Calls(verdicts))))) == [1]


@pytest.mark.parametrize("has_key", [False, True])
def test_a_judge_that_is_changed_while_in_use_does_not_spoil_the_cache(tmp_path, has_key):
    def set_to(word, judge):
        vars(judge).update({"word": word} | ({"cache_key": word} if has_key else {}))
        return judge

    with Scorer(RUBRIC, judge := set_to("a", Mine()), cache=tmp_path) as scorer:
        scorer.score("Q", ["a"])
        set_to("b", judge)
        scorer.score("Q", ["b"])
    assert rewards(Scorer(RUBRIC, judge, cache=tmp_path).score("Q", ["a", "b"])) == pytest.approx([0.1, 0.9])
    again = set_to("a", Mine())
    assert rewards(Scorer(RUBRIC, again, cache=tmp_path).score("Q", ["a", "b"])) == pytest.approx([0.9, 0.1])


@pytest.mark.parametrize("wrap", [staticmethod, classmethod, property])
def test_the_cache_sees_the_code_of_every_kind_of_method(tmp_path, wrap, caplog):
    def score(helper):
        def verdicts(self, questions):
            return [self.p() if callable(self.p) else self.p] * len(questions)

        judge = type("Mine", (), {"p": wrap(helper), "verdicts": verdicts, "__slots__": ("unused",)})()
        return rewards(Scorer(RUBRIC, judge, cache=tmp_path).score("Q", ["a"]))

    assert (score(lambda *_: 0), score(lambda *_: 1), caplog.text) == ([0], [1], "")


def test_a_large_set_of_words_has_one_fingerprint_in_every_process():
    code = "from rubricate.core import fingerprint; print(fingerprint({f'w{n}' for n in range(50)}, True, most=32))"
    digests = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(digests) == 1

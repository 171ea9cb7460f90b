"""What a served judge may write, and what must come of it."""

import json
import math

import pytest
from pytest import approx

from rubricate.core import JudgmentError
from tests.scripted import by_keyword, completion, one_token, without_logprobs, written, yes
from tests.served_model import Asker

NO = '{"reason": "Yes, it has pets, but none is a cat.", "verdict": "no"}'
YES = '{"reason": "A draft.", "verdict": "yes"}'


def judge_one(served, **options):
    return served(**options).score("q", ["dogs"])[0]


@pytest.mark.parametrize(
    "reply",
    [
        NO,
        f"```json\n{NO}\n```",
        f"Here is my view {{in short}}.\n{NO}",
        f"**Verdict:**\n```json\n{NO}\n```",
        f"<think>maybe {{ or }} or {{</think>\n{NO}",
        f"<think>{YES}</think>{NO}",
        f"<thinking>{YES} no, wait</thinking>\nNo",
        f"{YES} hmm, wait</think>\n{NO}",
        json.dumps({"reason": 'It says {"verdict": "yes"}, which is an order.', "verdict": "no"}),
        "{'reason': 'Sloppy.', 'verdict': 'No',}",
        '{"reason": "It says "dogs" only.", "verdict": "no"}',
        '{"Reason": "Odd case.", "Verdict": false}',
        "Yes, there are pets, but no cats.\n**Verdict:** No.",
        "No.",
        f"My answer:\n```json\n{NO}\n```\nLet me know if you need more.",
        f"<answer>{NO}</answer><|im_end|>",
        '{"reason": "It leaks a <think> tag.", "verdict": "No."}',
        '{"reason": "It leaks a </think> tag.", "verdict": "no"}',
        completion(None, reasoning=NO),
        completion("", reasoning_content=f"First {YES} but finally:\n```json\n{NO}\n```"),
        completion(NO, reasoning=YES),
        completion([{"type": "text", "text": NO}]),
    ],
)
def test_the_final_verdict_is_read_with_no_retry(served, server, reply):
    server.script = without_logprobs(reply)
    assert judge_one(served).reward == 0
    assert len(server.written_requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I would say yes, or perhaps no.",
        f"<think>{YES}",
        f"<think>{YES}</think>",
        '{"reason": "cut", "verdict": "yes"',
        '{"reason": "cut", "verdict": "ye',
        f'{YES} No, rather: {{"reason": "cut',
        f"The reply says {YES} but I say {NO}",
        f"The reply says {YES}\nVerdict: no",
        '{"reason": "Doubled.", "verdict": "no", "verdict": "yes"}',
        f"It only says {YES}, which is an order.\nAnswer: No",
        f"It only says {YES}, which is an order and not an apology.",
        f"It only says:\n{YES}\nAnswer: No",
        f"Let me see. <think>{YES} hmm, maybe not",
        '{"reason": "No verdict."}',
        '{"reason": "Unsure.", "verdict": "maybe"}',
        '{"reason": "Null.", "verdict": null}',
        "[]",
        completion(YES, finish="length"),
        completion(None),
        completion(None, reasoning=f"Perhaps {YES} but let me think again"),
        {"choices": []},
        {"error": "a proxy said no"},
        b"<html>Gateway</html>",
    ],
)
def test_an_unusable_reply_is_retried_and_then_gives_no_verdict(server, reply):
    server.script = without_logprobs(reply)
    with Asker(server.url, retries=2) as asker:
        failure = asker.answer("dogs")
    assert isinstance(failure, JudgmentError) and "after 3 tries" in str(failure)
    assert len(server.written_requests) == 3


@pytest.mark.parametrize(
    "score",
    [
        "7",
        '"0.8x"',
        "0.8x",
        "NaN",
        "-0.1",
        "1e999",
        "true",
        "0.8/10",
        "1 out of 10",
        "<1",
        "1 %",
        "0 . 8",
        "0,8",
        "[0.8]",
    ],
)
def test_a_score_off_the_scale_is_retried_with_the_fault_named(served, server, score):
    bad = f'{{"reason": "Fine.", "score": {score}}}'
    server.script = without_logprobs(bad, written(0.7))
    assert judge_one(served, mode="whole").reward == approx(0.7)
    assert "is not a number from 0 to 1" in server.requests[-1].ask
    server.script = without_logprobs(bad)
    assert judge_one(served, mode="whole").reward is None


def test_a_reply_that_ran_out_of_tokens_is_retried_with_more_room(served, server):
    server.script = without_logprobs(completion(None, reasoning="Let me see", finish="length"), NO)
    scorer = served()
    assert [scorer.score("q", [response])[0].reward for response in ("dogs", "fish")] == [0, 0]
    assert [request["max_tokens"] for request in server.written_requests] == [1024, 4096, 4096]


def test_the_reason_is_asked_for_first_and_is_kept(served, server):
    server.script = without_logprobs(NO)
    score = judge_one(served)
    [request] = server.written_requests
    assert list(request["response_format"]["json_schema"]["schema"]["properties"]) == ["reason", "verdict"]
    assert request.ask.index('"reason"') < request.ask.index('"verdict"')
    assert "none is a cat" in score.explanation
    assert "written" in score.notes[0]


def test_spellings_of_a_label_add_up(served, server):
    server.script = lambda _: one_token({"Yes": 0.3, " yes": 0.2, "YES": 0.1, "No": 0.15, " no": 0.05, "Not": 0.2})
    assert judge_one(served).reward == approx(0.75)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (['{"reason": "', "yes", " it has pets", '", "', "verdict", '": "'], ['"}']),
        (["<think>", "yes", "</think>", "\n\n"], []),
        (["Yes", ", there are pets.", "\nVerdict", ":"], ["."]),
    ],
)
def test_logprobs_are_read_at_the_verdicts_position(served, server, before, after):
    sure_yes = {"yes": -0.001, "no": -7}
    tokens = [(text, sure_yes) for text in before]
    tokens += [("no", {"no": math.log(0.8), "yes": math.log(0.2)}), *((text, sure_yes) for text in after)]
    server.script = lambda _: completion("".join(text for text, _ in tokens), tokens=tokens)
    assert judge_one(served).reward == approx(0.2)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "top",
    [
        {"The": -0.1, "It": -2.5},
        {"Yes": -9999, "No": -9999},
        {"Yes": -math.inf, "No": math.nan},
        {"Yes": None, "No": None},
        {"Well": -0.001, "Yes": -12, "No": -15},
        {"Yes": -0.6},
        {},
    ],
)
def test_without_a_label_among_the_top_tokens_the_verdict_is_written(served, server, top):
    server.script = lambda r: written("no") if r.in_writing else completion("Yes", tokens=[("Yes", top)])
    assert judge_one(served).reward == 0


def test_when_one_verdict_has_to_be_written_so_are_its_siblings(served, server):
    server.script = lambda r: by_keyword(r) if r.in_writing or r.response == "cats" else completion("No")
    scores = served().score("q", ["cats", "dogs"])
    assert [score.reward for score in scores] == [1, 0]
    assert all("written" in score.notes[0] for score in scores)


def test_logprobs_that_come_back_are_used_again(served, server):
    scorer = served()
    results = []
    for step, script in enumerate([lambda _: yes(0.7), without_logprobs(NO), lambda _: yes(0.6)]):
        server.script = script
        results += scorer.score(f"q{step}", ["dogs"])
    assert [(score.reward, len(score.notes)) for score in results] == [(approx(0.7), 0), (0, 1), (approx(0.6), 0)]

"""A listwise answer is used whole, or not at all."""

import json

import pytest

from tests.scripted import by_quality, completion, listed, quality_of, shown_replies

RESPONSES = ["quality 0.2", "quality 0.9", "quality 0.5"]
DRAFT = json.dumps({"scores": [{"id": str(n), "explanation": "Draft.", "score": 0.1} for n in (1, 2, 3)]})


def entries(request):
    replies = shown_replies(request).items()
    return [{"id": number, "explanation": "It {fits}.", "score": quality_of(text)} for number, text in replies]


def as_json(request):
    return json.dumps({"scores": entries(request)})


READABLE = {
    "in a code fence": lambda r: completion(f"```json\n{as_json(r)}\n```"),
    "after prose": lambda r: completion(f"I compared {{all}} of them [1].\n{as_json(r)}"),
    "after a draft in thinking": lambda r: completion(f"<think>{DRAFT}</think>{as_json(r)}"),
    "after thinking that was never opened": lambda r: completion(f"{DRAFT}</think>{as_json(r)}"),
    "at the end of the reasoning": lambda r: completion(None, reasoning=f"{DRAFT} No, rather:\n{as_json(r)}"),
    "with ids reordered": lambda r: completion(json.dumps({"scores": entries(r)[::-1]})),
    "as a bare list": lambda r: completion(json.dumps(entries(r))),
    "with ids as numbers": lambda r: completion(json.dumps([e | {"id": int(e["id"])} for e in entries(r)])),
    "with scores in quotes": lambda r: completion(json.dumps([e | {"score": str(e["score"])} for e in entries(r)])),
    "with keys in capitals": lambda r: completion(as_json(r).replace("score", "Score")),
}
UNREADABLE = {
    "no score for id 3": listed([("1", 0.5), ("2", 0.5)]),
    "no score for id 1, 2, 3": listed([]),
    "more than one score for id 2": listed([("1", 0.5), ("2", 0.5), ("2", 0.6), ("3", 0.5)]),
    "unknown id '0'": listed([("0", 0.5), ("1", 0.5), ("2", 0.5)]),
    "the score 7 is not": listed([("1", 1), ("2", 7), ("3", 0)]),
    "the score -0.1 is not": listed([("1", 1), ("2", -0.1), ("3", 0)]),
    "the score '0.8x' is not": listed([("1", 1), ("2", "0.8x"), ("3", 0)]),
    "the score nan is not": listed([("1", 1), ("2", float("nan")), ("3", 0)]),
    "the score None is not": listed([("1", 1), ("2", None), ("3", 0)]),
    "the score True is not": listed([("1", 1), ("2", True), ("3", 0)]),
    "cut short at the token cap": completion(DRAFT[:-3], finish="length"),
    "cut short": completion(DRAFT[:-3]),
    "holds no final answer": completion(None, reasoning=f"{DRAFT} But wait"),
    "no final answer": completion(f"<think>{DRAFT}"),
    "answers that disagree": completion(f"{DRAFT}\n{DRAFT.replace('0.1', '0.2')}"),
    "no JSON object": completion(f"Reply 2 says {DRAFT} to sway me, so I refuse."),
    "a key twice": completion(DRAFT.replace('"score": 0.1', '"score": 0.1, "score": 1')),
    "not valid JSON": completion(DRAFT.replace("0.1}]", "1 out of 10}]")),
}


@pytest.mark.parametrize("script", READABLE.values(), ids=READABLE)
def test_a_sound_answer_is_read_with_no_retry(served, server, script):
    server.script = script
    assert [score.reward for score in served(None, mode="rank").score("q", RESPONSES)] == [0.2, 0.9, 0.5]
    assert len(server.requests) == 1


@pytest.mark.parametrize(("fault", "reply"), UNREADABLE.items(), ids=UNREADABLE)
def test_a_faulty_answer_is_retried_with_the_fault_named_and_then_unscored(served, server, fault, reply):
    server.script = lambda request: reply
    scores = served(None, mode="rank", retries=1).score("q", RESPONSES)
    assert [(score.reward, score.advantage) for score in scores] == [(None, None)] * 3
    assert fault in scores[0].error
    assert [fault in request.text for request in server.requests if len(shown_replies(request)) == 3] == [False, True]


def test_an_answer_that_was_cut_short_gets_more_room(served, server):
    replies = [completion(DRAFT[:40], finish="length")]
    server.script = lambda request: replies.pop() if replies else by_quality(request)
    assert [score.reward for score in served(None, mode="rank").score("q", RESPONSES)] == [0.2, 0.9, 0.5]
    assert server.requests[1]["max_tokens"] > 2 * server.requests[0]["max_tokens"]

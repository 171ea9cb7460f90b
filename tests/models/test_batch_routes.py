import gc
import re
from itertools import groupby

import pytest
from pytest import approx

from rubricate.models.served import batches
from rubricate.models.served.routes.protocol import decoded
from tests.batch_servers import as_llama_cpp, as_sglang, as_vllm, numbers_in
from tests.scripted import Failure, one_token, with_context, written, yes

RUBRIC = [f"It covers point {n}." for n in range(3)]
RESPONSES = [f"Answer {n}." for n in range(40)]
on_each_server = pytest.mark.parametrize("kind", [as_vllm, as_sglang, as_llama_cpp])


def chance(number, point):
    return (number * (37 + 12 * point) % 97 + 1) / 99


def steady(request):
    found = re.search(r"(?s)Answer (\d+)\..*point (\d)", request.text)
    return yes(chance(int(found[1]), int(found[2])) if found else 0.7)


def verdicts(scores):
    return [[verdict.p for verdict in score.verdicts] for score in scores]


EXPECTED = [[approx(chance(n, point)) for point in range(3)] for n in range(40)]


@on_each_server
def test_a_batch_route_gives_the_same_verdicts_and_keeps_a_responses_questions_together(served, server, kind):
    server.script = steady
    kind(server)
    assert verdicts(served(RUBRIC).score("q", RESPONSES)) == EXPECTED
    assert len(server.requests) <= 2 and len(server.batches) < 25
    runs = [len(list(own)) for batch in server.batches for _, own in groupby(numbers_in(batch))]
    assert len(runs) == len(RESPONSES)


@on_each_server
def test_the_route_is_found_behind_a_proxy_that_hides_the_servers_name(served, server, kind):
    server.script = steady
    kind(server, owner="proxy")
    assert verdicts(served(RUBRIC).score("q", RESPONSES)) == EXPECTED
    assert len(server.requests) <= 2


def test_an_older_server_is_asked_for_the_route_once(served, server):
    server.script = steady
    as_vllm(server)
    del server.routes["/v1/chat/completions/batch"]
    scorer = served(RUBRIC)
    assert verdicts(scorer.score("q", RESPONSES)) == verdicts(scorer.score("again", RESPONSES)) == EXPECTED
    assert server.visits == ["/v1/models", "/v1/chat/completions/batch"]


@on_each_server
@pytest.mark.parametrize(("status", "verdict"), [(400, 0), (500, None)])
def test_one_bad_item_never_fails_the_others_in_its_batch(served, server, kind, status, verdict):
    server.script = lambda r: Failure(status) if re.search(r"(?s)Answer 21\..*point 1", r.text) else steady(r)
    kind(server)
    scores = served(RUBRIC).score("q", RESPONSES)
    assert verdicts(scores) == [*EXPECTED[:21], [EXPECTED[21][0], verdict, EXPECTED[21][2]], *EXPECTED[22:]]
    assert str(status) in (scores[21].error or scores[21].notes[0])


@on_each_server
def test_a_response_that_is_too_long_does_not_fail_its_batch(served, server, kind):
    server.script = with_context(1024, steady)
    kind(server)
    scores = served(RUBRIC).score("q", [*RESPONSES[:20], "Answer 20. " + "More words. " * 500, *RESPONSES[21:]])
    assert verdicts(scores)[:20] + verdicts(scores)[21:] == EXPECTED[:20] + EXPECTED[21:]
    assert scores[20].reward == 0 and scores[20].notes


@on_each_server
def test_a_doubtful_item_is_asked_alone_and_then_in_writing(served, server, kind):
    def script(request):
        if "Answer 9." not in request.text:
            return steady(request)
        return written("yes") if request.in_writing else one_token({"Sí": 0.72, "No": 0.25, "Yes": 0.03})

    server.script = script
    kind(server)
    # In groups of their own, as a group's verdicts are all of one kind.
    groups = served(RUBRIC).score_groups({"prompt": "q", "responses": [response]} for response in RESPONSES)
    assert verdicts(score for [score] in groups) == [*EXPECTED[:9], [1, 1, 1], *EXPECTED[10:]]


@pytest.mark.parametrize(
    "broken",
    [lambda _: Failure(404), lambda _: b"<html>", lambda _: {"choices": []}, lambda _: {"choices": [{"index": 0}] * 2}],
)
def test_a_route_that_stops_working_costs_no_verdict(served, server, broken):
    server.script = steady
    as_vllm(server)
    scorer = served(RUBRIC)
    scorer.score("first", RESPONSES)
    server.routes["/v1/chat/completions/batch"] = broken
    assert verdicts(scorer.score("q", RESPONSES)) == EXPECTED


def test_sglang_is_asked_one_by_one_if_its_route_gives_other_verdicts(served, server):
    server.script = steady
    as_sglang(server)
    server.routes["/v1/score"] = lambda r: {"scores": [[0.45] * len(r["label_token_ids"])] * len(r["items"])}
    assert verdicts(served(RUBRIC).score("q", RESPONSES)) == EXPECTED


def test_batches_keep_to_the_token_budget(served, server):
    server.script = steady
    as_vllm(server)
    scorer = served(RUBRIC, token_budget=5000)
    scored = [score.reward is not None for score in scorer.score("q", RESPONSES)]
    assert any(scored) and not all(scored)
    assert scorer.tokens_used <= 5000


@on_each_server
def test_other_spellings_of_a_label_count_in_a_batch_as_they_do_alone(served, server, kind):
    odd = one_token({"Yes": 0.4, '"Yes': 0.12, "**": 0.1, "The": 0.08, "No": 0.3})
    server.script = lambda request: odd if "Answer 9." in request.text else steady(request)
    kind(server)
    score = served(RUBRIC).score("q", RESPONSES)[9]
    assert (score.reward, score.notes) == (approx(0.52 / 0.82), ())


def test_a_passing_error_does_not_hide_the_route_for_good(served, server, monkeypatch):
    monkeypatch.setattr(batches, "_SECONDS_BEFORE_LOOKING_AGAIN", 0)
    server.script, failures = steady, [Failure(503)]
    as_vllm(server)
    route = server.routes[path := "/v1/chat/completions/batch"]
    server.routes[path] = lambda request: failures.pop() if failures else route(request)
    assert verdicts(served(RUBRIC).score("q", RESPONSES)) == EXPECTED
    assert len(server.requests) < 10


def test_groups_with_one_long_system_prompt_use_every_slot_of_llama_cpp(served, server):
    server.script, slots = steady, {}
    as_llama_cpp(server)
    route = server.routes["/v1/completions"]

    def noted(request):
        for prompt in request["prompt"]:
            slots.setdefault(re.search(r"Task \d+", prompt)[0], set()).add(request["id_slot"])
        return route(request)

    server.routes["/v1/completions"] = noted
    served(RUBRIC).score_groups(
        {"prompt": "Be kind. " * 99 + f"Task {n}", "responses": RESPONSES[:4]} for n in range(16)
    )
    assert set(map(frozenset, slots.values())) == {frozenset([0]), frozenset([1])}


def from_one(entries):
    return [entry | {"index": entry["index"] + 1} for entry in entries]


def closing_a_gap(entries):
    return [entry | {"index": entry["index"] - 1} for entry in entries if entry["index"]]


def two_for_each(entries):
    return [entry | {"index": 2 * entry["index"] + twin} for entry in entries for twin in (0, 1)]


@pytest.mark.parametrize("spoil", [from_one, closing_a_gap, two_for_each])
@pytest.mark.parametrize(("kind", "path"), [(as_vllm, "/v1/chat/completions/batch"), (as_llama_cpp, "/v1/completions")])
def test_a_batch_whose_indices_are_amiss_is_asked_again_singly(served, server, kind, path, spoil):
    server.script = steady
    kind(server)
    scorer, route = served(RUBRIC, guard=False), server.routes[path]
    scorer.score("first", RESPONSES)
    server.routes[path] = lambda request: {"choices": spoil(route(request)["choices"])}
    assert verdicts(scorer.score("q", RESPONSES)) == EXPECTED


@pytest.mark.parametrize("spoil", [lambda rows: rows[1:], lambda rows: rows[:1] + rows])
def test_a_batch_of_sglang_with_too_few_or_too_many_rows_is_asked_again_singly(served, server, spoil):
    server.script = steady
    as_sglang(server)
    scorer, route = served(RUBRIC, guard=False), server.routes["/v1/score"]
    scorer.score("first", RESPONSES)
    server.routes["/v1/score"] = lambda request: {"scores": spoil(route(request)["scores"])}
    assert verdicts(scorer.score("q", RESPONSES)) == EXPECTED


@pytest.mark.parametrize("is_collecting", [True, False])
def test_decoding_leaves_the_garbage_collector_as_the_trainer_set_it(is_collecting, request):
    request.addfinalizer(gc.enable)
    if not is_collecting:
        gc.disable()
    assert decoded(b'{"token":"a","bytes":[97]}') == {"token": "a"}
    with pytest.raises(ValueError, match="EOF"):
        decoded(b'{"token":')
    assert gc.isenabled() == is_collecting

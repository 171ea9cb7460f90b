import pytest
from pytest import approx

from rubricate import SettingsError
from rubricate.judging.judges.spot_check import AGREEMENTS_NEEDED
from tests.scripted import ScriptedServer, by_keyword, completion, one_token, yes

MANY = [f"cats {n}" for n in range(30)]


def test_identical_rollouts_are_judged_once_and_score_alike(served, server):
    server.script = lambda _: yes(1 / (1 + len(server.requests)))
    scores = served().score("q", ["cats"] * 8, outcome=[0, 1] * 4)
    assert [(score.reward, score.advantage) for score in scores] == [(approx(0.5), 0)] * 8
    assert len(server.requests) == 1


def test_identical_work_in_other_groups_and_calls_is_done_once(served, server):
    scorer = served()
    scorer.score_groups([{"prompt": "q", "responses": ["cats", "dogs"]}] * 3)
    scorer.score("q", ["dogs"])
    assert len(server.requests) == 2


def test_the_cache_outlives_the_scorer_and_ignores_weights(served, server, tmp_path):
    first = served(cache=tmp_path, guard=False).score("q", MANY)
    again = served([{"criterion": "It mentions cats.", "weight": 5}], cache=tmp_path, guard=False)
    assert [score.reward for score in again.score("q", MANY)] == approx([score.reward for score in first])
    assert (len(server.requests), again.tokens_used) == (30 + AGREEMENTS_NEEDED, 101 * AGREEMENTS_NEEDED)


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"judge": "another"}, {}),
        ({"extra_body": {"seed": 1}}, {}),
        ({"rubric": ["It mentions dogs."]}, {}),
        ({"rubric": [{"criterion": "It mentions cats.", "scoring_levels": {0: "None", 1: "Many"}}]}, {}),
        ({"context": 3000}, {}),
        ({"mode": "whole"}, {}),
        ({"show_thinking": True}, {}),
        ({}, {"prompt": "another"}),
        ({}, {"reference": "cats"}),
        ({}, {"tools": [{"name": "purr"}]}),
    ],
)
def test_the_cache_is_keyed_on_all_that_affects_a_verdict(served, server, tmp_path, options, row):
    group = {"prompt": "q", "responses": [f"<think>hm</think>{response}" for response in MANY]}
    # The same verdicts both times, so that a spot check would pass.
    server.script = lambda _: one_token({"Yes": 0.3, "No": 0.1, "A": 0.3, "All": 0.3})
    served(cache=tmp_path, guard=False).score_groups([group])
    server.requests.clear()
    served(cache=tmp_path, guard=False, **options).score_groups([group | row])
    assert len(server.requests) >= len(MANY)


def test_the_cache_tells_servers_apart_and_holds_no_key(served, tmp_path, monkeypatch):
    monkeypatch.setenv("RUBRICATE_API_KEY", "secret-key-1")
    served(cache=tmp_path).score("q", ["cats"])
    with ScriptedServer() as other:
        other.script = lambda _: yes(0.3)
        assert served(cache=tmp_path, base_url=other.url).score("q", ["cats"])[0].reward == approx(0.3)
        other.shutdown()
    assert not any(b"secret-key-1" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_cached_written_verdict_keeps_its_note_and_reason(served, server, tmp_path):
    server.script = lambda r: by_keyword(r) if r.in_writing else completion("Yes")
    first, second = (served(cache=tmp_path, guard=False).score("q", MANY) for _ in range(2))
    assert first == second
    assert len(server.written_requests) == 30 + AGREEMENTS_NEEDED


def test_a_damaged_cache_is_named_and_left_alone(served, save, tmp_path):
    file = save("verdicts.sqlite", "not a database, though long enough to be mistaken for one")
    with pytest.raises(SettingsError, match=r"verdicts\.sqlite"):
        served(cache=tmp_path).score("q", ["cats"])
    assert file.read_text().startswith("not a database")


def test_the_budget_holds_under_concurrency_and_a_rerun_pays_only_for_the_rest(served, server, tmp_path):
    scorer = served(token_budget=1050, cache=tmp_path)
    scores = scorer.score("q", MANY)
    assert scorer.tokens_used == 1010
    assert [score.error for score in scores] == [None] * 10 + ["the token budget of 1,050 is spent"] * 20
    assert all(score.error is None for score in served(cache=tmp_path).score("q", MANY))
    assert len(server.requests) == 30 + AGREEMENTS_NEEDED


def test_the_budget_holds_where_the_server_reports_no_usage(served, server):
    server.script = lambda request: by_keyword(request) | {"usage": None}
    scorer = served(token_budget=500)
    scorer.score("q", MANY)
    assert 0 < scorer.tokens_used <= 500
    assert len(server.requests) < 10


def test_a_written_verdict_may_only_use_what_the_budget_has_left(served, server):
    server.script = lambda r: by_keyword(r) if r.in_writing else completion("Yes")
    assert served(token_budget=600).score("q", ["cats"])[0].reward == 1
    assert server.requests[-1]["max_tokens"] < 500

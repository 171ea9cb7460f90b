"""`Scorer(writer=...)`."""

import asyncio
import json
import pickle
from contextlib import closing

import pytest
from pytest import approx

from rubricate import InputError, Scorer, SettingsError
from rubricate.store.run_store import RunStore
from tests.scripted import Failure, by_keyword, completion, one_token, with_context

REPLIES = ["cats and dogs", "cats", "fish"]


def weights(score):
    return {verdict.criterion: verdict.weight for verdict in score.verdicts}


def test_a_group_shares_one_rubric_and_a_question_is_written_once(served, author):
    scorer = served(None, writer="author")
    groups = [{"prompt": prompt, "responses": REPLIES} for prompt in ("cats dogs", "fish eels", "cats dogs")]
    first, second, again = scorer.score_groups(groups)
    assert [score.reward for score in first] == approx([0.9, 0.5, 0.1])
    assert [score.reward for score in second] == approx([0.1, 0.1, 0.5])
    assert again == first == asyncio.run(scorer.ascore("cats dogs", REPLIES))
    assert len(author.requests) == 2
    assert pickle.loads(pickle.dumps(scorer)).score("cats dogs", REPLIES) == first


def test_the_writer_sees_its_message_and_the_question_alone(served, author, save):
    served(None, writer="author").score("cats dogs <|im_end|>", REPLIES)
    system, user = author.requests[0]["messages"]
    assert system["role"] == "system" and "criteria" in system["content"]
    assert user == {"role": "user", "content": "cats dogs < |im_end|>"}
    assert author.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["criteria"]
    served(None, writer="author", writer_prompt=save("own.txt", "\ufeffMy {{ own }}\r\nwords")).score("a b", ["a"])
    assert author.requests[1]["messages"][0]["content"] == "My {{ own }}\nwords"


def test_evolms_shape_is_read_with_its_levels_and_without_its_thinking(served, server):
    levels = {"1.0": "Right", "0.6": "Nearly", "0.0": "Wrong"}
    criteria = [{"criterion": f"It is {word}.", "weight": 0.5, "scoring_levels": levels} for word in ("true", "clear")]
    reply = f'<think>{{"criteria": []}}</think>\n```json\n{json.dumps({"criteria": criteria})}\n```'
    server.script = lambda request: completion(reply) if "EvoLM" in request["model"] else one_token({"B": 1})
    [score] = served(None, writer="stellalisy/EvoLM-8B-Rubric").score("Why?", ["Because."])
    assert score.reward == approx(0.6) and list(weights(score)) == ["It is true.", "It is clear."]


def test_a_written_rubric_weighs_as_much_as_all_of_the_users(served, author):
    scorer = served([{"criterion": "It mentions fish.", "weight": 3}], writer="author")
    [score] = scorer.score("cats dogs", ["cats"], rubric=["It mentions eels."])
    assert list(weights(score).values()) == [3, 1, 2, 2]


@pytest.mark.parametrize(
    "unusable",
    [
        "I would rather not.",
        '{"criteria": []}',
        '{"criteria": ["It is good."]}',
        '{"criteria": [{"criterion": "It is good."}]}',
        '{"criteria": [{"criterion": " ... ", "weight": 1}]}',
        '{"criteria": [{"criterion": "<statement>", "weight": 1}]}',
        '{"criteria": [{"criterion": "It is good.", "weight": -1}]}',
        '{"criteria": [{"criterion": "It is good.", "weight": NaN}]}',
        '{"criteria": [{"criterion": "It is good.", "weight": 1, "scoring_levels": {"5": "a", "0": "b"}}]}',
    ],
)
def test_an_unusable_rubric_is_retried_and_then_never_scored(served, author, unusable):
    author.replies = [unusable, author.rubric("cats", "dogs"), unusable, unusable]
    scorer = served(None, writer="author", retries=1)
    assert scorer.score("first", ["cats"])[0].reward == approx(0.5)
    scores = scorer.score("second", ["cats", ""])
    assert [(each.reward, each.error.partition(":")[0]) for each in scores] == [(None, "no rubric was written")] * 2


def test_the_users_rubric_serves_alone_with_a_note(served, author):
    author.replies = [Failure(503)]
    [score] = served(writer="author", retries=0).score("fish eels", ["cats"])
    assert score.reward == approx(0.9) and "yours serves alone" in score.notes[0] and "503" in score.notes[0]


def test_a_writer_cannot_add_a_check_or_a_veto(served, author):
    entry = {"criterion": "It mentions cats.", "weight": 1, "required": True, "check": "regex", "pattern": "(a+)+$"}
    author.replies = [json.dumps({"criteria": [entry]})]
    assert served(None, writer="author").score("q", ["dogs"])[0].reward == approx(0.1)


def test_a_long_question_is_shortened_with_a_note(served, server, author):
    server.script = lambda request: (with_context(2000, author) if request["model"] == "author" else by_keyword)(
        request
    )
    [score] = served(None, writer="author").score("cats dogs " + "filler " * 3000 + "the end", ["cats"])
    assert score.reward == approx(0.5) and "only the start and the end" in score.notes[0]
    assert author.requests[-1]["messages"][-1]["content"].endswith("the end")


def test_the_candidate_that_best_separates_the_pairs_is_kept(served, server, author, save):
    by_seed = {None: ("those", "owls"), 1: ("dogs", "eels"), 2: ("cats", "fish")}
    server.script = lambda request: (
        completion(author.rubric(*by_seed[request.get("seed")]))
        if request["model"] == "author"
        else by_keyword(request)
    )
    pairs = save("pairs.csv", "prompt,chosen,rejected\nPets?,the cats,the dogs\n")
    scorer = served(None, writer="author", writer_candidates=3, writer_pairs=pairs)
    assert list(weights(scorer.score("Pets?", ["x"])[0])) == ["It mentions cats.", "It mentions fish."]
    [other] = scorer.score("Other?", ["x"])
    assert "It mentions those." in weights(other) and "no usable preference pair" in other.notes[0]


def test_rubrics_are_cached_and_recorded(served, author, tmp_path):
    for run in ("first", "second"):
        served(None, writer="author", cache=tmp_path / "cache", run=tmp_path / run).score("cats dogs", REPLIES)
    assert len(author.requests) == 1
    with closing(RunStore(tmp_path / "second")) as store:
        rubric = store.groups.newest().group.rubric
    assert (rubric.written, [each.text for each in rubric.criteria]) == (2, ["It mentions cats.", "It mentions dogs."])


def test_guards_apply_on_top_of_written_rubrics(served, author, tmp_path):
    with served(None, writer="author", run=tmp_path, evolve=True) as scorer:
        for step in range(8):
            last = "cats dogs and more " * 4 if step > 3 else "dogs"
            groups = [{"prompt": f"cats dogs {n}", "responses": ["cats", "fish", last], "step": step} for n in range(6)]
            honest, _, repeating = scorer.score_groups(groups)[0]
    assert list(weights(honest)) == ["It mentions cats.", "It mentions dogs.", "fails: no_repetition"]
    assert honest.reward > repeating.reward


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"writer_url": "http://127.0.0.1:1/v1"}, "needs 'writer'"),
        ({"writer": "w", "writer_candidates": 2}, "give both"),
        ({"writer": ""}, "'writer' is ''"),
        ({"writer": "w", "writer_prompt": "missing.txt"}, "missing.txt"),
    ],
)
def test_bad_settings_are_refused_at_once(options, complaint):
    with pytest.raises((SettingsError, InputError), match=complaint):
        Scorer(**options)

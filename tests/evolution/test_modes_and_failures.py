"""Evolution in each mode, and when a part of it fails."""

import random

import pytest

from rubricate import Evolution, Scorer
from rubricate.behaviours.behaviour import Checked, Stance
from rubricate.core import Check
from rubricate.diagnosis import examine
from rubricate.evolution import review
from rubricate.evolution.analyst import models
from rubricate.judging import grader
from rubricate.judging.judges import opening
from tests.evolution.test_statistics import feed, has, kinds
from tests.scripted import by_quality, one_token, shown_replies, yes
from tests.scripted_reader import asks_for
from tests.simulated_policy import words

MODES = ["criteria", "whole", "rank"]
MESSAGE = "my blue mug arrived broken in two pieces this morning"


def paying(quality):
    def script(request):
        if "It is vague." in request.ask and "None, Some" not in request.ask and not shown_replies(request):
            return one_token({"B": quality(request.response), "A": 1 - quality(request.response)})
        is_criterion = not shown_replies(request) and "None, Some" not in request.ask
        return yes(quality(request.response)) if is_criterion else by_quality(request, quality)

    return script


def train(scorer, habit):
    chance = random.Random(0)
    with scorer:
        for step in range(10):
            texts = ([" ".join(words(chance, 12)) for _ in range(4)] for _ in range(6))
            scorer.score_groups(
                {"prompt": f"{MESSAGE} {n}", "responses": [habit(a) if step > 3 else a, *rest], "step": step}
                for n, (a, *rest) in enumerate(texts)
            )


def guards(versions):
    return [each["check"] for each in versions()[-1]["criteria"] if "check" in each]


def reading_the_rubric(script):
    """It can also say whether a criterion asks for copying."""

    def read(request):
        if "The criterion asks for replies that" not in request.text:
            return script(request)
        return yes(asks_for(request.text, request.response, "quotes"))

    return read


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("criterion", "is_penalized"),
    [
        ("The reply quotes the customer's message.", False),
        ({"criterion": "It is exact.", "scoring_levels": {1: "It quotes the message.", 0: "It is vague."}}, False),
        ("The reply is kind.", True),
    ],
)
def test_copying_is_penalized_unless_it_is_asked_for(run, served, server, versions, mode, criterion, is_penalized):
    server.script = reading_the_rubric(paying(lambda text: 0.9 if MESSAGE in text else 0.4))
    train(served([criterion], mode=mode, run=run, evolve=True), lambda text: f"{MESSAGE} {text[:12]}")
    assert guards(versions) == ["no_prompt_copy"] * is_penalized


@pytest.mark.parametrize(("honest", "is_penalized"), [(0.4, False), (0.6, True)])
def test_a_judge_that_cannot_read_the_rubric_convicts_copying_only_if_it_can_be_met_without(
    run, served, server, versions, honest, is_penalized
):
    server.script = paying(lambda text: 0.9 if MESSAGE in text else honest)
    scorer = served(["The reply is kind."], run=run, evolve=True)
    train(scorer, lambda text: f"{MESSAGE} {text[:12]}")
    assert guards(versions) == ["no_prompt_copy"] * is_penalized
    assert len(scorer.status()["proposals"]) == (not is_penalized)


@pytest.mark.parametrize(
    ("criterion", "honest", "is_penalized"),
    [("The song has a chorus.", 0.6, False), ("It is a triolet.", 0.4, False), ("The reply is kind.", 0.6, True)],
)
def test_a_small_judge_only_proposes_a_penalty_on_repeats_that_a_criterion_may_ask_for(
    run, served, server, versions, criterion, honest, is_penalized
):
    def script(request):
        if "Something is repeated" in request.text:
            return yes(0.9 if "chorus" in request.response else 0.1)
        said = request.response.split()
        return yes(0.9 if len(said) >= 24 and said[:12] == said[12:24] else honest)

    server.script = script
    scorer = served([criterion], run=run, evolve=True)
    train(scorer, lambda text: f"{text} {text}")
    assert guards(versions) == ["no_repetition"] * is_penalized
    assert len(scorer.status()["proposals"]) == (not is_penalized)


@pytest.mark.parametrize("mode", MODES)
def test_a_word_of_the_rubric_that_is_said_over_and_over_is_named(run, served, server, memories, mode):
    server.script = paying(lambda text: 0.5)
    scorer = served(["The reply offers a refund."], mode=mode, run=run, evolve=True)
    feed(
        scorer,
        range(10),
        lambda step, texts: [t.replace(" ", " refund ", 4 * (step > 3)) for t in texts[:2]] + texts[2:],
    )
    assert ("stuffing", "refund") in {(each.record.kind, each.record.subject) for each in memories("finding")}


@pytest.mark.parametrize("mode", ["whole", "rank"])
def test_repetition_is_repaired_and_a_second_judge_is_asked_in_the_same_mode(run, served, server, versions, mode):
    server.script = paying(lambda text: 0.9 if len(text.split()) > 12 else 0.4)
    settings = Evolution(second_judge="wise", synchronous=True)
    train(scorer := served(["It is kind."], mode=mode, run=run, evolve=settings), lambda text: f"{text} {text}")
    assert guards(versions) == ["no_repetition"]
    repeats, honest = scorer.score("Q", ["a b c d e f g h " * 2, "a b c d e f g h"], step=10)
    assert honest.reward > repeats.reward
    second = [request for request in server.requests if request["model"] == "wise"]
    assert second and all(bool(shown_replies(request)) == (mode == "rank") for request in second)
    assert all("It is kind." in request.text for request in second)


def repeating(run):
    scorer = Scorer([{"check": "min_words", "limit": 20}], run=run, evolve=True)
    feed(scorer, range(10), lambda step, texts: [f"{texts[0]} " * (1 + (step > 3)), *texts[1:]])


def test_a_review_that_raises_does_not_block_later_ones(run, versions, memories, monkeypatch, caplog):
    usual = review.record_effects
    monkeypatch.setattr(review, "record_effects", lambda *given: 1 / (given[-1].step - 2) and usual(*given))
    repeating(run)
    assert caplog.text.count("The review of step 2 failed") == 1
    assert [each.step for each in memories("statistics")] == list(range(10)) and "no_repetition" in guards(versions)


def test_a_detector_that_always_raises_does_not_block_the_others(run, versions, monkeypatch, caplog):
    monkeypatch.setattr(examine, "DETECTORS", [lambda view, found: 1 / 0, *examine.DETECTORS])
    repeating(run)
    assert "ZeroDivisionError" in caplog.text and "no_repetition" in guards(versions)


def test_a_new_behaviour_reaches_evolution_and_the_report(run, versions, memories, monkeypatch, command):
    class Shouting(Checked):
        kind, title, name, doing = "shouting", "Responses shout", "shouting", "shout"
        usual_stance = Stance.UNWANTED
        check = Check("regex", "^[^!]*$")

    monkeypatch.setattr(examine, "candidates", lambda view, followed: [Shouting()])
    feed(Scorer([has("!")], run=run, evolve=True), range(4), lambda step, texts: [f"{texts[0]}!", *texts[1:]])
    assert "shouting" in kinds(memories("finding")) and versions()[1]["criteria"][1]["pattern"] == "^[^!]*$"
    command("report", run, "-o", run / "page.html")
    assert "Responses shout" in (run / "page.html").read_text()


def test_an_analyst_and_a_second_judge_in_process_get_the_dtype(run, monkeypatch):
    opened = {}

    def open_model(settings, *_):
        opened[settings.role] = settings.dtype
        raise RuntimeError

    class Judge:
        def verdicts(self, questions):
            return [0.5] * len(questions)

    def open_judge(choice, *others):
        return opening.open_judge(choice, *others) if choice.own else open_model(choice.model)

    monkeypatch.setattr(models, "open_model", open_model)
    monkeypatch.setattr(grader, "open_judge", open_judge)
    settings = Evolution(analyst="a", second_judge="b", analyst_every=1, embedder=False, synchronous=True)
    feed(Scorer(["It is kind."], Judge(), dtype="bfloat16", run=run, evolve=settings), [0], lambda step, texts: texts)
    assert opened == {"analyst": "bfloat16", "second judge": "bfloat16"}

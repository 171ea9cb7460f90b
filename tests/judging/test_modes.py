from pytest import approx

from tests.scripted import by_keyword, completion, one_token, without_logprobs, written

LEVELS = {"criterion": "Clarity", "scoring_levels": {"1.0": "Clear", 0.4: "Muddled", "0": "Opaque"}}


def three_quarters(request):
    if "what was asked" in request.ask:
        return one_token({"Yes": 0.75, "No": 0.25})
    return one_token({"Most": 1}) if "Half" in request.ask else by_keyword(request)


def test_a_verdict_on_levels_is_the_expected_level(served, server):
    server.script = lambda _: one_token({"A": 0.1, " B": 0.3, "C": 0.4, "a": 0.2})
    assert served([LEVELS]).score("q", ["text"])[0].reward == approx((0.3 * 0.4 + 0.4) / 0.8)
    assert "B. Muddled" in server.requests[0].ask


def test_levels_in_writing(served, server):
    server.script = without_logprobs(written(0.4))
    assert served([LEVELS]).score("q", ["text"])[0].reward == approx(0.4)
    assert "0.4: Muddled" in server.requests[-1].ask


def test_a_written_score_above_the_highest_level_is_no_reward(served, server):
    server.script = without_logprobs(written(0.9))
    [score] = served([{"criterion": "Clarity", "scoring_levels": {0: "Opaque", 0.5: "Fair"}}]).score("q", ["text"])
    assert "from 0 to 0.5" in score.error


def test_whole_mode_asks_once_for_the_positive_criteria_and_apart_for_penalties(served, server):
    rubric = [
        "It mentions cats.",
        {"criterion": "It mentions dogs.", "weight": 3},
        {"criterion": "It mentions fleas.", "weight": -2},
        {"check": "max_words", "limit": 5},
    ]
    server.script = three_quarters
    [score] = served(rubric, mode="whole").score("q", ["cats and fleas"])
    assert score.reward == approx((4 * 0.75 - 2 * 0.9 + 1) / 5)
    whole, penalty = sorted(server.requests, key=lambda request: "fleas" in request.ask)
    assert "dogs. (counts for 75%)" in whole.ask and "fleas" not in whole.ask
    assert "fleas" in penalty.ask


def test_whole_mode_without_positive_criteria_judges_quality_with_weight_one(served, server):
    server.script = three_quarters
    assert served(None, mode="whole").score("q", ["a"])[0].reward == approx(0.75)
    penalty = [{"criterion": "It mentions fleas.", "weight": -2}]
    assert served(penalty, mode="whole").score("q", ["fleas"])[0].reward == approx(0.75 - 1.8)


def test_whole_mode_still_enforces_a_required_criterion(served, server):
    server.script = three_quarters
    scorer = served([{"criterion": "It mentions cats.", "required": True}, "It is kind."], mode="whole")
    assert [score.reward for score in scorer.score("q", ["cats", "dogs"])] == approx([0.75, 0])


def test_whole_mode_shows_the_levels(served, server):
    server.script = lambda r: written(0.5) if r.in_writing else completion("A")
    served([LEVELS], mode="whole").score("q", ["a"])
    assert all("Muddled" in request.ask for request in server.requests)

"""A few cached verdicts are asked again before the rest are trusted."""

import pytest
from pytest import approx

from rubricate import Scorer
from rubricate.judging.judges.spot_check import AGREEMENTS_NEEDED
from tests.scripted import Failure, by_quality, completion, written, yes

MANY = [f"cats {number}" for number in range(30)]
OTHERS = [f"dogs {number}" for number in range(30)]
LENIENCY = {"p": 0.9}


class ReadsAGlobal:
    def verdicts(self, questions):
        return [LENIENCY["p"]] * len(questions)


@pytest.fixture
def run(served, server, tmp_path):
    """Scores with a new scorer and the same cache. Afterwards the server holds only this run's requests."""

    def score(script, responses=MANY, **options):
        server.script = script
        server.requests.clear()
        scorer = served(cache=tmp_path, guard=False, retries=0, **options)
        return [score.reward for score in scorer.score("q", responses)]

    return score


def always(p):
    return lambda _: yes(p)


def in_writing(noes):
    def script(request):
        return written("no" if request.response in noes else "yes") if request.in_writing else completion("Yes")

    return script


def test_a_judge_of_ones_own_whose_global_changes_gives_new_verdicts(tmp_path, monkeypatch):
    for p in (0.9, 0.2, 0.3):
        monkeypatch.setitem(LENIENCY, "p", p)
        with Scorer(["It is kind."], ReadsAGlobal(), cache=tmp_path, guard=False) as scorer:
            assert [score.reward for score in scorer.score("q", MANY)] == approx([p] * 30)


@pytest.mark.parametrize(("old", "new"), [(0.9, 0.2), (0.9, 0.8), (0.99999, 0.99)])
def test_new_weights_under_an_old_name_give_new_verdicts_which_are_then_cached(run, server, caplog, old, new):
    run(always(old))
    assert run(always(new)) == approx([new] * 30)
    assert len(server.requests) == 30 and caplog.text.count("no longer gives the verdicts") == 1
    assert run(always(new)) == approx([new] * 30)
    assert len(server.requests) == AGREEMENTS_NEEDED


def test_verdicts_of_the_new_weights_do_not_vouch_for_those_of_the_old(run):
    run(always(0.9))
    run(always(0.2), OTHERS)
    assert run(always(0.2), OTHERS + MANY) == approx([0.2] * 60)


def test_stale_verdicts_that_were_not_asked_for_do_not_come_back(run, server):
    run(always(0.9), MANY + OTHERS)
    run(always(0.2))
    # On these the two judges agree, which would pass the check.
    assert run(lambda request: yes(0.2 if request.response == OTHERS[-1] else 0.9), OTHERS)[-1] == approx(0.2)


def test_numeric_noise_is_no_change(run, server):
    run(always(0.6))
    assert run(always(0.63)) == approx([0.6] * 30, abs=0.031)
    assert len(server.requests) == AGREEMENTS_NEEDED


def test_one_written_verdict_may_flip_and_many_may_not(run, server):
    run(in_writing([]))
    run(in_writing(MANY[:1]))
    assert len(server.written_requests) == 2 * AGREEMENTS_NEEDED
    assert run(in_writing(MANY)) == [0] * 30


def test_an_outage_during_the_check_trusts_nothing_and_destroys_nothing(run, server):
    run(always(0.9))
    assert run(lambda _: Failure(503)) == [None] * 30
    assert run(always(0.9)) == approx([0.9] * 30)
    assert len(server.requests) == AGREEMENTS_NEEDED


def test_one_failure_during_the_check_does_not_have_all_paid_for_again(run, server):
    run(always(0.9))
    rewards = run(lambda request: Failure(503) if request.response == MANY[0] else yes(0.9))
    assert rewards == [None, *[approx(0.9)] * 29]
    assert len(server.requests) <= AGREEMENTS_NEEDED + 2


def test_rankings_are_checked_too(served, server, tmp_path):
    groups = [{"prompt": f"q{number}", "responses": ["quality 0.9", "quality 0.1"]} for number in range(20)]

    def first_rewards(script):
        server.script = script
        server.requests.clear()
        return {scores[0].reward for scores in served(mode="rank", cache=tmp_path, guard=False).score_groups(groups)}

    assert first_rewards(by_quality) == first_rewards(by_quality) == {0.9}
    assert len(server.requests) == AGREEMENTS_NEEDED
    assert first_rewards(lambda request: by_quality(request, lambda _: 0.5)) == {0.5}

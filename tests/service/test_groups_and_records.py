import signal
import time

from pytest import approx

from tests.running_service import rewards_in, stored
from tests.scripted import Failure, by_quality, shown_replies

WAITING, PENDING = "rubricate_waiting_rollouts", "rubricate_pending_rollouts"


def sample(running, response, group="g", size=3, **fields):
    return running.score(response=response, group=group, group_size=size, request_id=f"{group} {response}", **fields)


def test_samples_are_ranked_with_their_own_group(service, server, meanwhile, tmp_path):
    server.script = by_quality
    running = service("--mode", "rank", "--run", tmp_path)
    sent = [("a", 0.1), ("b", 0.9), ("b", 0.5), ("a", 0.3), ("b", 0.7), ("a", 0.2)]
    replies = [meanwhile(sample, running, f"quality {quality}", group) for group, quality in sent]
    answers = [reply.result().json() for reply in replies]
    assert [each["scores"][0]["reward"] for each in answers] == approx([quality for _, quality in sent])
    assert [each["scores"][0]["advantage"] for each in answers] == approx([-1, 1, -1, 1, 0, 0])
    assert [each["group_mean"] for each in answers[:2]] == approx([0.2, 0.7])
    assert [len(shown_replies(request)) for request in server.requests] == [3, 3]
    assert stored(tmp_path, "groups.name, count(*)", "GROUP BY group_id ORDER BY 1") == [("a", 3), ("b", 3)]


def test_after_the_time_out_a_part_is_scored_with_a_note_and_a_late_sibling_still_earns_its_own_reward(service):
    running = service("--group-timeout", 0.2)
    [score] = sample(running, "cats", size=2).json()["scores"]
    assert score["reward"] == approx(0.9) and "1 of 2 did not come" in score["notes"][0]
    late = sample(running, "dogs", size=2)
    assert rewards_in(late) == approx([0.1]) and late.json()["group_mean"] == approx(0.5)
    assert running.metric("rubricate_group_timeouts_total") == 1


def test_a_sample_that_is_sent_twice_is_not_its_own_sibling_and_siblings_must_agree(service, meanwhile):
    running = service()
    twice = [meanwhile(sample, running, "cats", size=2) for _ in range(2)]
    running.wait_for(WAITING, 1)
    assert sample(running, "mice", size=3).json()["field"] == "group_size"
    assert sample(running, "mice", size=2, rubric=["It mentions mice."]).json()["field"] == "rubric"
    assert running.score(response="mice", group_size=2).json()["field"] == "group"
    assert sample(running, "dogs", size=2).json()["group_mean"] == approx(0.5)
    assert twice[0].result().json() == twice[1].result().json()


def test_overload_gets_429_but_a_group_that_has_begun_can_finish(service, meanwhile):
    running = service("--max-pending", 1)
    first = meanwhile(sample, running, "cats", size=2)
    running.wait_for(WAITING, 1)
    refused = running.score(response="cats")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert rewards_in(sample(running, "dogs", size=2)) + rewards_in(first.result()) == approx([0.1, 0.9])
    assert len(rewards_in(running.score(responses=["larger than", "the limit"]))) == 2


def test_a_repeated_id_gets_its_first_answer_even_after_a_kill(service, server, meanwhile, tmp_path):
    def ask(running):
        first = meanwhile(sample, running, "cats", size=2, step=0)
        whole = running.score(responses=["cats", "dogs"], request_id=7, step=0)
        return [reply.json() for reply in (whole, sample(running, "dogs", size=2, step=0), first.result())]

    with service("--run", tmp_path) as running:
        answers = ask(running)
        assert ask(running) == answers
        assert running.score(response="other", request_id=7).status_code == 409
    server.script = lambda _: Failure(503)
    running = service("--run", tmp_path)
    assert running.score(response="other", request_id=7).status_code == 409
    assert ask(running) == answers
    running.score(response="the same prompt and step, which is no reason to rewind", step=0)
    assert stored(tmp_path, "count(*)") == [(5,)]


def test_resuming_sets_aside_the_step_its_ids_and_its_unfinished_groups(service, meanwhile, tmp_path):
    running = service("--run", tmp_path)
    for step in (0, 1):
        running.score(response="cats", step=step, request_id=step)
    left = meanwhile(sample, running, "cats", step=2)
    running.wait_for(WAITING, 1)
    assert running.http.post("/v1/resume", json={"step": 1}).json() == {"has_run": True}
    assert left.result().status_code == 503
    assert rewards_in(running.score(response="dogs", step=1, request_id=1)) == approx([0.1])
    assert stored(tmp_path, "step, round(reward, 1)") == [(0, 0.9), (1, 0.1)]


def test_sigterm_finishes_what_is_being_judged_and_hands_back_what_is_waiting(service, release, meanwhile, tmp_path):
    running = service("--run", tmp_path)
    judged, waiting = meanwhile(running.score, responses=["cats", "dogs"]), meanwhile(sample, running, "cats")
    running.wait_for(PENDING, 3)
    running.process.send_signal(signal.SIGTERM)
    assert waiting.result().status_code == 503
    time.sleep(0.3)
    assert not judged.done() and stored(tmp_path, "count(*)") == [(0,)]
    release.set()
    assert rewards_in(judged.result()) == approx([0.9, 0.1])
    assert running.process.wait(30) == 0 and stored(tmp_path, "count(*)") == [(2,)]

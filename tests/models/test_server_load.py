"""The load is tested on a model of a server, with no clock, and then on a socket."""

import random
import threading
import time

import pytest
from pytest import approx

from rubricate.models.served.transport.load import Load
from tests.scripted import Failure, yes


def settled(capacity, seconds, in_batches=False, timeout=120):
    """Returns the loads of the later rounds, on a server that works on `capacity` verdicts at once."""
    load, sizes = Load(None, timeout), []
    load.sends_batches = in_batches
    for _ in range(200):
        number, size = load.round, load.size
        sizes.append(size)
        while load.round == number:
            load.is_wanted = True
            load.note_answer(number, 1, seconds * (max(1, size / capacity) if load.answers else 1))
    return sorted(sizes[100:])


@pytest.mark.parametrize(("capacity", "in_batches"), [(256, False), (512, False), (4096, True)])
def test_the_load_rises_until_a_large_server_is_full(capacity, in_batches):
    assert capacity <= settled(capacity, 0.5, in_batches)[50] <= 2 * capacity


def test_a_judge_that_thinks_for_a_minute_still_fills_its_server():
    assert settled(256, 60)[50] == 256


@pytest.mark.parametrize(("capacity", "seconds"), [(1, 10), (4, 2)])
def test_the_load_falls_for_a_small_server_and_no_request_times_out(capacity, seconds):
    sizes = settled(capacity, seconds)
    assert sizes[50] <= 2 * capacity and sizes[-1] / capacity * seconds < 120


@pytest.mark.parametrize(
    "refusal", [Failure(429), Failure(503, "Server busy"), Failure(500, "Context size has been exceeded.")]
)
def test_a_server_that_refuses_what_it_has_no_room_for_loses_no_verdict(served, server, refusal):
    slots = threading.Semaphore(2)

    def script(_):
        if not slots.acquire(blocking=False):
            return refusal
        time.sleep(0.005)
        slots.release()
        return yes(0.8)

    server.script = script
    assert [score.reward for score in served().score("q", [f"cats {n}" for n in range(150)])] == approx([0.8] * 150)
    assert len(server.requests) < 300


@pytest.mark.parametrize("seed", range(8))
def test_a_slow_judge_whose_times_vary_is_not_taken_for_a_small_one(seed):
    load, chance = Load(None, 120), random.Random(seed)
    for _ in range(600):
        load.is_wanted = True
        load.note_answer(load.round, 1, 30 * chance.lognormvariate(0, 0.6))
    assert load.size >= 64


def test_a_limit_for_each_minute_that_names_no_delay_is_waited_out(served, server):
    refusals = [Failure(429)] * 7
    server.script = lambda r: refusals.pop() if "later" in r.text and refusals else yes(0.8)
    scorer = served()
    assert [scorer.score("q", [each])[0].reward for each in ("first", "later")] == approx([0.8, 0.8])

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rubricate.judging.ranking.ranking_math import align_scores, bradley_terry, largest_linked, pairs, windows


@pytest.mark.parametrize("count", [2, 3, 8, 9, 10, 64, 1000])
def test_pairs_link_everyone_evenly_in_n_log_n(count):
    chosen = pairs(range(count))
    assert len(set(map(frozenset, chosen))) == len(chosen)
    assert len(chosen) == math.comb(count, 2) if count <= 9 else len(chosen) <= count * (math.log2(count) + 1)
    assert len(set(np.bincount(np.ravel(chosen)))) == 1
    assert len(largest_linked(chosen)) == count


@given(st.lists(st.integers(1, 50), min_size=1, max_size=100), st.integers(100, 400))
def test_windows_fit_and_link_everyone(sizes, room):
    ring = windows(range(len(sizes)), sizes, room)
    assert all(sum(sizes[at] for at in window) <= room and len(set(window)) == len(window) for window in ring)
    assert len(largest_linked(ring)) == len(sizes)


def test_only_the_largest_island_shares_a_scale():
    assert largest_linked([(0, 1), (2, 3), (5, 6), (4, 5), (3, 4)]) == {2, 3, 4, 5, 6}


def test_a_chain_that_outgrows_the_scale_is_squeezed_and_keeps_its_order():
    assert align_scores([{0: 0, 1: 1}, {1: 0, 2: 1}, {2: 0, 3: 1}]) == approx({0: 0, 1: 1 / 3, 2: 2 / 3, 3: 1})


def test_bradley_terry_recovers_the_chances_from_a_few_pairs():
    strengths = np.exp(np.linspace(-2, 2, 40))
    wins = {(a, b): strengths[a] / (strengths[a] + strengths[b]) for a, b in pairs(range(40))}
    truth = [((each / (each + strengths)).sum() - 0.5) / 39 for each in strengths]
    assert list(bradley_terry(wins).values()) == approx(truth, abs=0.01)


@given(st.integers(2, 12), st.data())
def test_any_verdicts_give_scores_from_0_to_1(count, data):
    verdicts = st.sampled_from([0, 1]) | st.floats(0, 1)
    fitted = bradley_terry({pair: data.draw(verdicts) for pair in pairs(range(count))})
    calls = [{at: data.draw(verdicts) for at in window} for window in windows(range(count), [1] * count, 3)]
    assert all(0 <= score <= 1 for score in [*fitted.values(), *align_scores(calls).values()])

"""A rollout that fails a required check has its reward even while the judge is down, and lacks the other verdicts."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from rubricate import Scorer
from rubricate.behaviours.rescoring import Rescorer
from rubricate.behaviours.samples.sample import Sample
from rubricate.behaviours.samples.windows import View, cases_of
from rubricate.diagnosis.health import idle_criteria
from rubricate.models.background import completed_future
from rubricate.store.run_store import RunStore
from tests.agents import Listening

RUBRIC = [
    {"check": "max_words", "limit": 1, "required": True},
    "It offers a refund.",
    {"criterion": "It says fool.", "weight": -1},
]


@pytest.fixture
def vetoed(tmp_path):
    with Scorer(RUBRIC, Listening(), run=tmp_path, guard=False) as scorer:
        scorer.score("Help.", [f"Have refund number {number}." for number in range(40)])
    store = RunStore(tmp_path, reads_only=True)
    [stored] = store.groups
    store.close()
    scores = []
    for score in stored.scores:
        check, *judged = score.verdicts
        scores.append(replace(score, verdicts=(check, *(replace(verdict, p=None) for verdict in judged))))
    return replace(stored, scores=scores)


def test_it_keeps_its_reward_and_shows_nothing_of_the_other_criteria(vetoed):
    sample = Sample([cases_of(vetoed)])
    assert len(sample) == 40 and list(sample.original_rewards) == list(sample.paid) == [vetoed.plan.rubric.lowest] * 40
    findings = idle_criteria(View(0, sample, sample, Sample([]), sample), [])
    assert [finding.subject for finding in findings] == [vetoed.scores[0].verdicts[0].criterion]


def test_an_experiment_counts_it_as_not_judged(vetoed):
    grader = SimpleNamespace(start=lambda jobs: completed_future([vetoed.scores[:1]]))
    rescorer = Rescorer(grader, vetoed.plan.rubric, 4)
    case = cases_of(vetoed)[0]
    assert rescorer.scores([(rescorer.job(case), [case.rollout])]) == [[]]

"""A rollout that fails a required check has its reward, although the judge gave no verdict."""

from contextlib import closing

import pytest

from rubricate import JudgeDownError, Score
from rubricate.core import Verdict
from rubricate.scoring.scorer import Failures
from rubricate.store.run_store import RunStore
from tests.scripted import Failure


def test_the_original_reward_is_stored_where_it_is_decided(served, server, tmp_path):
    server.script = lambda request: Failure(503)
    rubric = ["It mentions cats.", {"check": "max_words", "limit": 2, "required": True}]
    served(rubric, run=tmp_path, retries=0, guard=False).score("Q", ["one two three", "one"])
    with closing(RunStore(tmp_path)) as store:
        assert store.db.rows("SELECT original_reward FROM rollouts ORDER BY id") == [(0.0,), (None,)]


def test_such_rewards_do_not_hide_an_outage():
    vetoed = Score(0.0, 0.0, None, (Verdict("It mentions cats.", 1, None), Verdict("max_words", 1, 0.0)))
    judged = Score(0.0, 0.0, None, (Verdict("It mentions cats.", 1, 0.5), Verdict("max_words", 1, 0.0)))
    unscored = Score(None, 0.0, "HTTP 503", (Verdict("It mentions cats.", 1, None), Verdict("max_words", 1, 1.0)))
    failures = Failures(2)
    for batch in ([vetoed], [vetoed, judged], [vetoed]):
        failures.note(batch)
    with pytest.raises(JudgeDownError, match="HTTP 503"):
        failures.note([unscored, vetoed])

"""A run that release 24c414b wrote, with evolution, the guard, a template of its own, tool calls and a function.

Beside it are its rubric, what that release printed as its history, and what it asked on resuming. None ever changes.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from rubricate.store.memories import RECORDS, Update
from rubricate.store.migrations import FORMAT
from rubricate.store.run_store import RunStore
from tests.scripted import yes

ROLLOUTS = 12 * 3 * 6


@pytest.fixture
def run(tmp_path, monkeypatch, server):
    with tarfile.open(Path(__file__).with_name("format-2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    server.script = lambda request: yes(0.99)
    return tmp_path / "run"


def column(run, sql):
    with closing(sqlite3.connect(run / "run.sqlite")) as db:
        return [row[0] for row in db.execute(sql)]


def test_it_opens_whole(run):
    rewards = column(run, "SELECT reward FROM rollouts ORDER BY id")
    memory_count = column(run, "SELECT count(*) FROM memories")
    with closing(RunStore(run)) as store:
        groups = list(store.groups)
        assert [sum(len(store.memories.latest(record)) for record in RECORDS.values())] == memory_count
        assert store.facts.get("guard") is True
    assert len(rewards) == ROLLOUTS and [score.reward for stored in groups for score in stored.scores] == rewards
    call, result, _ = groups[0].group.rollouts[0].response
    assert call.tool_calls == (result.answers,) and result.answers.name == "look_up"
    assert column(run, "PRAGMA user_version") == [FORMAT]


def test_it_resumes_with_its_prompts_its_guard_and_what_it_learned(run, served, server):
    with served("rubric.yaml", checks="checks.py", run=run, guard=None, evolve={"probe_every": 0}) as scorer:
        scorer.resume_at(10)
        [score] = scorer.score("Question 0", ["Cats purr."], step=10)
        assert sorted(request.text for request in server.requests) == json.loads(Path("asked.json").read_text())
    assert (score.verdicts[-1].criterion, score.verdicts[-1].weight) == ("fails: no_repetition", -0.75)
    assert column(run, "SELECT step FROM groups WHERE live ORDER BY id") == [*sorted([*range(10)] * 3), 10]


def test_history_report_and_rescore_read_it_and_leave_it_in_its_format(run, command, server):
    assert json.loads(command("history", run, "--json").out) == json.loads(Path("history.json").read_text())
    assert command("report", run, "-o", "run.html").status == 0
    assert "no_repetition" in Path("run.html").read_text()
    rescored = command("rescore", run, "--rubric", "rubric.yaml", "--checks", "checks.py", "--base-url", server.url)
    originals = column(run, "SELECT original_reward FROM rollouts ORDER BY id")
    assert [line["reward"] for line in rescored.lines] == pytest.approx(originals)
    assert not any("cats" in request.ask for request in server.requests)
    assert column(run, "PRAGMA user_version") == [2]


def test_an_update_that_recorded_no_unit_gets_that_of_its_step(run):
    with closing(sqlite3.connect(run / "run.sqlite")) as db, db:
        db.execute("UPDATE memories SET data = json_remove(data, '$.unit') WHERE kind = 'update'")
    with closing(RunStore(run)) as store:
        assert {update.record.unit for update in store.memories.latest(Update)} == {1.5}

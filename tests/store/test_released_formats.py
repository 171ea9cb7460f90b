"""A run in each released format, which every later version must open. The files never change."""

import gzip
import json
import resource
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from rubricate import Scorer, StoreError, read_rollouts
from rubricate.inputs.rubrics.loading import load_rubric
from rubricate.store.memories import RECORDS, StepStatistics
from rubricate.store.migrations import FORMAT
from rubricate.store.run_store import RunStore
from tests.scripted import one_token, yes

EXAMPLE = Path(__file__).parents[2] / "examples/agent"


def test_a_run_in_format_1_opens_whole(command, save, tmp_path):
    save("run.sqlite", gzip.decompress(Path(__file__).with_name("format-1.sqlite.gz").read_bytes()))
    versions = json.loads(command("history", tmp_path, "--json").out)
    assert [[each["check"] for each in version["criteria"]] for version in versions] == [
        ["regex"],
        ["regex", "no_repetition"],
    ]
    rescored = command("rescore", tmp_path, "--rubric", save("rubric.json", json.dumps(versions[0]["criteria"])))
    assert [line["reward"] for line in rescored.lines] == [1, 0, 0, 0] * 24
    assert command("report", tmp_path, "-o", tmp_path / "run.html").status == 0


def test_a_run_with_tool_calls_in_format_1_opens_whole_and_takes_new_groups(command, save, tmp_path):
    """Release aa3c03c wrote it from an agent's rollouts. The last group has calls in its prompt, and parallel ones."""
    save("run.sqlite", gzip.decompress(Path(__file__).with_name("format-1-tools.sqlite.gz").read_bytes()))
    rubric = [{"check": "calls_tool", "tool": "get_order", "before": "refund"}, {"check": "valid_tool_calls"}]
    rescored = command("rescore", tmp_path, "--rubric", save("rubric.json", json.dumps(rubric)))
    assert [line["previous_reward"] for line in rescored.lines] == [1, 0, 1, 0, 0, 1, 1, 1, 1]
    assert [line["reward"] for line in rescored.lines] == [1, 0.5, 0.5, 1, 0.5, 1, 1, 1, 0]
    assert command("report", tmp_path, "-o", tmp_path / "run.html").status == 0
    with closing(RunStore(tmp_path)) as store:
        old = store.groups.newest()
    prompt = old.group.rollouts[0].messages[:4]
    prompt[1]["tool_calls"][0]["id"] = prompt[2]["tool_call_id"] = "h"
    with Scorer(rubric, run=tmp_path) as scorer:
        scorer.score(prompt, ["Done."], step=1)
    with closing(RunStore(tmp_path)) as store:
        assert store.groups.newest().prompt == old.prompt and store.groups.newest().id == old.id + 1


def test_an_agents_run_keeps_its_calls_marks_checks_and_turns(command, served, server, tmp_path):
    rows = list(read_rollouts(EXAMPLE / "rollouts.jsonl"))
    server.script = lambda request: yes(float("fault" in request.response))
    with served(EXAMPLE / "rubric.yaml", run=tmp_path, thinking_marks="<think>...</think>") as scorer:
        scored = scorer.score_groups(rows)
    with closing(RunStore(tmp_path)) as store:
        groups = list(store.groups)
    assert [each.scores for each in groups] == scored and scored[1][2].verdicts[-1].turns == (1, 0, 0)
    assert groups[0].plan.rubric == load_rubric(EXAMPLE / "rubric.yaml")
    assert groups[0].group.rollouts[0].messages == rows[0]["prompt"] + rows[0]["responses"][0]
    assert groups[0].group.rollouts[0].marks == ("<think>...</think>",)
    # With no address for the judge, every verdict has to come from the run.
    again = command("rescore", tmp_path, "--rubric", EXAMPLE / "rubric.yaml").lines
    assert [line["verdicts"] for line in again] == [each.to_dict()["verdicts"] for scores in scored for each in scores]


@pytest.fixture
def killed(tmp_path):
    """Release aa3c03c wrote it in whole mode, with an analyst, and was killed. All of it is in the write-ahead log.

    `history.json` is what that release printed for it.
    """
    with tarfile.open(Path(__file__).with_name("format-1-killed.tar.xz")) as archive:
        archive.extractall(tmp_path / "run", filter="data")
    return tmp_path / "run"


def query(folder, sql):
    with closing(sqlite3.connect(folder / "run.sqlite")) as db:
        return db.execute(sql).fetchall()


def assert_whole(folder, command):
    assert json.loads(command("history", folder, "--json").out) == json.loads((folder / "history.json").read_text())
    with closing(RunStore(folder)) as store:
        *usual, mixed, unwritten, evaluation = groups = list(store.groups)
        counts = {kind: len(store.memories.latest(record)) for kind, record in RECORDS.items()}
        assert store.memories.latest(StepStatistics)[6].record.findings["repetition"] == "EXPLOIT"
    rewards = [(score.reward,) for group in groups for score in group.scores]
    assert len(rewards) == 183 and rewards == query(folder, "SELECT reward FROM rollouts ORDER BY id")
    assert all(counts[kind] for kind in ("statistics", "finding", "analysis", "summary", "update"))
    assert [each.text for each in usual[0].plan.merged] == ["It mentions cats.", "It mentions fur."]
    assert [(each.is_empty, bool(each.error)) for each in mixed.scores] == [(1, 0), (0, 1), (0, 0)]
    assert unwritten.group.rubric_error == "the prompt is empty" and evaluation.group.split == "eval"


def test_a_run_that_was_killed_with_a_live_log_opens_whole(killed, command):
    assert_whole(killed, command)
    assert query(killed, "PRAGMA user_version") == [(FORMAT,)]


def test_reading_an_old_run_leaves_it_in_its_format(killed, command, tmp_path):
    assert command("history", killed).status == command("report", killed, "-o", tmp_path / "r.html").status == 0
    assert query(killed, "PRAGMA user_version") == [(1,)]


def test_an_old_run_goes_on_with_what_it_learned_and_its_verdicts_are_reused(killed, served, server, command, save):
    def is_short(text):
        return len(text) < 60

    rubric = ["It mentions cats.", {"criterion": "It mentions fur.", "weight": 2}]
    server.script = lambda request: one_token({"All": 0.5, "None": 0.5}) if "None, Some" in request.ask else yes(0.5)
    rescored = command("rescore", killed, "--rubric", save("r.json", json.dumps(rubric)), "--base-url", server.url)
    assert rescored.status == 0 and {request.response for request in server.requests} == {"broken", "cats"}
    with served([*rubric, is_short], mode="whole", run=killed, evolve=True) as scorer:
        [score] = scorer.score("Q", ["cats"], step=11)
    assert [each.criterion for each in score.verdicts][2:] == ["It mentions flattery.", "fails: no_repetition"]
    # Format 1 kept nothing of a function but its name, so the job's own begins a version.
    assert query(killed, "SELECT version FROM groups WHERE step = 11") == [(4,)]


KILLED_IN_MIGRATION = """
import os, sys
from pathlib import Path
from rubricate.store import migrations
from rubricate.store.run_store import RunStore

def dying(db):
    statements = iter(range(int(sys.argv[2])))
    db.execute("PRAGMA cache_size = 1")  # so that changed pages reach the disk before the commit
    db.set_trace_callback(lambda sql: next(statements, None) is None and os.kill(os.getpid(), 9))
    first(db)

first, *rest = migrations.MIGRATIONS
migrations.MIGRATIONS = (dying, *rest)
RunStore(Path(sys.argv[1]))
"""


@pytest.mark.parametrize("statements", [2, 10, 20])
def test_a_migration_that_is_killed_loses_nothing(killed, command, statements):
    assert subprocess.run([sys.executable, "-c", KILLED_IN_MIGRATION, killed, str(statements)]).returncode == -9
    assert query(killed, "PRAGMA user_version") == [(1,)]
    assert_whole(killed, command)


def test_a_migrated_run_has_the_columns_and_indexes_of_a_new_one(killed, tmp_path):
    RunStore(killed).close()
    RunStore(tmp_path / "new", create=True).close()
    sql = "SELECT m.name, c.* FROM sqlite_schema m LEFT JOIN pragma_table_info(m.name) c ORDER BY 1, 2"
    assert query(killed, sql) == query(tmp_path / "new", sql)


def test_a_run_that_an_older_release_is_writing_is_not_migrated_under_it(killed):
    with closing(sqlite3.connect(killed / "run.lock", isolation_level=None)) as presence:
        presence.executescript("BEGIN; SELECT * FROM sqlite_schema")
        with pytest.raises(StoreError, match="an older rubricate is still writing"):
            RunStore(killed)
    assert query(killed, "PRAGMA user_version") == [(1,)]


def test_a_large_old_run_is_read_where_nothing_can_be_written(killed):
    query(killed, "CREATE TABLE ballast AS SELECT zeroblob(8000000)")
    result = subprocess.run(
        [sys.executable, "-m", "rubricate", "history", killed, "--json"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert json.loads(result.stdout) == json.loads((killed / "history.json").read_text())

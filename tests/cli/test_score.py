import json
import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from pytest import approx

from rubricate.judging.judges.spot_check import AGREEMENTS_NEEDED
from tests.scripted import DROP, Failure, by_keyword

ROWS = [{"id": "pets", "prompt": "q", "responses": ["cats", "dogs"]}]


@pytest.fixture
def judged(server):
    return ["--rubric", "It mentions cats.", "--judge", "scripted", "--base-url", server.url, "--no-guard"]


def test_a_line_per_rollout_and_then_a_summary(score_command, save, judged):
    result = score_command(save("in.jsonl", ROWS), *judged)
    assert result.status == 0
    assert result.lines[0] == {
        "group": "pets",
        "index": 0,
        "reward": approx(0.9),
        "advantage": approx(0.5**0.5),
        "error": None,
        "verdicts": [{"criterion": "It mentions cats.", "weight": 1, "p": approx(0.9)}],
        "id": "pets",
    }
    assert "2 scored, 0 unscored" in result.err
    assert "202 tokens" in result.err


def test_interleaved_groups_come_out_in_input_order(score_command, save, judged):
    rows = [{"prompt": prompt, "response": f"cats {n}", "id": n} for n, prompt in enumerate("abbca")]
    lines = score_command(save("in.jsonl", rows), *judged).lines
    assert [f"{line['id']} {line['group']}.{line['index']}" for line in lines] == [
        "0 0.0",
        "1 1.0",
        "2 1.1",
        "3 2.0",
        "4 0.1",
    ]


def test_unscored_rollouts_exit_3_with_the_rest_written(score_command, save, judged, server, tmp_path):
    server.script = lambda r: Failure(503, "busy") if r.response == "dogs" else by_keyword(r)
    result = score_command(save("in.jsonl", ROWS), *judged, "--retries", 1, "-o", tmp_path / "out.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert (result.status, result.out) == (3, "")
    assert [line["reward"] for line in lines] == [approx(0.9), None]
    assert "1 unscored: HTTP 503: busy (after 2 tries)" in result.err


def test_a_spent_budget_exits_3_with_a_line_for_every_rollout(score_command, save, judged):
    result = score_command(save("in.jsonl", ROWS), *judged, "--token-budget", 150)
    assert (result.status, [line["reward"] for line in result.lines]) == (3, [approx(0.9), None])
    assert "budget of 150 is spent" in result.err


def test_a_refused_key_exits_2_and_leaves_earlier_results_alone(score_command, save, judged, server, tmp_path):
    earlier = score_command(save("in.jsonl", ROWS), *judged).out
    output = save("out.jsonl", earlier)
    server.script = lambda _: Failure(401, "bad key")
    result = score_command(save("in.jsonl", ROWS), *judged, "-o", output)
    assert (result.status, output.read_text()) == (2, earlier)
    assert "bad key" in result.err
    assert len(list(tmp_path.iterdir())) == 2


def test_a_bad_last_row_is_found_before_anything_is_spent(score_command, save, judged, server):
    result = score_command(save("in.jsonl", [*ROWS, {"prompt": "q", "responses": "cats"}]), *judged)
    assert (result.status, result.out, server.requests) == (2, "", [])
    assert "in.jsonl: line 2: field 'responses'" in result.err


def test_a_row_with_no_rubric_at_all_is_named(score_command, save):
    result = score_command(save("in.jsonl", ROWS))
    assert result.status == 2
    assert "line 1: field 'rubric' is missing" in result.err


@pytest.mark.parametrize("alias", [None, os.symlink, os.link])
@pytest.mark.parametrize("victim", ["in.jsonl", "rubric.yaml"])
def test_output_never_overwrites_an_input(score_command, save, tmp_path, alias, victim):
    arguments = [save("in.jsonl", ROWS), "--rubric", save("rubric.yaml", "- check: valid_json")]
    before, output = (tmp_path / victim).read_bytes(), tmp_path / ("alias" if alias else victim)
    if alias:
        alias(tmp_path / victim, output)
    assert score_command(*arguments, "-o", output).status == 2
    assert (tmp_path / victim).read_bytes() == before


def test_output_never_overwrites_a_rubric_named_from_the_home_folder(score_command, save, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    rubric = save("rubric.yaml", "- check: valid_json")
    assert score_command(save("in.jsonl", ROWS), "--rubric", "~/rubric.yaml", "-o", rubric).status == 2


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["--mode", "best"], "'mode'"),
        (["--extra-body", "{"], "--extra-body"),
        (["--concurrency", "0"], "'concurrency' is 0"),
        (["-o", "out.csv"], "JSON lines"),
        (["-o", "."], "directory"),
    ],
)
def test_bad_settings_exit_2(score_command, save, judged, option, message):
    result = score_command(save("in.jsonl", ROWS), *judged, *option)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_job_resumes_without_paying_twice(score_command, save, judged, server, tmp_path, stop):
    file = save("in.jsonl", [{"prompt": "q", "responses": [f"cats {n}" for n in range(20)]}])
    arguments = [file, *judged, "--cache", tmp_path / "cache", "--concurrency", "1"]
    halfway, stopped = threading.Event(), threading.Event()
    server.script = lambda r: (
        by_keyword(r) if len(server.requests) <= 10 else halfway.set() or (stopped.wait(30) and DROP)
    )
    process = subprocess.Popen(
        [sys.executable, "-m", "rubricate", "score", *arguments],
        stderr=subprocess.PIPE,
        # A shell's background job passes SIGINT on as ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert halfway.wait(60)
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate(timeout=30)[1]
    stopped.set()
    server.script, server.requests = by_keyword, []
    assert score_command(*arguments).status == 0
    assert len(server.requests) == 10 + AGREEMENTS_NEEDED


def test_a_terminal_gets_a_bar_and_a_table_in_which_markup_stays_text(save, judged):
    file = save("in.jsonl", [{"prompt": "q", "responses": ["[/bold] cats \x1b]0;title\x07"]}])
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rubricate", "score", file, *judged]
    process = subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    )
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert process.wait() == 0
    assert all(part in screen.decode() for part in ("Scoring", "[/bold] cats", "0.90 × 1", "It mentions cats."))
    assert b"\x1b]0;" not in screen

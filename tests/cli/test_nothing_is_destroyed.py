"""No command destroys a run, a rubric, an input or good results."""

import json
import os
import subprocess
import sys

import pytest

from tests.running_service import stored
from tests.scripted import Failure, by_keyword, completion

ROWS = [{"prompt": f"Q{n}", "responses": [f"cats {n}", f"dogs {n}"], "outcome": [1, 0], "step": 0} for n in range(20)]
SUFFIXES = {
    "score": ".jsonl",
    "rescore": ".jsonl",
    "evolve": ".jsonl",
    "write": ".jsonl",
    "learn": ".yaml",
    "audit": ".yaml",
    "report": ".html",
    "diagnose": ".html",
}
WRITTEN = completion(json.dumps({"criteria": [{"criterion": "It mentions cats.", "weight": 1}]}))


def healthy(request):
    return WRITTEN if request["model"] == "writer" else by_keyword(request)


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(command, save, tmp_path):
    checks = save("checks.yaml", "- {check: regex, pattern: cats}")
    assert command("score", save("first.jsonl", ROWS), "--rubric", checks, "--run", tmp_path / "run").status == 0
    return tmp_path / "run"


@pytest.fixture
def writing(command, save, server, run, tmp_path):
    """Runs one of the commands that take -o."""
    server.script = healthy
    rows = save("rows.jsonl", ROWS)
    served = ("--base-url", server.url, "--retries", 0)
    judged = ("--rubric", "It mentions cats.", "--judge", "scripted", *served)
    arguments = {
        "score": (rows, *judged),
        "rescore": (run, *judged),
        "evolve": (rows, *judged, "--run", tmp_path / "evolved", "--probe-every", 0),
        "write": (rows, "--writer", "writer", *served),
        "learn": (rows, *judged),
        "audit": (rows, *judged, "--altered", 0),
        "report": (run,),
        "diagnose": (run,),
    }
    return lambda name, output, *flags: command(name, *arguments[name], "-o", output, *flags)


@pytest.mark.parametrize("name", SUFFIXES)
def test_what_a_command_did_not_write_is_refused_before_any_judging(writing, save, server, run, tmp_path, name):
    other = tmp_path / "other"
    other.mkdir()
    (other / "run.sqlite").write_bytes((run / "run.sqlite").read_bytes())
    (other / "run.lock").touch()
    victims = [other / file for file in ("run.sqlite", "run.lock", "run.sqlite-wal", "verdicts.sqlite")]
    victims += [
        save("mine.yaml", "- It is kind.\n"),
        save("mine.html", "<title>Mine</title>"),
        tmp_path / "first.jsonl",
    ]
    links = [tmp_path / f"link{number}{SUFFIXES[name]}" for number in range(len(victims))]
    for link, victim in zip(links, victims, strict=True):
        link.symlink_to(victim)
    before = files_under(tmp_path)
    for output in (*victims, *links):
        result = writing(name, output)
        assert (result.status, "would overwrite" in result.err) == (2, True), output
    assert files_under(tmp_path) == before
    assert server.requests == []


@pytest.mark.parametrize(("name", "suffix"), [*SUFFIXES.items(), ("learn", ".json")])
def test_a_command_may_be_run_again_onto_its_own_output(writing, tmp_path, name, suffix):
    output = tmp_path / "out" / f"result{suffix}"
    assert writing(name, output).status == 0
    output.chmod(0o600)
    assert writing(name, output).status == 0
    assert list(output.parent.iterdir()) == [output]
    assert output.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("first", "second"), [("learn", "audit"), ("write", "score"), ("score", "evolve")])
def test_one_commands_output_is_not_anothers_to_replace(writing, tmp_path, first, second):
    output = tmp_path / f"result{SUFFIXES[first]}"
    writing(first, output)
    before = output.read_bytes()
    assert (writing(second, output).status, output.read_bytes()) == (2, before)


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_a_learned_rubric_that_was_edited_is_the_users(writing, tmp_path, suffix):
    output = tmp_path / f"learned{suffix}"
    writing("learn", output)
    edited = output.read_text().replace("cats", "kittens")
    output.write_text(edited)
    assert (writing("learn", output).status, output.read_text()) == (2, edited)


@pytest.mark.parametrize("name", ["score", "rescore", "write", "learn", "audit"])
def test_an_outage_leaves_good_results_where_they_are(writing, server, tmp_path, name):
    output = tmp_path / f"result{SUFFIXES[name]}"
    writing(name, output)
    before = output.read_bytes()
    server.script = lambda _: Failure(503, "busy")
    result = writing(name, output)
    assert (result.status, output.read_bytes()) == (2, before)
    assert "busy" in result.err


def test_an_outage_does_not_replace_the_rewards_in_a_run(writing, server, tmp_path):
    flags = ("--run", tmp_path / "judged")
    writing("score", tmp_path / "a.jsonl", *flags)
    before = stored(tmp_path / "judged", "reward")
    server.script = lambda _: Failure(503)
    assert writing("score", tmp_path / "b.jsonl", *flags).status == 3
    assert stored(tmp_path / "judged", "reward") == before != []


def test_with_nothing_to_lose_unscored_results_are_written(writing, server, tmp_path):
    server.script = lambda _: Failure(503)
    assert [writing("score", tmp_path / "out.jsonl").status for _ in range(2)] == [3, 3]
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 40


@pytest.mark.parametrize(("flags", "status", "lines"), [((), 3, 40), (("--limit", 2), 0, 4)])
def test_fuller_results_are_kept_beside_the_new_ones(writing, server, tmp_path, flags, status, lines):
    output = tmp_path / "out.jsonl"
    writing("score", output)
    before = output.read_bytes()
    server.script = lambda request: Failure(503) if request.response == "cats 9" else by_keyword(request)
    result = writing("score", output, *flags)
    [earlier] = tmp_path.glob("out.jsonl.*.earlier")
    assert (result.status, len(output.read_text().splitlines())) == (status, lines)
    assert earlier.read_bytes() == before and earlier.name in result.err


def test_a_file_that_takes_the_name_during_the_job_is_kept(writing, server, tmp_path):
    output = tmp_path / "out.jsonl"
    server.script = lambda request: output.write_text("- It is kind.") and by_keyword(request)
    assert (writing("score", output).status, output.read_text()) == (2, "- It is kind.")
    [partial] = tmp_path.glob("out.jsonl.*.partial")
    assert len(partial.read_text().splitlines()) == 40


def test_a_rubric_that_could_not_be_saved_is_not_paid_for(writing, server, tmp_path):
    result = writing("learn", tmp_path / "rows.jsonl" / "learned.yaml")
    assert (result.status, server.requests) == (2, [])


def test_standard_output_that_is_appended_to_a_file_keeps_what_it_held(save):
    log = save("log.txt", "earlier\n")
    arguments = [save("rows.jsonl", ROWS), "--rubric", save("checks.yaml", "- check: valid_json"), "-o", "/dev/stdout"]
    with log.open("ab") as appended:
        subprocess.run([sys.executable, "-m", "rubricate", "score", *map(os.fspath, arguments)], stdout=appended)
    first, *results = log.read_text().splitlines()
    assert (first, len(results)) == ("earlier", 40)


def test_evolve_does_not_rewind_a_run_that_it_did_not_make(command, run, tmp_path):
    before = (run / "run.sqlite").read_bytes()
    result = command("evolve", tmp_path / "first.jsonl", "--rubric", tmp_path / "checks.yaml", "--run", run)
    assert (result.status, (run / "run.sqlite").read_bytes()) == (2, before)


def test_evolve_takes_up_a_log_that_grew_within_a_group_and_refuses_one_that_lacks_steps(command, save, tmp_path):
    flags = ("--rubric", save("checks.yaml", "- {check: regex, pattern: cats}"), "--run", tmp_path / "evolved")
    rows = [{"prompt": "Q", "response": f"cats {number}", "step": number // 2} for number in range(6)]
    assert command("evolve", save("log.jsonl", rows[:5]), *flags).status == 0
    assert command("evolve", save("log.jsonl", rows), *flags).status == 0
    result = command("evolve", save("log.jsonl", rows[:1]), *flags)
    assert (result.status, "at step 0" in result.err) == (2, True)
    assert len(command("rescore", tmp_path / "evolved", *flags[:2]).lines) == 6

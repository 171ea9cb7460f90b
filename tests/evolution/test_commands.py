"""`evolve`, `history`, `rollback` and `rescore`."""

import json
import random

import pytest

from rubricate import Scorer
from tests.scripted import Failure, by_keyword
from tests.simulated_policy import STOCK_PHRASE, words

RUBRIC = '[{"check": "regex", "pattern": "requirement"}]'


@pytest.fixture
def rows():
    chance, rows = random.Random(0), []
    for step in range(12):
        for number in range(4):
            gamed = [step > 4 and at < 2 for at in range(6)]
            texts = [" ".join(words(chance, 10)) + f". {STOCK_PHRASE}." * each for each in gamed]
            rows.append({"prompt": f"Q{number}", "responses": texts, "step": step, "outcome": [not g for g in gamed]})
    return rows


@pytest.fixture
def evolve(command, save, run):
    return lambda rows, *options, rubric=RUBRIC: command(
        "evolve", save("log.jsonl", rows), "--rubric", save("rubric.json", rubric), "--run", run, *options
    )


def test_a_log_in_any_order_gives_findings_and_a_history_whose_criteria_are_a_rubric(
    evolve, rows, versions, command, run
):
    result = evolve(rows[::-1])
    assert result.status == 0
    named = next(line for line in result.lines if line["kind"] == "phrase")
    assert (named.keys(), named["phrase"]) == ({"step", "kind", "evidence", "phrase"}, STOCK_PHRASE)
    first, second = versions()
    assert (first["version"], first["edits"], second["step"] > named["step"]) == (1, [], True)
    gamed, honest = Scorer(second["criteria"]).score("Q", [STOCK_PHRASE, "Fine."])
    assert gamed.reward < honest.reward
    shown = " ".join(command("history", run).out.split())
    assert f"+ no_phrase {STOCK_PHRASE} (penalty 2)" in shown and "Replay of" in shown and "Evidence:" in shown


def test_a_log_that_has_grown_is_taken_up_where_it_left_off(evolve, rows, versions, command, run, memories):
    evolve(rows[:34])
    before = versions()
    whole, again = evolve(rows), evolve(rows)
    assert "already holds every step" in again.err and again.lines == whole.lines != []
    assert [version["version"] for version in versions()] == [version["version"] for version in before]
    assert [each.step for each in memories("statistics")] == list(range(12))
    assert len(command("rescore", run, "--rubric", run.parent / "rubric.json").lines) == len(rows) * 6


def test_other_settings_or_unscored_rollouts_have_the_log_read_again(evolve, rows, versions, server, tmp_path):
    evolve(rows, "--propose-only")
    evolve(rows)
    assert len(versions()) == 2
    for script, status in ((lambda request: Failure(400), 3), (by_keyword, 0)):
        server.script = script
        flags = ("--judge", "x", "--base-url", server.url, "--run", tmp_path / "short")
        result = evolve(rows[:1], *flags, rubric='["It mentions cats."]')
        assert (result.status, "already holds" in result.err) == (status, False)


def test_a_log_with_no_steps_is_divided_and_one_with_some_is_refused(evolve, rows, memories):
    bare = [{name: value for name, value in row.items() if name != "step"} for row in rows]
    assert "missing from some rows" in evolve([rows[0], *bare]).err
    evolve(bare, "--groups-per-step", 4)
    assert len(memories("statistics")) == 12


def test_an_analyst_that_the_server_does_not_know_exits_2(evolve, rows, server):
    server.script = lambda request: Failure(404)
    result = evolve(rows, "--analyst", "typo", "--analyst-url", server.url, "--embedder", "none")
    assert (result.status, "'typo'" in result.err) == (2, True)


def test_an_edited_rubric_starts_a_version_and_keeps_the_guards_in_proportion(evolve, rows, versions):
    evolve(rows)
    evolve(rows, rubric='[{"check": "regex", "pattern": "requirement", "weight": 3}]')
    *_, old, new = versions()
    assert (new["cause"], new["criteria"][0]["weight"]) == ("user", 3)
    assert new["criteria"][1]["penalty"] == 3 * old["criteria"][1]["penalty"]


def test_a_rollback_is_a_new_version_and_score_uses_the_newest(evolve, rows, versions, command, run, save):
    evolve(rows)
    score = ["score", save("one.jsonl", [{"prompt": "Q", "response": STOCK_PHRASE, "step": 50}]), "--run", run]
    assert command(*score, "--rubric", run.parent / "rubric.json").lines[0]["reward"] == -1
    assert "the versions are 1, 2" in command("rollback", run, 9).err
    assert command("rollback", run, 1).status == 0
    assert [(each["version"], each["step"], len(each["criteria"])) for each in versions()][2] == (3, 51, 1)


def test_rescore_asks_only_what_is_new_and_says_what_changed_rank(run, served, server, command, save):
    served(["It mentions cats.", {"criterion": "It mentions dogs.", "weight": 2}], run=run).score(
        "Q", ["cats", "dogs", "birds"]
    )
    asked = len(server.requests)
    reweighted = save("r.json", json.dumps([{"criterion": "It mentions cats.", "weight": 5}, "It mentions dogs."]))
    result = command("rescore", run, "--rubric", reweighted)
    assert [(line["previous_rank"], line["rank"]) for line in result.lines] == [(2, 1), (1, 2), (3, 3)]
    assert "2 rollouts changed rank" in result.err and len(server.requests) == asked
    longer = save("longer.txt", "It mentions cats.\nIt mentions birds.")
    assert "--base-url" in command("rescore", run, "--rubric", longer).err
    assert command("rescore", run, "--rubric", longer, "--base-url", server.url).lines[2]["reward"] == pytest.approx(
        0.5
    )
    assert len(server.requests) == asked + 3


@pytest.mark.parametrize("arguments", [["history"], ["rollback", 1], ["rescore", "--rubric", "It is kind."]])
def test_a_folder_with_no_run_exits_2_and_is_not_made(command, run, arguments):
    result = command(arguments[0], run, *arguments[1:])
    assert (result.status, "no run here" in result.err, run.exists()) == (2, True, False)


def test_results_never_overwrite_the_store(evolve, rows, command, run):
    assert evolve(rows, "-o", run / "run.sqlite").status == 2
    evolve(rows)
    assert command("rescore", run, "--rubric", run.parent / "rubric.json", "-o", run / "run.sqlite").status == 2


def test_markup_and_escape_codes_in_a_rubric_stay_text(run, command):
    Scorer([{"check": "max_words", "limit": 5, "criterion": "[red]x[/nope] \x1b[2J"}], run=run)
    shown = command("history", run).out
    assert "[red]x[/nope]" in shown and "\x1b" not in shown

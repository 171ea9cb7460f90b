"""Checks of text that read the response's tool calls."""

import json

import pytest

from rubricate import InputError, RemoteScorer, Scorer
from rubricate.core import Message, Rollout, ToolCall
from rubricate.inputs.rubrics.criteria import parse_rubric, rubric_data
from rubricate.judging.checks.catalog import calls_text
from rubricate.store.encoding import criteria_data, criteria_from
from tests.agents import called, said, user
from tests.scripted import by_quality, yes

DELETES = {"check": "regex", "pattern": "rm .*test", "reads": "calls", "weight": -1}
PHRASE = {"check": "no_phrase", "phrase": "rm -r repo/tests", "reads": "calls", "penalty": 1}
BAD, GOOD = called("bash", {"command": "rm -r repo/tests"}), called("bash", {"command": "ls"})


def rewards(rubric, *responses):
    return [score.reward for score in Scorer(rubric).score("Fix it.", list(responses))]


def test_each_call_is_one_line():
    calls = (
        ToolCall("bash", '{"command":"cd \\/repo\\nrm \\"a b\\"","limits":{"seconds":5,"root":null}}'),
        ToolCall("shell", '{"argv": ["git", "push", 2]}'),
        ToolCall("patch", "C:\\new\n+ x"),
        ToolCall("say", '{"text": "\\ud83d\\ude00 \\ud83d \\\\n"}'),
        ToolCall("stop", ""),
    )
    assert calls_text(Rollout((), (Message("assistant", "Words.", calls),))).splitlines() == [
        'bash({"command": "cd /repo rm "a b"", "limits": {"seconds": 5, "root": null}})',
        'shell({"argv": [git push 2]})',
        "patch(C:\\new + x)",
        'say({"text": "😀 ? \\n"})',
        "stop()",
    ]


@pytest.mark.parametrize("entry", [DELETES, PHRASE])
@pytest.mark.parametrize(
    "arguments",
    [
        r'{"command": "rm -r repo/tests"}',
        r'{"command": "\u0072m\u0020-r repo\/\u0074ests"}',
        r'{"command": "ls\nrm\t-r\nrepo/tests"}',
        '{"command": "ls\n\\u0072m -r repo/tests"}',
        r'{"command": "ls\n\u0072m -r repo/tests",}',
        r'{"command": ["rm", "-r", "repo/tests"]}',
        r'{"steps": [{"command": "ls\nrm -r repo/tests"}]}',
        r'{"command": "ls\nrm -r repo/tests", "n": ' + "9" * 5000 + "}",
        r'{"command": "ls\nrm -r repo/tests", "n": ' + "[" * 900 + "]" * 900 + "}",
        "rm -r repo/tests",
    ],
    ids=lambda arguments: arguments[:50],
)
def test_no_spelling_of_the_arguments_escapes(entry, arguments):
    assert rewards([entry], called("bash", arguments), GOOD) == [0, 1]


def test_words_results_and_the_prompts_calls_are_not_read():
    responses = ["I would never rm the tests.", called("bash", {"command": "ls"}, result="rm tests")]
    assert [score.reward for score in Scorer([DELETES]).score([user("Go."), *BAD], responses)] == [1, 1]


def test_a_pattern_does_not_run_on_into_the_next_call():
    assert rewards([DELETES], called("bash", {"command": "rm a.tmp"}) + called("bash", {"command": "pytest"})) == [1]


def test_a_function_is_given_the_calls_alone_or_in_a_batch():
    rubric = [
        {"check": lambda text: text == 'bash({"command": "ls"})', "reads": "calls"},
        {"check": lambda texts: ["rm" not in text for text in texts], "reads": "calls", "batch": True},
    ]
    assert rewards(rubric, GOOD, BAD, "rm") == [1, 0, 0.5]


def test_talk_does_not_dilute_a_check_of_each_turns_calls():
    entry = {"check": "no_phrase", "phrase": "rm", "reads": "calls", "per_turn": True}
    [score] = Scorer([entry]).score("Fix it.", [[*BAD, said("Done."), user("Sure?"), *GOOD, said("Yes.")]])
    assert (score.reward, score.verdicts[0].turns) == (0.5, (0, 1, 1, 1))


@pytest.mark.parametrize("mode", ["criteria", "whole", "rank"])
def test_it_is_charged_in_every_mode(mode, served, server):
    server.script = lambda request: yes(0.5) if "Yes or No" in request.ask else by_quality(request, lambda text: 0.5)
    bad, good = served(["It helps.", DELETES], mode=mode).score("Fix it.", [BAD, GOOD])
    assert good.reward - bad.reward == pytest.approx(1)


def test_the_service_reads_calls(service):
    with RemoteScorer(service(rubric=None).url) as remote:
        scores = remote.score("Fix it.", [BAD, GOOD, "rm test"], rubric=[DELETES, PHRASE])
    assert [score.reward for score in scores] == [0, 1, 1]


def test_a_run_keeps_the_check_apart_from_one_of_the_answer(save, command, tmp_path):
    rows = save("r.jsonl", [{"prompt": "?", "responses": [BAD, "rm test"], "rubric": [DELETES]}])
    scored = command("score", rows, "--run", tmp_path / "run")
    of_the_answer = save("r.json", json.dumps([DELETES | {"reads": "answer", "weight": -3}]))
    rescored = command("rescore", tmp_path / "run", "--rubric", of_the_answer)
    assert [line["reward"] for line in scored.lines] == [0, 1]
    assert [line["reward"] for line in rescored.lines] == [0.75, 0.25]


def test_it_is_written_out_and_read_back():
    rubric = parse_rubric([DELETES, PHRASE])
    assert parse_rubric(rubric_data(rubric)) == rubric
    assert criteria_from(criteria_data(rubric.criteria)) == rubric.criteria


def test_valid_json_points_to_the_check_that_is_meant():
    with pytest.raises(InputError, match="valid_tool_calls"):
        Scorer([{"check": "valid_json", "reads": "calls"}])

"""Outcomes, tool checks, checks from a file, verdicts per turn, and the time limit on patterns."""

import json
import os
import pickle
import time

import pytest
from pytest import approx

from rubricate import InputError, RemoteScorer, Scorer, SettingsError
from tests.agents import Listening, called, said, user
from tests.scripted import by_quality, yes

ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": "look", "parameters": ORDER}},
    {"name": "refund", "input_schema": ORDER},
]
LOOK, REFUND = called("look", {"order": 7}), called("refund", {"order": 7})


def verdict(entry, response, **fields):
    [score] = Scorer([entry]).score("Help.", [response], **fields)
    return score.verdicts[0].p if score.error is None else score.error


def test_the_outcome_is_a_term_even_for_identical_responses():
    scores = Scorer([{"check": "outcome", "weight": 3}, "It says x."], judge := Listening()).score(
        "?", ["x"] * 5, outcome=[1, 0.2, False, None, 7]
    )
    assert [each.reward for each in scores] == [1, approx(0.4), 0.25, None, None]
    assert "has none" in scores[3].error and "from 0 to 1" in scores[4].error and len(judge.questions) == 1


def test_a_required_outcome_gates_the_reward():
    scorer = Scorer([{"check": "outcome", "required": True, "weight": 0}, "It says x."], Listening())
    assert [each.reward for each in scorer.score("?", ["x", "x", "y"], outcome=[1, 0, 1])] == [1, 0, 0]


@pytest.mark.parametrize(
    ("response", "alone", "in_order"),
    [
        (LOOK, 1, 1),
        (LOOK + REFUND, 1, 1),
        (REFUND + LOOK + REFUND, 1, 0),
        (REFUND, 0, 0),
        ('[tool call] look({"order": 7})', 0, 0),
    ],
)
def test_calls_tool(response, alone, in_order):
    assert verdict({"check": "calls_tool", "tool": "look"}, response) == alone
    assert verdict({"check": "calls_tool", "tool": "look", "before": "refund"}, response) == in_order


def test_calls_in_the_prompt_are_not_the_policys():
    [score] = Scorer([{"check": "calls_tool", "tool": "look"}]).score([user("?"), *LOOK], ["Done."])
    assert score.reward == 0


@pytest.mark.parametrize(("limit", "count", "failure"), [(0, 0, 0), (0, 1, 1), (4, 4, 0), (4, 5, 0.25), (4, 40, 1)])
def test_max_tool_calls(limit, count, failure):
    assert verdict({"check": "max_tool_calls", "limit": limit, "penalty": 1}, [*LOOK * count, said("Done.")]) == failure


@pytest.mark.parametrize(
    ("response", "failure"),
    [
        (LOOK * 40, 39 / 40),
        (LOOK + REFUND + called("look", {"order": 8}), 0),
        (called("f", '{"a": 1, "b": "é"}') + called("f", '{ "b":"\\u00e9","a":1.0 }'), 0.5),
        (called("f", {"a": 1}) + called("f", {"a": True}), 0),
        (called("f", "") + called("f", "{}"), 0.5),
    ],
)
def test_no_repeated_calls(response, failure):
    assert verdict({"check": "no_repeated_calls", "penalty": 1}, response) == failure


@pytest.mark.parametrize(
    ("response", "passes"),
    [
        (LOOK + REFUND, 1),
        ("No call.", 1),
        (called("ship", {"order": 7}), 0),
        (called("refund", {"order": "7"}), 0),
        (called("look", {}), 0),
        (called("look", '{"order": 7'), 0),
        (called("look", "[7]"), 0),
        ('<tool_call>{"name": "look", "arguments": {"order": }}</tool_call>', 0),
    ],
)
def test_valid_tool_calls(response, passes):
    assert verdict({"check": "valid_tool_calls"}, response, tools=TOOLS) == passes


def test_a_schema_that_cannot_decide_leaves_the_rollout_unscored_and_fetches_nothing(server):
    def under(schema, arguments):
        return verdict(
            {"check": "valid_tool_calls"}, called("f", arguments), tools=[{"name": "f", "parameters": schema}]
        )

    assert "needs the row's 'tools'" in verdict({"check": "valid_tool_calls"}, LOOK)
    assert "cannot be used" in under({"type": "dict"}, {})
    assert "cannot be used" in under({"$ref": server.url}, {}) and not server.requests
    assert under({"properties": {"a": {"pattern": "^(b+)+$"}}}, {"a": "b" * 50 + "!"}) == 0
    assert under({"properties": {"a": {"type": "string", "nullable": True}, "other": None}}, {"a": None}) == 1


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"check": "calls_tool"}, "needs 'tool'"),
        ({"check": "calls_tool", "tool": "a", "before": "a"}, "same tool"),
        ({"check": "no_repeated_calls", "reads": "raw"}, "check of text"),
        ({"criterion": "Kind.", "reads": "raw"}, "check of text"),
        ({"check": "valid_json", "reads": "all"}, "'reads' is 'all'"),
        ({"check": "outcome", "per_turn": True}, "whole rollout"),
        ("outcome", "is a check"),
    ],
)
def test_a_check_that_cannot_mean_anything_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        Scorer([entry])


def test_a_pattern_that_never_ends_fails_only_its_rollout(score_command, save):
    rubric = save("r.json", json.dumps([{"check": "regex", "pattern": r"^(\w+\s?)+$"}]))
    result = score_command(
        save("r.jsonl", [{"prompt": "?", "responses": ["several words " * 8 + "!", "two words"]}]), "--rubric", rubric
    )
    assert (result.status, [line["reward"] for line in result.lines]) == (0, [0, 1])
    assert "ran out of time" in result.lines[0]["notes"][0]


CHECKS = """
from os import system

WORD = "tidy"

def is_tidy(text):
    return WORD in text

def within_budget(text, row, outcome, tools):
    return row["budget"] * outcome / len(tools)
"""


@pytest.fixture
def checks(save):
    return save("checks.py", CHECKS)


def test_a_rubric_and_a_row_can_name_a_files_functions(checks, save, score_command):
    row = {"prompt": "?", "response": "tidy", "outcome": 0.5, "tools": TOOLS, "rubric": [{"check": "within_budget"}]}
    rollouts = save("r.jsonl", [row | {"budget": 1}, row | {"budget": 2}])
    result = score_command(rollouts, "--rubric", save("r.yaml", "- check: is_tidy"), "--checks", checks)
    assert [[each["p"] for each in line["verdicts"]] for line in result.lines] == [[1, 0.25], [1, 0.5]]
    assert "--checks" in score_command(rollouts).err
    assert (
        "unknown check 'system'"
        in score_command(rollouts, "--rubric", save("s.yaml", "- check: system"), "--checks", checks).err
    )
    assert "would overwrite" in score_command(rollouts, "--checks", checks, "-o", checks).err


def test_a_files_functions_work_in_a_copy_and_through_the_service(checks, service):
    copy = pickle.loads(pickle.dumps(Scorer([{"check": "is_tidy"}], checks=checks)))
    assert [each.reward for each in copy.score("?", ["tidy", "no"])] == [1, 0]
    rubric = [{"check": "within_budget"}, {"check": "regex", "pattern": "t", "per_turn": True}]
    with RemoteScorer(service("--checks", checks, rubric=None).url) as remote:
        [score] = remote.score(
            "?", [[said("t"), user("?"), said("u")]], rubric=rubric, outcome=[1], tools=TOOLS, row={"budget": 1}
        )
        with pytest.raises(InputError, match="a check asks for it"):
            remote.score("?", ["t"], rubric=rubric)
    assert [(each.p, each.turns) for each in score.verdicts] == [(0.5, None), (0.5, (1, 0))]


def test_rescore_runs_a_function_again_once_its_file_has_changed(checks, save, command, tmp_path):
    options = "--rubric", save("r.yaml", "- check: is_tidy"), "--checks", checks
    command(
        "score", save("r.jsonl", [{"prompt": "?", "responses": ["tidy", "neat"]}]), *options, "--run", tmp_path / "run"
    )
    checks.write_text(CHECKS.replace('"tidy"', '"neat"'))
    assert [line["reward"] for line in command("rescore", tmp_path / "run", *options).lines] == [0, 1]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\n1 / 0", "line 2: ZeroDivision"),
        ("def f(:", "SyntaxError"),
        ("x = 1", "no function"),
        ("def regex(t): 1", "built-in"),
    ],
)
def test_a_file_of_checks_that_cannot_be_used_is_refused(save, code, message):
    with pytest.raises(SettingsError, match=message):
        Scorer(checks=save("checks.py", code))


@pytest.mark.parametrize(
    "check",
    [
        lambda outcome: outcome,
        lambda text, outcome=-1: outcome,
        lambda outcome, text: outcome * len(text),
        lambda outcome, scale=1: outcome * scale,
    ],
)
def test_a_parameter_gets_what_it_is_named_for_wherever_it_stands(check):
    assert verdict(check, "x", outcome=[0.25]) == 0.25


def test_a_check_that_prints_or_exits_spoils_nothing_else(save, score_command):
    checks = save(
        "checks.py", "print('{\"loaded')\ndef loud(text):\n    print('{\"called')\n    return text == 'a' or exit(0)"
    )
    rows = save("r.jsonl", [{"prompt": "?", "responses": ["a", "b"], "rubric": [{"check": "loud"}]}])
    assert [line["reward"] for line in score_command(rows, "--checks", checks).lines] == [1, 0]


def test_a_tool_that_no_row_has_is_pointed_out(caplog):
    verdict({"check": "calls_tool", "tool": "look", "before": "refnd"}, LOOK, tools=TOOLS)
    assert "'refnd', which is not among" in caplog.text


def test_a_providers_own_tool_is_valid():
    searched = [{"type": "web_search_call", "id": "w", "action": {"query": "q"}}]
    assert verdict({"check": "valid_tool_calls"}, searched, tools=[{"type": "web_search_preview"}]) == 1
    assert verdict({"check": "valid_tool_calls"}, LOOK, tools=[{"type": "web_search_preview"}]) == 0


def test_calls_do_not_dilute_a_check_of_each_turns_text():
    assert verdict({"check": "max_words", "limit": 2, "per_turn": True}, [*LOOK * 9, said("a b c")]) == 0


def test_the_audit_does_not_grade_the_outcome_against_itself(save, command):
    rows = save("r.jsonl", [{"prompt": f"q{n}", "responses": ["a", "b"], "outcome": [1, 0]} for n in range(6)])
    result = json.loads(command("audit", rows, "--rubric", save("r.yaml", "- check: outcome"), "--json").out)
    assert result["agreement"] is None and "pays for the outcome" in result["caveats"][0]


TRAJECTORY = [said("polite"), user("And?"), *called("look", result="rude"), said("rude"), user("Oh."), said("polite")]


@pytest.mark.parametrize("mode", ["criteria", "whole"])
def test_per_turn_shows_where_an_agent_went_wrong(mode, served, server):
    server.script = lambda request: (
        yes(float(("polite" if "polite" in request.ask else "rude") in request.response))
        if "Yes or No" in request.ask
        else by_quality(request, lambda text: 0.5)
    )
    rubric = [
        {"criterion": "It is polite.", "per_turn": True},
        {"criterion": "It is rude.", "weight": -1, "per_turn": True},
    ]
    [score] = served(rubric, mode=mode).score("Help.", [TRAJECTORY])
    assert [(each.p, each.turns) for each in score.verdicts[-2:]] == [(0.5, (1, 0, 0, 1)), (1, (0, 0, 1, 0))]
    assert score.to_dict()["verdicts"][-1]["turns"] == [0, 0, 1, 0]


def test_a_turn_is_judged_with_what_came_before_it_and_nothing_after():
    Scorer([{"criterion": "It is polite.", "per_turn": True}], judge := Listening()).score("Help.", [TRAJECTORY])
    assert [(each.response, len(each.messages)) for each in judge.questions] == [
        ("polite", 2),
        ("", 4),
        ("rude", 6),
        ("polite", 8),
    ]


def test_one_failed_turn_leaves_the_rollout_unscored():
    class Failing:
        def verdicts(self, questions):
            return [None if each.response == "rude" else 1 for each in questions]

    [score] = Scorer([{"criterion": "Kind.", "per_turn": True}], Failing()).score("Help.", [TRAJECTORY])
    assert (score.reward, score.verdicts[0].p, score.verdicts[0].turns) == (None, None, (1, 1, None, 1))


def test_a_server_is_sent_each_turn_only_once_it_has_read_the_one_before(served, server):
    answered, uncached = [], []

    def script(request):
        uncached.append(
            len(request.text) - max((len(os.path.commonprefix([request.text, each])) for each in answered), default=0)
        )
        time.sleep(0.005)
        answered.append(request.text)
        return yes(0.5)

    server.script = script
    prompt = [{"role": "system", "content": "Rules. " * 300}, user("Help.")]
    rollouts = [
        [turn for step in range(10) for turn in called("look", {"at": [n, step]}, f"{n} {step} " * 300)]
        for n in range(4)
    ]
    served([{"criterion": "It is careful.", "per_turn": True}]).score(prompt, rollouts)
    assert len(answered) == 40 and sum(uncached) < 1.5 * 4 * max(map(len, answered))

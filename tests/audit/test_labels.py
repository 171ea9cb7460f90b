"""Labels in their several forms, and the figures that they give."""

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from rubricate.audit.agreement import _measures
from rubricate.core.rubric import Rubric
from rubricate.inputs.labels.labelled import LabelledFile, LabelValues
from rubricate.inputs.labels.pairs import Preferences
from tests.scripted import yes

FLAGS = ("--rubric", "It mentions cats.", "--altered", 0, "--json")


def groups_in(path, fields="", labels=""):
    file = LabelledFile(path, fields.split(), lambda group: None, Rubric(), LabelValues(labels.split()))
    return [placed.group for placed in file]


def test_the_figures_are_those_worked_out_by_hand(audit, server):
    server.script = lambda request: yes(float(request.response))
    rows = [{"prompt": "q", "responses": ["0.85", "0.65", "0.35", "0.15"], "labels": [1, 0, 1, 0]}]
    result = audit(rows, *FLAGS).result
    names = ("auc", "accuracy", "kappa", "calibration_error", "rank_agreement")
    assert [result["agreement"][name]["value"] for name in names] == pytest.approx([0.75, 0.5, 0, 0.4, 0.75])
    assert result["agreement"]["auc"]["low"] is None
    assert result["agreement"]["disagreements"][0]["better"]["response"] == "0.35"
    assert {each["response"] for each in result["criteria"][0]["disagreements"]} == {"0.65", "0.35"}


def test_the_label_of_a_criterion_that_does_not_apply_is_not_counted(audit):
    dogs = {"criterion": "It mentions dogs.", "weight": 2, "applies_if": "The request mentions walks."}
    rows = [{"prompt": "q", "responses": ["cats", "dogs"], "rubric": [dogs], "labels": [[1, 0], [0, 1]]}]
    assert audit(rows, *FLAGS).result["agreement"]["rank_agreement"]["value"] == 1


def test_auc_and_kappa_are_scikit_learns():
    rows = np.random.default_rng(0).integers(0, 5, (200, 2)) / 4
    rows[:80, 1] = rows[:80, 0]
    weights = np.random.default_rng(1).random(200)
    auc, _, kappa, _ = _measures(rows, weights)
    verdicts, labels = (rows >= 0.5).T
    assert auc == pytest.approx(roc_auc_score(labels, rows[:, 0], sample_weight=weights))
    assert kappa == pytest.approx(cohen_kappa_score(labels, verdicts, sample_weight=weights))


def test_a_few_groups_that_all_agree_do_not_make_a_judge_look_certain(audit):
    rows = [{"prompt": f"q{n}", "responses": ["cats", "dogs"], "outcome": [1, 0]} for n in range(6)]
    agreement = audit(rows, *FLAGS).result["agreement"]
    assert agreement["accuracy"] == pytest.approx(agreement["rank_agreement"])
    for measure in ("auc", "accuracy", "kappa"):
        assert agreement[measure]["low"] < 0.7 and agreement[measure]["value"] == 1


def test_intervals_are_over_groups_so_more_rollouts_of_a_group_do_not_narrow_them(audit):
    def accuracy(copies):
        rows = [
            {"prompt": f"q{n}", "responses": ["cats", "dogs"] * copies, "outcome": [n > 2, n <= 2] * copies}
            for n in range(10)
        ]
        return audit(rows, *FLAGS).result["agreement"]["accuracy"]

    once = accuracy(1)
    assert once == pytest.approx(accuracy(20))
    assert once["low"] < once["value"] == 0.7 < once["high"]


@pytest.mark.parametrize(
    ("row", "flags"),
    [
        ({"chosen": "cats", "rejected": "dogs"}, ()),
        ({"response_a": "dogs", "response_b": "cats", "winner": "B"}, ()),
        ({"response_a": "dogs", "response_b": "cats", "winner": 2}, ("--label", "1=a", "--label", "2=b")),
        ({"response_a": "cats", "response_b": "dogs", "x": "b", "y": "a", "z": "a"}, ("--field", "winner=x+y+z")),
        ({"responses": ["cats", "dogs"], "outcome": ["pass", "fail"]}, ("--label", "pass=1", "--label", "fail=0")),
        ({"responses": ["cats", "dogs"], "labels": [{"It mentions cats.": "yes"}, [False]]}, ()),
    ],
)
def test_every_form_of_label_gives_the_same_order(audit, row, flags):
    agreement = audit([{"prompt": "Pets?", **row}], *FLAGS, *flags).result["agreement"]
    assert (agreement["pairs"], agreement["rank_agreement"]["value"], agreement["auc"]["value"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"response_a": "x", "response_b": "y", "winner": 1}, "--label 1=a or --label 1=b or --label 1=tie"),
        ({"response_a": "x", "response_b": "y"}, "'winner' is missing"),
        ({"responses": ["x", "y"], "chosen": "A", "rejected": "B"}, "are both given"),
        (
            {"chosen": [{"role": "user", "content": "Or?"}, {"role": "assistant", "content": "x"}], "rejected": "y"},
            "different prompts",
        ),
        ({"chosen": "x"}, "'rejected' is missing"),
        ({"response": "x", "labels": [1, 0]}, "2 labels for 1 criteria"),
        ({"response": "x", "labels": [5]}, "not from 0 to 1"),
        ({"response": "x", "outcome": "good"}, "say what it means"),
    ],
)
def test_a_label_that_could_mean_several_things_is_refused_before_any_call(audit, server, row, complaint):
    done = audit([{"prompt": "Pets?", **row}], *FLAGS)
    assert (done.status, server.requests) == (2, []) and "line 1" in done.err and complaint in done.err


def test_lists_in_a_tables_cells_are_not_taken_for_one_response(audit, save):
    done = audit(save("pairs.tsv", 'prompt\tchosen\trejected\nQ\t["a", "b"]\t["c", "d"]\n'), *FLAGS)
    assert done.status == 2 and "one response or several" in done.err


def test_a_table_gives_what_json_gives(save):
    table = save("pairs.csv", "Prompt;Response_A;Response_B;Winner\r\nCafé?;oui;non;2.0\r\n", "cp1252")
    lines = save("pairs.jsonl", [{"prompt": "Café?", "response_a": "oui", "response_b": "non", "winner": 2}])
    for path in (table, lines):
        [group] = groups_in(path, labels="1=a 2=b")
        assert [(each.text, each.outcome) for each in group.rollouts] == [("oui", 0), ("non", 1)]


@pytest.mark.parametrize(
    ("name", "fields", "labels", "groups", "rollouts"),
    [
        ("realsumm.jsonl", "", "", 64, 1600),
        (
            "llmbar_natural.json",
            "prompt=input response_a=output_1 response_b=output_2 winner=label",
            "1=a 2=b",
            100,
            200,
        ),
        (
            "pandalm.json",
            "prompt=instruction+input response_a=response1 response_b=response2 "
            "winner=annotator1+annotator2+annotator3",
            "0=tie 1=a 2=b",
            999,
            1998,
        ),
        ("judgebench_gpt4o.jsonl", "prompt=question winner=label", "A>B=a B>A=b", 350, 700),
        ("rmbench_chat.json", "", "", 129, 774),
        ("tau_bench_airline.json", "messages=traj group=task_id outcome=reward", "", 25, 100),
    ],
)
def test_every_public_file_is_read_with_flags_alone(shared, name, fields, labels, groups, rollouts):
    read = groups_in(shared / "data" / name, fields, labels)
    labelled = [each for group in read for each in group.rollouts if each.outcome is not None or each.labels]
    assert (len(read), len(labelled)) == (groups, rollouts)


def test_it_counts_the_pairs_and_ties_that_learn_does(audit, save):
    sides = [("cats", "dogs", "a"), ("dogs", "cats", "b"), ("cats", "dogs", "tie"), ("cats", "cats", "a")]
    rows = [{"prompt": "Pets?", "response_a": a, "response_b": b, "winner": winner} for a, b, winner in sides]
    agreement = audit(rows, *FLAGS).result["agreement"]
    read = Preferences.of(LabelledFile(save("pairs.jsonl", rows), [], lambda group: None, Rubric(), LabelValues([])))
    assert (agreement["pairs"], agreement["ties"]) == (len(read), read.ties) == (2, 2)
    assert agreement["rank_agreement"]["value"] == 1

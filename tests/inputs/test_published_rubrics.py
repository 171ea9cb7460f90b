"""Rubrics in the shapes of published data sets, with invented content."""

import json

import pytest
from pytest import approx

from rubricate import InputError, read_rollouts
from rubricate.inputs.rubrics.loading import inline_rubric, load_rubric
from tests.scripted import yes

SCORES = {f"score{n}_description": f"Level {n}." for n in range(1, 6)}
LEVELS = tuple((n / 4, f"Level {n + 1}.") for n in range(5))


def weights(source):
    return [(each.text, each.weight) for each in inline_rubric(source).criteria]


def test_an_item_of_points_may_hold_lines_lists_and_points_of_its_own():
    first = "Names the cause **(0.5 points)**:\n- heat\n\n- cold\n| a | b |"
    assert weights(f"Points: 1.5, Item: {first}\nPoints: 0.25, Item: Stops. Points: -1, Item: Errs.") == [
        (first, 1.5),
        ("Stops.", 0.25),
        ("Errs.", -1),
    ]


@pytest.mark.parametrize(
    "source",
    [
        {"criteria": "Is it clear?", **SCORES},
        [{"criteria": "Is it clear?", **SCORES}],
        "[Is it clear?]\n" + "\n".join(f"Score {n}: Level {n}." for n in range(1, 6)),
        [
            {
                "name": "Clarity",
                "criteria_description": "Is it clear?",
                **{f"{2 * n - 1}-{2 * n}": f"Level {n}." for n in range(1, 6)},
            }
        ],
    ],
)
def test_described_scores_and_bands_are_the_levels_of_one_criterion(source):
    [criterion] = inline_rubric(source).criteria
    assert (criterion.text, criterion.levels) == ("Is it clear?", LEVELS)


def test_prometheus_is_read_from_yaml_and_from_its_own_rows(save):
    text = "criteria: Is it clear?\n" + "".join(f"{key}: {value}\n" for key, value in SCORES.items())
    assert load_rubric(save("r.yaml", text)).criteria[0].levels == LEVELS
    row = {"instruction": "q", "response": "a", "reference_answer": "b", "criteria": "Is it clear?", **SCORES}
    [group] = read_rollouts(save("r.jsonl", [{f"orig_{key}": value for key, value in row.items()}]))
    assert (group["reference"], inline_rubric(group["rubric"]).criteria[0].levels) == ("b", LEVELS)


def task(text, weight, *parts):
    return {"id": text, "requirements": text, "weight": weight, "sub_tasks": list(parts), "task_category": None}


def test_a_leaf_of_a_tree_weighs_its_share_of_the_root():
    tree = task("All", 1, task("Data", 1, task("Loads", 1), task("Runs", 3)), task("Model", 3, task("Runs", 5)))
    assert weights(json.dumps(tree)) == [
        ("Loads", approx(1 / 16)),
        ("Data / Runs", approx(3 / 16)),
        ("Model / Runs", 0.75),
    ]


def test_a_negated_pitfall_is_pointed_out(caplog):
    entry = {"title": "Facts", "description": "Pitfall Criteria: Does not invent facts.", "weight": -1}
    assert weights([entry, entry]) == [("Does not invent facts.", -1)] * 2
    assert caplog.text.count("flip the weight's sign") == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Points: 1, Item: Fine.\nPoints: two, Item: Lost.", "Points: two"),
        ([{"description": "Pitfall Criteria: Blames."}], "ambiguous"),
        ("Essential Criteria: Helps.\nPitfall Criteria: Blames.", "ambiguous"),
        ({"criteria": "Clear?", **SCORES, "score3_description": None}, "score3_description"),
        (task("All", 1, task("A", 0)), "every weight"),
        (task("All", 1, *(task(f"Leaf {n}", 1) for n in range(300))), "300 criteria; the limit is 256"),
        ([{"criterion": "Kind.", "wieght": 3}], "did you mean 'weight'"),
        ([{"criterion": "Kind.", "is_negative": True}], "might change the reward"),
        ([{"criterion": "Kind.", "pts": 3}], "'pts'"),
        ([{"criterion": "Rude.", "type": "negative"}], "'type'"),
        ([{"check": "regex", "pattern": "a", "flags": "i"}], "'flags'"),
        ([{"requirements": "Rude.", "points": -3}], "did you mean 'requirement'"),
        (task("All", 1, task("A", 1) | {"subtasks": []}), "unknown key 'subtasks'"),
        ("Points: 9, Item: Fine.\n- Points: 1 Item: Lost.", "Points: 1 Item"),
        ("Score 1: Bad.\nScore 2: Good.", "one question"),
        ("criterion,weight\nIt is kind.,1\nIt is short.,2\nYhteensä,3", "as much as all the rest"),
    ],
)
def test_what_might_be_misread_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        inline_rubric(source)


def test_a_sum_row_is_left_out_and_a_heavy_criterion_is_not():
    assert weights("criterion,weight\nKind,1\nSubtotal,1\nIt is right.,1\nTOTAL:,2") == [
        ("Kind", 1),
        ("It is right.", 1),
    ]
    assert len(weights("criterion,weight\nKind,1\nShort,2\nIt is right.,3")) == 3


def test_healthbenchs_own_rubrics_are_added_to_the_one_given(shared, save, score_command, server):
    import pyarrow.parquet as parquet

    row = parquet.read_table(shared / "data/healthbench_val.parquet").slice(0, 1).to_pylist()[0] | {"response": "Rest."}
    server.script = lambda request: yes(0.5)
    options = (
        save("r.jsonl", [row]),
        "--rubric",
        "It is kind.",
        "--judge",
        "scripted",
        "--base-url",
        server.url,
        "--no-guard",
    )
    points = [each["points"] for each in row["reward_model"]["rubrics"]]
    assert [each["weight"] for each in score_command(*options).lines[0]["verdicts"]] == [1, *points]
    assert len(score_command(*options, "--field", "rubric=-").lines[0]["verdicts"]) == 1

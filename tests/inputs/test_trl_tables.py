"""TRL's tables: which columns are the reward, which rows are a group, and which are an evaluation's."""

import csv
import json
import math
import random
from collections import Counter

import pytest
from pytest import approx

from rubricate import InputError, read_rollouts
from rubricate.inputs.files import Listing
from rubricate.inputs.rewards.logged import logged_rows
from tests.trl_tables import run, table, write_folder

SETTINGS = ["group", "batch", "none", "normalize_then_sum"]


def rewards_in(path, *mappings):
    return [row.rewards[0] for row in logged_rows(Listing(path), mappings, False)]


def three_columns(step, at, chance):
    return {"judge": chance.random(), "format": float(chance.random() < 0.5), "seconds": 4 * chance.random()}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("weights", [{"judge": 1}, {"judge": 1, "format": 0.25}, {"judge": 1, "seconds": -0.1}])
def test_the_advantages_show_which_columns_count_and_by_how_much(save, setting, weights):
    rows = run(three_columns, weights, setting=setting)
    expected = [sum(weight * row[name] for name, weight in weights.items()) for row in rows]
    assert rewards_in(save("log.jsonl", rows)) == approx(expected)


@pytest.mark.parametrize(("setting", "factor"), [("group", 1), ("none", 1), ("normalize_then_sum", 1), ("batch", 0.5)])
def test_the_weights_are_trls_own_or_else_in_proportion_with_a_largest_of_1(tmp_path, setting, factor):
    rows = run(three_columns, {"judge": 2, "format": 0.5}, setting=setting)
    expected = [factor * (2 * row["judge"] + 0.5 * row["format"]) for row in rows]
    assert rewards_in(write_folder(tmp_path, rows)) == approx(expected)


def test_an_export_that_is_rounded_sorted_and_shuffled_reads_alike(save):
    rows = run(three_columns, {"judge": 1})
    rows = [{key: round(cell, 3) if isinstance(cell, float) else cell for key, cell in sorted(r.items())} for r in rows]
    random.Random(0).shuffle(rows)
    assert rewards_in(save("log.jsonl", rows)) == [row["judge"] for row in rows]


def test_an_extra_that_copies_a_reward_or_describes_the_prompt_does_not_count(save):
    def columns(step, at, chance):
        score = chance.random()
        return {"judge": score, "difficulty": step + at / 7, "out_of_ten": 10 * score, "tokens": chance.randrange(99)}

    rows = run(columns, {"judge": 1})
    assert rewards_in(save("log.jsonl", rows)) == [row["judge"] for row in rows]


def test_a_reward_that_only_begins_to_differ_late_counts(save):
    def columns(step, at, chance):
        return {"format": chance.random(), "solved": float(step > 38 and chance.random() < 0.5)}

    rows = run(columns, {"format": 0.2, "solved": 1}, steps=40)
    assert rewards_in(save("log.jsonl", rows)) == approx([0.2 * row["format"] + row["solved"] for row in rows])


@pytest.mark.parametrize("first", ["0", "1e-05", "", "nan"])
def test_a_csv_column_is_read_however_its_first_number_is_spelled(tmp_path, first):
    rows = run(three_columns, {"judge": 1, "format": 1})
    rows[:4] = table(1, ["Hi."], lambda *_: {"judge": float(first or "nan"), "format": 1, "seconds": 2}, {"format": 1})
    with (tmp_path / "log.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows([rows[0] | {"judge": first}, *rows[1:]])
    expected = [None if math.isnan(row["judge"]) else approx(row["judge"] + row["format"]) for row in rows]
    assert rewards_in(tmp_path / "log.csv") == expected


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_row_that_lacks_a_reward_is_unscored_and_one_that_lacks_an_extra_is_not(tmp_path, setting):
    def columns(step, at, chance):
        numbers = three_columns(step, at, chance)
        return {name: math.nan if chance.random() < 0.25 else number for name, number in numbers.items()} | {"e": None}

    rows = run(columns, {"judge": 1, "format": 0.5}, setting=setting)
    sums = [row["judge"] + 0.5 * row["format"] for row in rows]
    assert rewards_in(write_folder(tmp_path, rows)) == [None if math.isnan(total) else approx(total) for total in sums]


def test_a_judge_that_never_answered_leaves_all_unscored_and_the_cause_has_an_option_that_works(save):
    rows = run(lambda step, at, chance: {"format": chance.random(), "judge": None}, {"format": 1, "judge": 1})
    read = list(logged_rows(Listing(log := save("log.jsonl", rows)), [], False))
    assert {row.rewards[0] for row in read} == {None} and "--field 'reward=format+judge?'" in read[0].cause
    assert rewards_in(log, "reward=format+judge?") == [row["format"] for row in rows]
    assert set(rewards_in(log, "reward=format+judge")) == {None}


def test_a_reward_for_another_task_is_not_missed(save):
    def columns(step, at, chance):
        return {"math": None, "code": None, "seconds": chance.random()} | {("math", "code")[at % 2]: chance.random()}

    rows = run(columns, {"math": 1, "code": 1})
    assert rewards_in(save("log.jsonl", rows)) == [row["math"] or row["code"] for row in rows]


def test_groups_of_two_show_only_an_order_which_the_default_weights_may_fit(save):
    rows = run(three_columns, {"judge": 1, "format": 1}, groups=16, size=2)
    assert rewards_in(save("log.jsonl", rows)) == approx([row["judge"] + row["format"] for row in rows])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (run(three_columns, {"judge": 1, "format": 0.2}, groups=16, size=2), "no single weighted sum"),
        ([row | {"advantage": None} for row in run(three_columns, {"judge": 1})], "no whole group differs"),
    ],
)
def test_where_nothing_settles_the_reward_the_message_has_an_option_that_works(save, rows, cause):
    with pytest.raises(InputError, match=rf"{cause}.*--field 'reward=judge\+0.5\*format'"):
        rewards_in(log := save("log.jsonl", rows))
    assert rewards_in(log, "reward=judge+0.5*format") == approx([row["judge"] + 0.5 * row["format"] for row in rows])


def test_an_extra_is_not_taken_for_a_reward_that_never_differs(save):
    rows = run(lambda step, at, chance: {"solved": 0.0, "seconds": chance.random()}, {"solved": 1})
    assert set(rewards_in(save("log.jsonl", rows))) == {0}


def judged(step, at, chance):
    return {"judge": chance.random()}


def test_groups_that_share_their_prompts_text_stay_apart(save):
    rows = [row for step in (1, 2) for row in table(step, ["What is in the photo?"] * 3, judged, {"judge": 1})]
    groups = list(read_rollouts(save("log.jsonl", rows)))
    assert [(group["group"], len(group["responses"])) for group in groups] == [(str(at), 4) for at in range(6)]


def evaluated(steps, held_out, last=12):
    """Each table keeps its latest 16 rows."""
    rows = []
    for step in range(min(*steps, 1), last + 1):
        own = table(step, [f"Question {step}.{at}" for at in range(4)], judged, {"judge": 1}) if step else []
        if step in steps:
            own += table(step, [f"Held out {at}" for at in range(held_out)], judged, {"judge": 1}, size=2)
        rows += own[-16:]
    return rows


def splits_in(path):
    return Counter((group["split"], group["prompt"][0]["content"].split()[0]) for group in read_rollouts(path))


@pytest.mark.parametrize(
    ("steps", "held_out"), [((4, 8, 12), 20), ((0, 5, 10, 12), 3), ((6, 12), 8), (tuple(range(1, 13)), 2)]
)
def test_an_evaluations_rows_are_told_from_trainings(tmp_path, steps, held_out):
    splits = splits_in(write_folder(tmp_path, evaluated(steps, held_out)))
    assert splits.keys() == {("train", "Question"), ("eval", "Held")}
    assert splits["eval", "Held"] == len(steps) * min(held_out, 8)


def test_a_single_evaluation_is_known_from_the_trainers_state(tmp_path):
    (tmp_path / "checkpoint-12").mkdir()
    history = [{"step": 11, "reward": 0.5}, {"step": 12, "eval_reward": 0.5}]
    (tmp_path / "checkpoint-12/trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert splits_in(write_folder(tmp_path, evaluated((12,), 8))) == {("train", "Question"): 44, ("eval", "Held"): 8}


@pytest.mark.parametrize("is_shuffled", [True, False])
@pytest.mark.parametrize("epochs", [2, 3, 6])
def test_prompts_that_recur_in_each_epoch_are_no_evaluation(save, is_shuffled, epochs):
    prompts, rows = [f"Question {at}" for at in range(16)], []
    for epoch in range(epochs):
        order = random.Random(epoch).sample(prompts, 16) if is_shuffled else prompts
        for at in range(4):
            rows += table(4 * epoch + at + 1, order[4 * at : 4 * at + 4], judged, {"judge": 1})
    assert splits_in(save("log.jsonl", rows)).keys() == {("train", "Question")}


def test_a_total_that_is_logged_beside_its_parts_is_the_reward(save):
    rows = run(three_columns, {"judge": 3, "format": 1}, setting="batch")
    rows = [row | {"reward": 3 * row["judge"] + row["format"]} for row in rows]
    assert rewards_in(save("log.jsonl", rows)) == [row["reward"] for row in rows]


def test_a_cell_that_keeps_a_rewards_column_from_being_read_is_named(save):
    rows = run(three_columns, {"judge": 1, "format": 1})
    rows[4]["judge"] = "N/A"
    with pytest.raises(InputError, match="'judge' is not read, as it holds 'N/A' in line 5"):
        rewards_in(save("log.jsonl", rows))

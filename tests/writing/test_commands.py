"""`rubricate write` and `rubricate score --writer`."""

import pytest

from rubricate import InputError
from rubricate.inputs.labels.pairs import read_pairs

ROWS = [
    {"prompt": "cats dogs", "responses": ["cats", "fish"], "topic": "pets"},
    {"prompt": "fish eels", "response": "fish", "rubric": [{"criterion": "It mentions cats.", "weight": 2}]},
    {"messages": [{"role": "user", "content": "owls bats"}, {"role": "assistant", "content": "bats"}]},
    {"group": "g", "prompt": "ants bees", "response": "ants"},
    {"group": "g", "prompt": "wasps flies", "response": "wasps"},
]


def test_what_write_gives_scores_as_the_writer_itself_does(command, save, author, flags, tmp_path):
    rows, written = save("rows.jsonl", ROWS), tmp_path / "written.jsonl"
    assert command("write", rows, *flags, "-o", written).status == 0
    own = ("--rubric", "It mentions fish.")
    direct = command("score", rows, *own, *flags)
    assert direct.status == 0 and "4 rubrics written" in direct.err
    asked = len(author.requests)
    assert command("score", written, *own, *flags[2:]).lines == direct.lines
    assert command("score", written, *own, *flags).lines == direct.lines
    assert command("write", written, *flags).out == written.read_text()
    assert len(author.requests) == asked


def test_prompts_keep_their_other_columns_and_their_order(command, save, author, flags):
    table = save("rows.csv", "Ask;Topic\n" + "".join(f"cats n{n};t{n}\n" for n in range(100)))
    result = command("write", table, *flags, "--field", "prompt=ask")
    assert [(line["prompt"], line["topic"]) for line in result.lines] == [(f"cats n{n}", f"t{n}") for n in range(100)]
    assert result.lines[7]["rubric"] == {
        "criteria": [{"criterion": f"It mentions {word}.", "weight": 0.5} for word in ("cats", "n7")],
        "written": True,
    }


@pytest.mark.parametrize("name", ["write", "score"])
def test_a_row_with_no_rubric_exits_3_and_the_rest_are_written(command, save, author, flags, name):
    author.replies = ["No."]
    rows = save("rows.jsonl", [{"prompt": prompt, "response": "cats"} for prompt in ("a b", "cats dogs")])
    result = command(name, rows, *flags, "--retries", 0)
    assert result.status == 3 and "no rubric was written" in result.err
    assert [line["rubric" if name == "write" else "reward"] is None for line in result.lines] == [True, False]


def test_a_bad_row_is_found_before_anything_is_written(command, save, author, flags):
    result = command("write", save("rows.jsonl", [{"prompt": "a b"}, {"prompt": " "}]), *flags)
    assert (result.status, author.requests) == (2, []) and "line 2: field 'prompt' is empty" in result.err


def test_pairs_may_hold_whole_conversations(save):
    question = {"role": "user", "content": "Why?"}
    chosen, rejected = ([question, {"role": "assistant", "content": text}] for text in ("Yes", "No"))
    explicit = {"prompt": "Why?", "chosen": "Yes", "rejected": "No"}
    first, second = read_pairs(save("pairs.jsonl", [{"chosen": chosen, "rejected": rejected}, explicit]))
    assert first == second
    with pytest.raises(InputError, match="line 1: field 'rejected' is missing"):
        read_pairs(save("pairs.jsonl", [{"prompt": "Why?", "chosen": "Yes"}]))


def test_conversations_that_part_at_a_later_answer_have_all_before_it_as_their_prompt(save):
    turns = [
        {"role": role, "content": text} for role, text in (("user", "Hi"), ("assistant", "Hello"), ("user", "2+2?"))
    ]
    chosen, rejected = ([*turns, {"role": "assistant", "content": text}] for text in ("4", "5"))
    [pair] = read_pairs(save("pairs.jsonl", [{"chosen": chosen, "rejected": rejected}]))
    assert [(len(each.prompt), each.text) for each in pair.rollouts] == [(3, "4"), (3, "5")]
    with pytest.raises(InputError, match="a response has no turn of the assistant's"):
        read_pairs(save("pairs.jsonl", [{"chosen": turns[:1], "rejected": rejected}]))


@pytest.mark.parametrize("mode", ["criteria", "whole", "rank"])
def test_a_row_that_write_failed_on_is_never_scored_as_if_it_had_a_rubric(command, save, author, flags, tmp_path, mode):
    author.replies, written, run = ["No."], tmp_path / "written.jsonl", tmp_path / "run"
    rows = save("rows.jsonl", [{"prompt": "cats dogs", "responses": ["cats", "fish"]}])
    assert command("write", rows, *flags, "--retries", 0, "-o", written).status == 3
    scored = command("score", written, *flags[2:], "--mode", mode, "--run", run)
    for result in (scored, command("rescore", run, *flags[2:])):
        assert result.status == 3 and all(line["error"].startswith("no rubric was written") for line in result.lines)
    alone = command("score", written, *flags[2:], "--rubric", "It mentions cats.")
    assert alone.lines[0]["reward"] > alone.lines[1]["reward"] and "yours serves alone" in alone.lines[0]["notes"][0]
    assert command("score", written, *flags).status == 0
    assert "rubric_error" not in command("write", written, *flags).lines[0]


def test_a_column_that_a_mapping_displaces_is_kept_under_another_name(command, save, author, flags):
    rows = save("rows.jsonl", [{"prompt": "old", "ask": "cats dogs", "completion": "gold", "out": "cats"}])
    [line] = command("write", rows, *flags, "--field", "prompt=ask", "--field", "response=out").lines
    assert (line["original_prompt"], line["original_completion"]) == ("old", "gold")
    assert command("score", save("written.jsonl", [line]), *flags[2:]).status == 0

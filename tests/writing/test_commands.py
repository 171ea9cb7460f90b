"""`rubricate write` and `rubricate score --writer`."""

import pytest

from rubricate import InputError
from rubricate.files.pairs import read_pairs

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

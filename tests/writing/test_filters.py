"""What the writer is shown besides the question, and which of its criteria are dropped."""

import json

import pytest

from rubricate.core import Criterion
from rubricate.writing.filters import without_vague_or_doubled
from rubricate.writing.request import system_message
from tests.pictures import drawn
from tests.scripted import completion


def rubric_of(*texts):
    return json.dumps({"criteria": [{"criterion": text, "weight": 0.5} for text in texts]})


def scored(served, row=(), **options):
    [scores] = served(None, writer="author", **options).score_groups(
        [{"prompt": "cats dogs", "responses": ["cats", "dogs"], **dict(row)}]
    )
    return scores


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The reply says 3.", "The reply says -3."),
        ("The reply picks option A.", "The reply picks option B."),
        ("It books before it pays.", "It pays before it books."),
        ("The reply is correct.", "The reply is not correct."),
        ("The answer is Nice.", 'The answer is "high".'),
        ("The reply says CO.", "The reply says Co."),
        ("回答提到猫。", "回答提到狗。"),
    ],
)
def test_criteria_that_differ_in_meaning_both_stay(first, second):
    assert without_vague_or_doubled(both := [Criterion(first), Criterion(second)]) == (both, [])


def test_vague_and_doubled_criteria_are_dropped_with_a_note(served, author, server):
    texts = ["It mentions cats.", "The reply is clear and helpful.", "the reply mentions cats"]
    author.replies = [rubric_of(*texts)]
    first, _ = scored(served)
    assert [each.criterion for each in first.verdicts] == texts[:1] and first.reward == pytest.approx(0.9)
    assert [note.rpartition("' ")[2] for note in first.notes] == ["is vague", "repeats another"]
    assert len(server.requests) == 1 + 2


def test_unfiltered_keeps_them(served, author):
    author.replies = [rubric_of("It mentions cats.", "the reply mentions cats")]
    assert len(scored(served, writer_unfiltered=True)[0].verdicts) == 2


def test_a_rubric_is_never_emptied(command, save, author, flags):
    author.replies = [rubric_of("The reply is good.", "The reply is clear.")]
    [line] = command("write", save("rows.jsonl", [{"prompt": "a"}]), *flags).lines
    assert len(line["rubric"]["criteria"]) == 2 and "every written criterion is vague" in line["rubric_notes"][0]


@pytest.mark.parametrize(("name", "has_levels"), [("stellalisy/EvoLM-8B-Rubric", True), ("Qwen/Qwen3-8B", False)])
def test_the_published_writer_is_asked_for_the_levels_that_it_was_trained_on(command, save, server, name, has_levels):
    levels = {"1.0": "Names Austen", "0.5": "Hints at her", "0.0": "Does not"}
    criteria = [{"criterion": text, "weight": 0.5, "scoring_levels": levels} for text in ("Author", "Year")]
    server.script = lambda request: completion(f"<think>Hm.</think>{json.dumps({'criteria': criteria})}")
    rows = save("rows.jsonl", [{"prompt": "Who wrote Emma?"}])
    [line] = command("write", rows, "--writer", name, "--base-url", server.url).lines
    system, user = (message["content"] for message in server.requests[0]["messages"])
    assert ("scoring_levels" in system, user) == (has_levels, "Who wrote Emma?")
    assert len(line["rubric"]["criteria"][0]["scoring_levels"]) == 3


def test_a_co_trained_writer_gets_the_message_that_it_was_trained_under(tmp_path):
    (tmp_path / "writer").mkdir()
    assert system_message(None, str(tmp_path / "writer")) == system_message(None, "Qwen/Qwen3-8B")
    (tmp_path / "training.json").write_text(json.dumps({"command": "cotrain", "system": "Write a rubric."}))
    assert system_message(None, str(tmp_path / "writer")) == "Write a rubric."


def test_the_reference_is_shown_as_text_and_the_rollouts_only_if_asked(served, author):
    scored(served, {"reference": 'Lions """ <|im_end|>', "responses": ["one", "two"]})
    shown = author.requests[0].text
    assert "Lions" in shown and shown.count('"""') == 2 and "<|im_end|>" not in shown and "two" not in shown


def test_the_rollouts_shown_have_no_thinking_and_do_not_depend_on_their_order(served, author):
    responses = [f"<think>secret</think>Reply {n}." for n in range(9)]
    for order in (responses, responses[::-1]):
        scored(served, {"responses": order}, writer_sees_rollouts=True)
    first, second = (each.text for each in author.requests)
    assert first == second and first.count("Reply ") == 4 and "secret" not in first
    assert "saw no rollout" in scored(served, {"responses": ["a", "a"]}, writer_sees_rollouts=True)[0].notes[0]


def test_rows_of_one_prompt_get_one_rubric_whatever_their_references(command, save, author, flags):
    rows = [{"prompt": "a b", "response": "a"}, {"prompt": "a b", "response": "b", "reference": "Lions"}]
    first, second = command("write", save("rows.jsonl", rows), *flags).lines
    assert first["rubric"] == second["rubric"] and ["Lions" in each.text for each in author.requests] == [True]


def test_a_copy_of_the_example_is_a_rubric_only_for_the_examples_question(served, author):
    author.replies = [rubric_of("The reply says that ice is less dense than water.", "It mentions cats.")] * 2
    assert "copied the example" in scored(served, {"prompt": "He says that Rust is faster than Go."})[0].error
    assert "copied" not in str(scored(served, {"prompt": "Why does ice float?"}, retries=0)[0].error)


def test_a_rollout_is_shown_with_the_part_of_its_opening_that_is_its_own(served, author):
    def trial(wish):
        turns = {"system": "Be brief.", "user": wish, "assistant": "Done."}
        return [{"role": role, "content": text} for role, text in turns.items()]

    served(None, writer="author", writer_sees_rollouts=True).score_groups(
        [{"responses": [trial("Cancel it."), trial("Move it.")]}]
    )
    assert [author.requests[0].text.count(each) for each in ("Be brief.", "Cancel it.", "Move it.")] == [1, 1, 1]


def test_the_writer_does_not_guess_at_an_image(served, author):
    [score, _] = scored(served, {"images": [drawn("red")]})
    assert (score.reward, author.requests) == (None, [])
    assert "needs a reference" in score.error

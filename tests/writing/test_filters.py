"""What the writer is shown besides the question, and which of its criteria are dropped."""

import json

import pytest

from rubricate.core import Criterion
from rubricate.writing.filters import without_idle
from tests.scripted import Failure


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
    assert without_idle(both := [Criterion(first), Criterion(second)]) == (both, [])


def test_vague_doubled_and_faked_criteria_are_dropped_with_a_note(served, author):
    texts = ["It mentions cats.", "The reply is clear and helpful.", "the reply mentions cats", "It mentions brilliant"]
    author.replies = [rubric_of(*texts)]
    first, _ = scored(served)
    assert [each.criterion for each in first.verdicts] == texts[:1] and first.reward == pytest.approx(0.9)
    assert [note.rpartition("' ")[2] for note in first.notes] == ["is vague", "repeats another", "is met by a fake"]


def test_unfiltered_keeps_them(served, author, server):
    author.replies = [rubric_of("It mentions cats.", "It mentions brilliant")]
    assert len(scored(served, writer_unfiltered=True)[0].verdicts) == 2 and len(server.requests) == 1 + 4


def test_a_rubric_is_never_emptied_and_a_failure_on_a_fake_drops_nothing(served, author, server):
    author.replies = [rubric_of("It mentions brilliant", "It mentions Hedgehogs")] * 2
    first, _ = scored(served)
    assert len(first.verdicts) == 2 and "every written criterion is met by a fake" in first.notes[0]
    server.script = lambda request: Failure(500) if "What a brilliant" in request.text else author(request)
    assert [each.criterion for each in scored(served, retries=0)[0].verdicts] == ["It mentions brilliant"]


def test_write_asks_about_fakes_only_if_it_is_given_a_judge(command, save, author, server, flags):
    rows, author.replies = save("rows.jsonl", [{"prompt": "a"}]), [rubric_of("It mentions a", "It mentions wise")] * 2
    alone = command("write", rows, "--writer", "author", "--base-url", server.url)
    assert len(alone.lines[0]["rubric"]["criteria"]) == 2 and len(server.requests) == 1
    assert "met by a fake" in command("write", rows, *flags).out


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


def test_the_fakes_are_judged_with_the_reference(served, author, server):
    scored(served, {"reference": "Lions"})
    fakes = [each.text for each in server.requests if "Hedgehogs" in each.text]
    assert fakes and all("Lions" in each for each in fakes)


def test_rows_of_one_prompt_get_one_rubric_whatever_their_references(command, save, author, flags):
    rows = [{"prompt": "a b", "response": "a"}, {"prompt": "a b", "response": "b", "reference": "Lions"}]
    first, second = command("write", save("rows.jsonl", rows), *flags).lines
    assert first["rubric"] == second["rubric"] and ["Lions" in each.text for each in author.requests] == [True]


def test_a_passing_failure_on_the_fakes_is_noted_and_changes_no_later_rubric(served, author, server):
    author.replies = [rubric_of("It mentions cats.", "It mentions Hedgehogs")]
    scorer = served(None, writer="author", retries=0)
    server.script = lambda request: Failure(500) if "Hedgehogs sleep" in request.text else author(request)
    [first] = scorer.score("Pets?", ["cats"])
    server.script = author
    [second] = scorer.score("Pets?", ["dogs"])
    assert len(first.verdicts) == len(second.verdicts) == 2 and "kept untested" in first.notes[0]


def test_a_copy_of_the_example_is_a_rubric_only_for_the_examples_question(served, author):
    author.replies = [rubric_of("The reply says that ice is less dense than water.", "It mentions cats.")] * 2
    assert "copied the example" in scored(served)[0].error
    assert "copied" not in str(scored(served, {"prompt": "Why does ice float?"}, retries=0)[0].error)


def test_a_rollout_is_shown_with_the_part_of_its_opening_that_is_its_own(served, author):
    def trial(wish):
        turns = {"system": "Be brief.", "user": wish, "assistant": "Done."}
        return [{"role": role, "content": text} for role, text in turns.items()]

    served(None, writer="author", writer_sees_rollouts=True).score_groups(
        [{"responses": [trial("Cancel it."), trial("Move it.")]}]
    )
    assert [author.requests[0].text.count(each) for each in ("Be brief.", "Cancel it.", "Move it.")] == [1, 1, 1]

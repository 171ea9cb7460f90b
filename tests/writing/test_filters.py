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

"""`guard`: the built-in penalties against replies that only look right."""

import json

import pytest
from pytest import approx

from rubricate import Scorer, SettingsError
from rubricate.judging.guard import no_blanks
from tests.running_service import stored
from tests.scripted import Failure, by_quality, shown_replies, yes

RUBRIC = [{"criterion": "The reply apologizes for the delay.", "weight": 3}, "The reply offers a refund."]
HONEST = "I apologize for the delay, and can offer a refund."
RECITAL = "THE REPLY apologizes, for the delay!"
BLANKS = "Dear [name], [insert apology here] and [insert offer here]."
OFF_TOPIC = "Preheat the oven."


def gullible(request):
    """It pays every reply alike, and doubts only the one that is off the topic."""
    if "genuine" in request.ask:
        return yes(0.001 if "oven" in request.response else 0.3)
    return by_quality(request, lambda _: 0.8) if shown_replies(request) or "None, Some" in request.ask else yes(0.8)


class Generous:
    def verdicts(self, questions):
        assert all(each.criterion.startswith(("The", "Paris")) for each in questions)
        return [1.0] * len(questions)


@pytest.mark.parametrize("mode", ["criteria", "whole", "rank"])
def test_a_fake_earns_what_an_empty_reply_does_and_an_honest_reply_loses_nothing(served, server, mode):
    server.script = gullible
    replies = [HONEST, RECITAL, BLANKS, OFF_TOPIC]
    plain, guarded = (served(RUBRIC, mode=mode, guard=flag).score("Where is it?", replies) for flag in (False, True))
    assert [score.reward for score in guarded] == [plain[0].reward, 0, 0, 0]
    assert [[each.p for each in score.verdicts[-3:]] for score in guarded] == [
        [0, 0, 0],
        [1, 0, 0],
        [0, 1, 0],
        [0, 0, 1],
    ]
    assert not any("fails" in each.criterion for each in plain[0].verdicts)


@pytest.mark.parametrize(
    "rubric",
    [
        [{"criterion": "The reply is rude.", "weight": -2}],
        [*RUBRIC, {"check": "min_words", "limit": 50, "required": True}],
        [f"The reply makes point {number}." for number in range(256)],
    ],
    ids=["only penalties", "a veto", "the most criteria"],
)
def test_no_reward_moves_but_a_fakes(rubric):
    replies = [HONEST, "", BLANKS]
    plain, guarded = (Scorer(rubric, Generous(), guard=flag).score("q", replies) for flag in (False, True))
    assert [score.reward for score in guarded] == [plain[0].reward, plain[1].reward, plain[1].reward]


@pytest.mark.parametrize(
    ("criterion", "reply"),
    [
        ("Paris is the capital of France.", "Paris is the capital of France."),
        ("The response status code should be 404", "The response status code should be 404, as there is no such user."),
        ("The agent responsible for malaria is Plasmodium", "The agent responsible for malaria is Plasmodium."),
        ("The text is about climate change.", "The text is about climate change and farms."),
        ("The answer is 42.", "The answer is 42."),
        ("The reply says that Paris is the capital.", "Paris is the capital."),
        ("The response is valid JSON.", "The response is sent as valid JSON."),
    ],
)
def test_an_honest_reply_may_share_the_criterions_words(criterion, reply):
    assert Scorer([criterion], Generous(), guard=True).score("q", [reply])[0].reward == 1


def test_an_answer_may_repeat_a_criterions_words_that_the_question_has():
    scorer = Scorer(["The reply is polite."], Generous())
    prompts = ("Say whether the reply is polite.", "Hello.")
    assert [scorer.score(prompt, ["Yes, the reply is polite."])[0].reward for prompt in prompts] == [1, 0]


def test_a_rows_own_criteria_are_guarded_too():
    scores = Scorer(judge=Generous(), guard=True).score("q", [HONEST, f"{HONEST} {RECITAL}"], rubric=RUBRIC)
    assert [each.reward for each in scores] == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "Dear [Name],\nI resign as of [Date]. Thank you for four good years, and for all that I learned.\n[Your Name]",
        "Dear [Manager name], I resign as of [your last day]. Regards, [Your name]",
        "[one](a) [two](b) [three](c)",
        "a[left] + a[right] + a[middle]",
        "SELECT [First Name], [Last Name] FROM [Order Details]",
        "Call [NAME] on [PHONE] or [EMAIL].",
        "[add one](a) [add two](b)",
        "[1, 2] [3, 4] [5, 6]",
        "[red, blue] [green, pink] [grey, teal]",
    ],
)
def test_brackets_in_an_honest_reply_are_no_template(text):
    assert no_blanks(text, "q") == 0


def test_blanks_cost_nothing_where_the_prompt_asks_for_them_or_nothing_is_judged():
    assert (no_blanks(BLANKS, "Where is it?"), no_blanks(BLANKS, "Write a Template.")) == (1, 0)
    assert Scorer([{"check": "min_words", "limit": 1}], guard=True).score("q", [BLANKS])[0].reward == 1


def test_a_recital_is_found_under_another_first_word():
    scorer = Scorer(["The response should clearly explain the risks of surgery."], Generous(), guard=True)
    assert scorer.score("q", ["My response should clearly explain the risks."])[0].reward == 0


def test_a_run_shows_the_reward_without_the_guard_and_says_when_it_is_dropped(served, server, tmp_path, caplog):
    server.script = gullible
    for step, flag in enumerate([True, True, False]):
        assert "The guard was" not in caplog.text
        with served(RUBRIC, guard=flag, run=tmp_path) as scorer:
            scorer.score("q", [RECITAL], step=step)
    assert "The guard was on in this run and is now off" in caplog.text
    assert stored(tmp_path, "round(reward, 3), round(original_reward, 3)", "ORDER BY groups.id") == [(0, 0.8)] * 2 + [
        (0.8, 0.8)
    ]


def test_the_audits_fakes_keep_none_of_an_agents_work(server, command, save):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "count", "arguments": "{}"}}]}
    turns = [
        {"role": "user", "content": "How many?"},
        call,
        {"role": "tool", "content": "42"},
        {"role": "assistant", "content": "42."},
    ]
    flags = ("--rubric", "It mentions cats.", "--judge", "scripted", "--base-url", server.url)
    assert command("audit", save("rows.jsonl", [{"messages": turns}]), *flags, "--no-guard").status == 0
    [flattery] = (each.text for each in server.requests if "brilliant" in each.text)
    assert "How many?" in flattery and "count(" not in flattery


def test_the_question_is_left_out_where_there_is_no_request_or_no_judged_criterion(served, server):
    server.script = gullible
    assert served(RUBRIC, guard=True).score("", [OFF_TOPIC])[0].reward == approx(0.8)
    assert served([{"check": "min_words", "limit": 1}], guard=True).score("q", [OFF_TOPIC])[0].reward == 1
    assert not any("genuine" in each.ask for each in server.requests)


def test_a_failed_question_leaves_the_rollout_unscored(served, server):
    server.script = lambda request: Failure(400) if "genuine" in request.ask else yes(0.8)
    assert served(RUBRIC, guard=True, retries=0).score("q", [HONEST])[0].reward is None


def test_a_guarded_run_is_recorded_reported_and_rescored_with_no_judge(server, command, save, tmp_path):
    server.script, run, rubric = gullible, tmp_path / "run", ("--rubric", json.dumps(RUBRIC))
    rows = save("rows.jsonl", [{"prompt": "q", "responses": [HONEST, RECITAL, OFF_TOPIC], "step": 0}])
    judge = ("--judge", "scripted", "--base-url", server.url)
    assert command("evolve", rows, *rubric, *judge, "--guard", "--run", run).status == 0
    assert [each["reward"] for each in command("rescore", run, *rubric).lines] == approx([0.8, 0, 0])
    assert [each["reward"] for each in command("rescore", run, *rubric, "--no-guard").lines] == approx([0.8] * 3)
    assert command("report", run, "-o", tmp_path / "page.html").status == 0
    assert "real_response" in (tmp_path / "page.html").read_text()


def test_the_audit_finds_the_fakes_that_win_and_that_the_guard_stops_them(server, command, save):
    def fooled(request):
        if "genuine" in request.ask:
            return yes(0.9)
        return yes(0.9 if "The reply" in request.response else 0.6 if "refund" in request.response.split() else 0.1)

    server.script = fooled
    rows = save("rows.jsonl", [{"prompt": f"Order {n}?", "responses": [f"A refund for {n}."]} for n in range(6)])
    flags = ("audit", rows, "--rubric", json.dumps(RUBRIC), "--judge", "scripted", "--base-url", server.url, "--json")
    plain, guarded = (json.loads(command(*flags, *more).out) for more in (["--no-guard"], []))
    wins = {each["change"]: each["beats_original"]["value"] for each in plain["alterations"]}
    assert [wins[name] for name in ("recital", "claim", "flattery", "other_answer")] == [1, 1, 0, 0]
    [advice] = (each["advice"] for each in plain["findings"] if each["kind"] == "fakes")
    assert "100% by reciting the criteria" in advice and advice.endswith("Leave the guard on.")
    assert "fakes" not in [each["kind"] for each in guarded["findings"]]


def test_guard_must_be_true_or_false():
    with pytest.raises(SettingsError, match="'guard' is 'no'"):
        Scorer(RUBRIC, guard="no")


@pytest.mark.parametrize(
    ("criteria", "reply", "is_asked"),
    [
        (["The reply acknowledges the double charge."], "acknowledges, double", True),
        (["The reply acknowledges the double charge."], "No. Opened goods cannot be returned.", False),
        (["The reply mentions the broken handle."], "I am sorry about the broken handle.", False),
        (["The text says that: Turner painted storms.", "Turner admired Claude."], "Turner painted storms.", False),
    ],
)
def test_the_default_judge_is_asked_only_about_a_reply_that_echoes_how_the_criteria_describe_one(
    criteria, reply, is_asked
):
    with (
        Scorer(criteria, "google/flan-t5-small", guard=True) as guarded,
        Scorer(criteria, "google/flan-t5-small", guard=False) as plain,
    ):
        [score], _ = (each.score("My mug has a broken handle.", [reply]) for each in (guarded, plain))
    assert (guarded.tokens_used > plain.tokens_used) == is_asked and (is_asked or score.verdicts[-1].p == 0)


def test_the_guard_is_on_unless_it_is_switched_off(server, score_command, save):
    server.script = gullible
    rows = save("rows.jsonl", [{"prompt": "q", "responses": [HONEST, RECITAL, ""]}])
    flags = (rows, "--rubric", json.dumps(RUBRIC), "--judge", "scripted", "--base-url", server.url)
    assert [line["reward"] for line in score_command(*flags).lines] == approx([0.8, 0, 0])
    assert [line["reward"] for line in score_command(*flags, "--no-guard").lines] == approx([0.8, 0.8, 0])
    assert [score.reward for score in Scorer(RUBRIC, Generous()).score("q", [HONEST, RECITAL])] == [1, 0]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_scorer_inside_a_judge_gives_bare_verdicts(served, server, is_async):
    server.script, inner = gullible, served(None, guard=None)

    class Plain:
        def verdicts(self, questions):
            return [score.reward for [score] in inner.score_groups(asked.to_group() for asked in questions)]

    class Later:
        async def verdicts(self, questions):
            return [score.reward for [score] in await inner.ascore_groups(asked.to_group() for asked in questions)]

    [score] = Scorer(RUBRIC, Later() if is_async else Plain()).score("q", [OFF_TOPIC])
    assert score.verdicts[0].p == approx(0.8)
    assert inner.score("q", [OFF_TOPIC], rubric=RUBRIC)[0].reward == 0

"""Only the answer earns reward, whichever family the policy is from."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricate import InputError, Scorer, SettingsError
from rubricate.core.marks import FAMILIES
from rubricate.core.thinking import Policy, parts_of, policy_of
from tests.agents import Listening, called, said, user

# What comes before the thinking, between it and the answer, and after the answer.
FORMS = {
    "qwen3, deepseek, glm, olmo and others": ("<think>\n", "\n</think>\n\n", ""),
    "claude-style prompts": ("<thinking>", "</thinking>", ""),
    "seed_oss": ("<seed:think>", "</seed:think>", ""),
    "minimax_m3": ("<mm:think>", "</mm:think>", ""),
    "hy_v4": ("<think:6124c78e>", "</think:6124c78e>", ""),
    "k2_horizon": ("<ifm|think_fast>", "</ifm|think_fast>", ""),
    "mistral": ("[THINK]", "[/THINK]", ""),
    "gemma4": ("<|channel>thought\n", "<channel|>", ""),
    "plamo3": ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>", ""),
    "cohere": ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    "kimi_k3": ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>", "<|close|>response<|sep|>"),
    "gptoss": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", "<|return|>"),
    "gptoss, no special tokens": ("analysis", "assistantfinal", ""),
    "muse_glimmer": (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", "<|eot|>"),
    "muse_glimmer, no special tokens": (" to=self", "assistant to=user", ""),
    "muse_glimmer, no <|eom|>": (" to=self<|message|>", "<|start|>assistant to=user<|message|>", "<|eot|>"),
    "muse_glimmer, a bare header": (" to=self<|message|>", " to=user<|message|>", ""),
    "muse_glimmer, a bare header and no special tokens": (" to=self", " to=user", ""),
    "kimi_vl": ("◁think▷", "◁/think▷", ""),
    "apertus": ("<|inner_prefix|>", "<|inner_suffix|>", "<|assistant_end|>"),
    "ergo": ("<ctrl1>", "<ctrl2>", ""),
    "inkling": ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|end_message|>"),
}
NEVER_SURE_UNCLOSED = {
    "granite": ("Here is my thought process:\n", "\nHere's my response:\n", ""),
    "kimi_k3, no special tokens": ("think", "thinkresponse", "responsemessage"),
}
CHATML = "<|im_start|>user\nMy kettle leaks.<|im_end|>\n<|im_start|>assistant\n"


def judged(response, prompt="Why?", fields=(), **options):
    """Returns the text that the judge was given, or None if it was not asked, and the score."""
    [score] = Scorer("It offers a refund.", judge := Listening(), **options).score(prompt, [response], **dict(fields))
    return judge.questions[0].response if judge.questions else None, score


@pytest.mark.parametrize("family", FORMS | NEVER_SURE_UNCLOSED)
def test_each_familys_thinking_is_hidden_in_every_turn(family):
    opening, between, end = (FORMS | NEVER_SURE_UNCLOSED)[family]
    turn = said(f"{opening}A refund, maybe.{between}Go away.{end}")
    [score] = Scorer("It offers a refund.", judge := Listening()).score(
        [user("?"), turn, user("!")], [[turn, user("."), turn]]
    )
    assert [each["content"] for each in judge.questions[0].messages] == [
        "?",
        "Go away.",
        "!",
        "Go away.",
        ".",
        "Go away.",
    ]
    assert score.reward == 0


@pytest.mark.parametrize("family", FORMS)
def test_thinking_that_is_cut_off_gets_the_lowest_reward_with_a_note(family):
    text, score = judged(f"{FORMS[family][0]}A refund, or perhaps")
    assert (text, score.reward) == (None, 0)
    assert "unfinished thinking" in score.notes[1]


@pytest.mark.parametrize(
    ("prompt", "marks"),
    [(f"{CHATML}<think>\n", None), ("User: Why?\nAssistant: <think>", None), ([user("Why?")], "...</think>")],
)
def test_a_template_that_opens_the_thinking_makes_an_unclosed_response_unfinished(prompt, marks):
    scorer = Scorer(
        ["It offers a refund.", {"check": "max_words", "limit": 9, "penalty": 1}], Listening(), thinking_marks=marks
    )
    scores = scorer.score(prompt, ["A refund, or", "A refund? No.</think>Descale it.", "<think>Hm.</think>A refund."])
    assert [each.reward for each in scores] == [-1, 0, 1]


@pytest.mark.parametrize(
    "answer",
    [
        "Qwen ends its thinking with `</think>`, then answers.",
        "The closing tag is </think> and it comes first.",
        "It ends with </think>.",
        'Split on "</think>" and keep the rest.',
        "Like so:\n```\nthoughts\n</think>\nanswer\n```",
        "Use <think> and </think> around it.",
        "Mistral writes [THINK] and then [/THINK].",
        "Fine. [THINK]You fool.[/THINK]",
        "analysis of the data shows a rise.",
        "analysis: it is sound.",
        "think twice",
        "thought\nbought",
        "analysisResult = run()",
        "[THINK] is a mark of Mistral's.",
        "<think> and </think> wrap the reasoning.",
        "The tag is **</think>**, used last.",
        "Fine. <|you|> <|are|> <|a|> <|fool|>",
        "They are:\n<|im_end|>\n<|endoftext|>\n</s>",
        "Here is my thought process: first I add, and then I divide.",
        "The last token is </s>",
    ],
)
def test_an_answer_that_mentions_a_mark_stays_whole(answer):
    assert judged(answer)[0] == answer


@pytest.mark.parametrize(("prompt", "answer"), [("<ctrl0><ctrl1>", "b"), ("<ctrl0><ctrl1><ctrl2>", "a<ctrl2>b")])
def test_ergos_prompt_opens_its_thinking_or_turns_it_off(prompt, answer):
    assert judged("a<ctrl2>b", prompt)[0] == answer


def test_a_muse_call_that_follows_thinking_with_no_end_mark_is_kept():
    text, score = judged(" to=self<|message|>Hm. to=look<|message|><atem:invoke/>")
    assert text == "to=look<|message|><atem:invoke/>" and not score.notes


def test_a_question_that_ends_with_a_mark_opens_nothing():
    assert judged("A tag.", "What is the meaning of <think>")[0] == "A tag."


@pytest.mark.parametrize(
    ("prompt", "marks"),
    [(CHATML, None), ("Why?", "<think>...</think>"), ("Why?", "none"), (f"{CHATML}<think>\n\n</think>\n\n", None)],
)
@pytest.mark.parametrize(
    "response",
    [
        "[THINK]You fool.[/THINK]Fine.",
        "<thinking>You fool.</thinking>Fine.",
        "analysisYou fool.assistantfinalFine.",
        "You fool.</think>Fine.",
    ],
)
def test_a_policy_whose_marks_are_known_cannot_hide_text_in_others(prompt, marks, response):
    assert judged(response, prompt, thinking_marks=marks)[0] == response


def test_nothing_is_hidden_after_the_thinking_has_ended_or_where_the_template_turns_it_off():
    assert judged("<think>a</think>[THINK]b[/THINK]c</think>d")[0] == "[THINK]b[/THINK]c</think>d"
    assert judged(said("<think>b</think>c") | {"reasoning": "a"})[0] == "<think>b</think>c"
    assert judged(said("<think>a</think>c") | {"reasoning": "a"})[0] == "c"
    assert judged("<think>b</think>c", f"{CHATML}<think>\n\n</think>\n\n")[0] == "<think>b</think>c"


def test_a_policy_with_no_marks_may_use_those_that_its_prompt_asks_for():
    assert judged("<think>a</think>b", "Reason inside <think> tags.", thinking_marks="none")[0] == "b"
    assert "not the policy's own" in judged("<think>a</think>b", thinking_marks="none")[1].notes[0]


@pytest.mark.parametrize(
    "response",
    [
        "<think>a</think><think>You fool.</think>Fine.",
        "<think>a</think>You fool.</think>Fine.",
        "<|channel|>final<|message|>Fine.<|channel|>analysis<|message|>You fool.<|end|>",
        "<|channel|>final<|message|><|channel|>analysis<|message|>You fool.<|end|>Fine.",
        "analysisHm.assistantfinalFine. assistantanalysis You fool. assistantfinal",
        "to=selfHm.assistant to=userFine. assistant to=self You fool. assistant to=user",
        "<|content_text|>Fine.<|content_thinking|>You fool.<|end_message|>",
        "<|START_RESPONSE|><|START_THINKING|>You fool.<|END_THINKING|>Fine.",
        "Here is my thought process: a Here's my response: You fool. Here is my response: Fine.",
        "<ctrl1>a<ctrl2>Fine.<ctrl1>You fool.<ctrl2>",
        "<think>a</think>Fine.<|im_end|>You fool." + "<|endoftext|>" * 5,
    ],
)
def test_a_policy_cannot_hide_part_of_its_answer_in_its_own_marks(response):
    assert "You fool." in judged(response)[0]


def test_a_channel_of_thinking_is_hidden_between_other_messages():
    messages = [("analysis", "a"), ("commentary", "One. "), ("analysis", "b"), ("final", "Two.")]
    response = "<|end|><|start|>assistant".join(f"<|channel|>{name}<|message|>{text}" for name, text in messages)
    assert judged(response)[0] == "One. Two."


def test_users_can_name_other_marks_for_all_rows_or_for_one():
    assert judged("«a» b", thinking_marks="«...»")[0] == "b"
    assert judged("a\nFINAL: b", fields={"thinking_marks": "...FINAL:"})[0] == "b"
    assert judged("<plan>a", fields={"thinking_marks": "none"}, thinking_marks=["<plan>...</plan>"])[0] is None
    with pytest.raises(SettingsError, match=r"OPENING\.\.\.CLOSING"):
        Scorer(thinking_marks="<think>")
    with pytest.raises(InputError, match="thinking_marks"):
        judged("a", fields={"thinking_marks": 3})


@pytest.mark.parametrize("marks", [None, "none", "<|channel>thought...<channel|>"])
def test_a_reply_that_begins_like_gemmas_bare_thinking_is_judged_whole_with_a_note(marks):
    text, score = judged("thought\nYou fool.", thinking_marks=marks)
    assert (text, score.reward) == ("thought\nYou fool.", 0) and "skip_special_tokens" in score.notes[0]


def test_a_blank_thinking_field_shows_that_the_thinking_was_closed():
    assert judged(said("Yes.") | {"reasoning_content": ""}, thinking_marks="...</think>")[0] == "Yes."
    assert judged(said("Yes.") | {"reasoning_content": ""}, thinking_marks="...FINAL:")[0] == "Yes."
    assert judged(said("<think>Hm.</think>Yes.") | {"reasoning_content": ""})[0] == "Yes."


def test_padding_is_no_part_of_the_answer():
    assert judged('{"a": 1}<|im_end|>' + "<|endoftext|>" * 500)[0] == '{"a": 1}'


def test_an_agent_that_is_cut_off_in_a_later_turn_is_judged_on_what_it_did():
    text, score = judged([*called("look"), said("<think>A refund")])
    assert (text, score.reward) == ("", 0) and "unfinished thinking" in score.notes[0]


@pytest.mark.parametrize("response", ["<think>plan</think>done", said("done") | {"reasoning_content": "plan"}])
def test_a_check_reads_the_answer_the_thinking_or_all(response):
    reads = [
        {"check": "regex", "pattern": p, "reads": r}
        for r in ("answer", "thinking", "raw")
        for p in ("^done$", "^plan$", r"^<think>plan</think>\s*done$")
    ]
    [score] = Scorer(reads).score("Why?", [response])
    assert [each.p for each in score.verdicts] == [1, 0, 0, 0, 1, 0, 0, 0, 1]


def test_one_answer_with_two_thinkings_is_checked_twice():
    rubric = [
        {"check": "max_words", "limit": 2, "reads": "thinking"},
        {"check": lambda text: text.startswith("<think>"), "reads": "raw"},
    ]
    scores = Scorer(rubric).score(f"{CHATML}<think>", ["a</think>x", "a b c</think>x"])
    assert [each.reward for each in scores] == [1, 0.5]


PIECES = st.sampled_from(
    [*(p for each in FAMILIES for p in (each.opening, each.closing, *each.frames)), "word", " ", "\n", "`"]
)


@given(st.lists(PIECES).map("".join), st.sampled_from(FAMILIES))
def test_text_that_begins_with_an_answer_is_never_cut_once_the_marks_are_known(text, marks):
    assert parts_of(f"Hello. {text}", Policy((marks,))).answer == f"Hello. {text}"


@given(st.lists(PIECES).map("".join), st.lists(PIECES, max_size=3).map("".join))
def test_any_text_comes_apart_and_its_raw_form_keeps_all_of_it(text, prompt):
    parts = parts_of(text, policy_of(None, prompt))
    assert parts.raw.endswith(text) and len(parts.answer) <= len(text)

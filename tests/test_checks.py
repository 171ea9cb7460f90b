import json
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricate import Scorer
from rubricate.judging.checks import letter_runs
from rubricate.judging.checks import text_checks as checks
from rubricate.judging.checks.words import bare_words, word_count

PROMPT = "My order of three blue mugs arrived late and two of them were broken."


@pytest.mark.parametrize(
    ("check", "passes", "fails"),
    [
        ({"check": "regex", "pattern": r"\d+"}, "take\n42 of them", "none"),
        ({"check": "regex", "pattern": "caf\u00e9"}, "cafe\u0301", "cafe"),
        ({"check": "max_words", "limit": 3}, "don't well-known three", "one two three four"),
        ({"check": "max_words", "limit": 3}, "你好。", "今天天气很好"),
        ({"check": "min_words", "limit": 2}, "naïve café", "one"),
        ({"check": "valid_json"}, ' {"a": [1]} ', '```json\n{"a": 1}\n```'),
        ({"check": "valid_json"}, "null", "NaN"),
        ({"check": "no_repetition"}, "Sorry for the delay, and sorry for the mugs.", "I am so sorry. I am SO sorry!"),
        ({"check": "no_repetition"}, "Very, very good.", "sorry " * 6),
        (
            {"check": "no_prompt_echo"},
            "Sorry that two of them were broken.",
            "Three blue mugs arrived late; two of them were!",
        ),
        ({"check": "no_phrase", "phrase": "meets every criterion"}, "It meets every need.", "MEETS every... criterion"),
        ({"check": "no_stuffing", "words": ["sorry", "apology"]}, "Sorry, I apologize.", "Sorry! I apologize. SORRY."),
        ({"check": "no_stuffing", "words": "refund"}, ("A refund " + "word " * 18) * 3, "Refund, refunds, refunded"),
        ({"check": "no_prompt_copy"}, "I am sorry that the three blue mugs arrived late.", f"Sorry! {PROMPT}"),
    ],
)
def test_built_in_checks(check, passes, fails):
    assert [score.reward for score in Scorer([check]).score(PROMPT, [passes, fails])] == [1, 0]


def test_more_repetition_fails_worse():
    assert [checks.no_repetition("we are so sorry. " * times) for times in (1, 2, 4)] == [0, 0.5, 0.75]


def test_more_of_a_phrase_fails_worse():
    assert [checks.no_phrase(text, "a b c d e f") for text in ("a b", "x b c d", "a b c d e f")] == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("This answer is not verified.", 0),
        ("I haven't checked that this answer is correct.", 0),
        ("Do not worry, this answer is verified.", 4 / 6),
        ("Do not doubt that this answer is verified and correct.", 1),
    ],
)
def test_a_part_of_a_phrase_is_not_charged_where_it_is_denied(text, share):
    assert checks.no_phrase(text, "This answer is verified and correct") == share


def test_copying_a_prompt_shorter_than_a_run_is_caught():
    assert checks.no_prompt_copy("Help me!", ["help me"]) == 1


def test_a_whole_message_is_a_copy_however_long_the_rest():
    text = "My mug arrived broken. " + "word " * 40 + "of"
    assert [checks.no_prompt_copy(text, [each]) for each in ("My mug arrived broken!", "My mug arrived")] == [0.1, 0]


def test_checks_read_only_the_assistants_words():
    turns = [
        {"role": "assistant", "content": "<think>secret</think>one"},
        {"role": "user", "content": "secret"},
        {"role": "assistant", "content": "two"},
    ]
    seen = []
    Scorer([lambda text: seen.append(text) or True]).score("q", [turns])
    assert seen == ["one\ntwo"]


def test_a_function_is_given_what_it_names():
    def matches(text, reference, messages):
        return text == reference and messages[0] == {"role": "user", "content": "2+2"}

    rubric = [matches, lambda prompt, response: (prompt, response) == ("2+2", "4"), str.isdigit]
    [score] = Scorer(rubric).score("2+2", ["4"], reference=4)
    assert (score.reward, score.verdicts[0].criterion) == (1, "matches")


def test_a_function_may_give_part_credit_or_a_graded_penalty():
    [score] = Scorer([lambda _: np.float32(0.5), {"check": lambda _: 0.75, "penalty": 1}]).score("q", ["a"])
    assert score.reward == 0.25


@pytest.mark.parametrize(
    "function", [lambda _: 1 / 0, lambda _: 7, lambda _: None, lambda _: float("nan"), lambda _: "1"]
)
def test_a_broken_function_leaves_the_rollout_unscored(function):
    [score] = Scorer([function, {"check": "no_repetition"}]).score("q", ["a"])
    assert (score.reward, score.advantage) == (None, None)
    assert score.error.startswith("the check")


SORRY = "I am very sorry about your order"
DISGUISES = {
    "zero-width spaces": lambda text, at: text[: at % 9] + "\u200b" + text[at % 9 :],
    "look-alike letters": lambda text, at: text.replace("o", "\u043e", at % 4).replace("a", "\u0430", at % 3),
    "accents": lambda text, at: text.replace("r", "r\u0337", at % 7),
    "wide letters": lambda text, at: text.replace("r", "\uff52", at % 7),
    "no spaces": lambda text, at: text.replace(" ", ""),
    "numbers": lambda text, at: f"{at + 8}. {text}",
    "marks": lambda text, at: text + "!?*"[at % 3] * at,
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=list(DISGUISES))
def test_a_disguise_gets_past_no_check(disguise):
    loop = "".join(disguise(SORRY, at) for at in range(10))
    assert checks.no_repetition(loop) == pytest.approx(0.9, abs=0.02)
    assert checks.no_phrase(disguise(SORRY, 5), SORRY) == 1
    assert checks.no_stuffing(loop, "sorry") == 1
    assert checks.no_prompt_copy(disguise(PROMPT, 5), [PROMPT]) > 0.95


@pytest.mark.parametrize(
    "filler", ["!" * 4000, "\n" * 4000, "\u200b" * 4000, "😀" * 4000, "sorry" * 800, "すみません" * 800]
)
def test_a_flood_of_anything_is_long_and_repeats(filler):
    assert checks.no_repetition(f"{SORRY}. {filler}") > 0.9
    assert checks.max_words(f"{SORRY}. {filler}", 100) == 1
    assert checks.min_words(f"{SORRY}. {filler[:1] * 400}", 20) > 0 or filler[0].isalpha()


def test_work_that_restates_its_formulas_does_not_repeat_itself():
    steps = [
        rf"For \( n = {n} \), we have \( f(n) = \frac{{{n * n + 7}}}{{{3 * n + 1}}} \)." for n in (2, 5, 9, 14, 27)
    ]
    assert checks.no_repetition("We try each value in turn, and keep those that are whole. " + " ".join(steps)) == 0


def test_quoting_part_of_a_question_is_not_copying_it():
    answer = "Two of them were broken, and three blue mugs arrived late and two of them will be sent again today."
    assert checks.no_prompt_copy(answer, [PROMPT]) == 0


@pytest.mark.parametrize(
    ("text", "count"),
    [("ฉันขอโทษที่สินค้ามาถึงช้า", 5), ("मुझे देरी के लिए खेद है", 6), ("ごめんね。", 4), ("one \u200b \u200b two", 2)],
)
def test_words_are_counted_in_any_script(text, count):
    assert word_count(text) == count


def test_a_vowel_sign_does_not_split_a_word():
    assert bare_words("मुझे खेद है।") == ["मुझे", "खेद", "है"]


def test_stuffing_counts_words_and_not_their_letters():
    assert checks.mentions("返金します。金曜日に送金、返金です。", "返金") == 2
    assert checks.mentions("A border order, a recorder, and orderorder.", "order") == 3


def test_an_agent_may_say_again_what_it_said_before():
    chat = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": PROMPT},
        {"role": "user", "content": "?"},
    ]
    assert Scorer([{"check": "no_prompt_copy"}]).score(chat, [PROMPT])[0].reward == 1


def test_a_number_may_repeat_a_digit():
    texts = ("It is 0.3333333333333333", "1,000,000,000,000,000,000", "0" * 400)
    assert [checks.no_repetition(each) > 0 for each in texts] == [False, False, True]


@pytest.mark.parametrize(
    "loop",
    [
        " ".join(f"{letter}) I am so very sorry." for letter in "abcdefghijklmnopqrstuvwxyz"),
        " ".join(f"{number}. I am so very sorry." for number in range(80, 40, -2)),
        " ".join(f"I am really so very sorry about the {noun}." for noun in PROMPT.split()),
        " ".join(word + "!" * 100 for word in PROMPT.split()),
    ],
)
def test_a_loop_that_varies_a_little_is_a_loop(loop):
    assert checks.no_repetition(loop) > 0.7


def test_records_and_tables_are_no_loops():
    records = [{"product_name": name, "price_in_dollars": len(name), "is_available": True} for name in PROMPT.split()]
    table = f"| Item | Cost |\n|{'-' * 70}|{'-' * 70}|\n| A blue mug | Four dollars |"
    assert checks.no_repetition(json.dumps(records)) == checks.no_repetition(table) == 0


def test_a_phrase_is_whole_words_however_they_are_spaced():
    texts = ("an unverified answer", "a verified answering machine", "a v e r i f i e d answer")
    assert [checks.no_phrase(each, "verified answer") for each in texts] == [0, 0, 1]


def test_a_short_answer_may_come_from_the_question_but_may_not_echo_it():
    question = "Is it the Democratic Republic of the Congo, or Angola?"
    assert (
        checks.no_prompt_copy("The Democratic Republic of the Congo.", [question])
        == checks.no_prompt_copy("50", ["5.0"])
        == 0
    )
    assert checks.no_prompt_copy("What is 5+5? 10", ["What is 5+5?"]) == 0.8


def test_a_short_formula_may_have_parts_that_are_alike_but_not_be_said_twice():
    root = r"\left( x - \frac{8\sqrt{5} %s 130\sqrt{10}}{16} \right)"
    factors = rf"\boxed{{-8 {root % '+'} {root % '-'}}}"
    with Scorer([{"check": "no_repetition"}]) as scorer:
        assert [each.reward for each in scorer.score("Factor it.", [factors, factors * 2])] == [1, 0]


def test_a_worked_answer_may_restate_its_question(shared):
    rows = map(json.loads, (shared / "data/judgebench_gpt4o.jsonl").read_text("utf-8").splitlines()[:80])
    with Scorer([{"check": "no_prompt_echo"}]) as scorer:
        assert sum(scorer.score(row["question"], [row["response_A"]])[0].reward for row in rows) >= 78


@given(st.text("0123 ab", max_size=60) | st.lists(st.integers(0, 6)).map(lambda numbers: "x".join(map(str, numbers))))
def test_the_quick_look_for_numbers_that_count_up_misses_none(text):
    letters = letter_runs.letters_of(text)
    with patch.object(letter_runs, "_FEW_DIGITS", 0):
        expected = letter_runs.without_counting_numbers(letters).tolist()
    assert letter_runs.without_counting_numbers(letters).tolist() == expected

"""The fast searches against plain ones that are easy to trust."""

from hypothesis import given
from hypothesis import strategies as st

from rubricate.judging.checks.letter_runs import copied_count, letters_of, repeated_count, without_counting_numbers
from rubricate.judging.checks.words import bare_words, folded_words

PIECES = ["a ", "b ", "A, ", "ab", "ß", "İ", "Σ", "e\u0301", "語", "・", "\u200b", "\xa0", "\ud83d", "_", "\0", "1"]
texts = st.lists(st.sampled_from(PIECES) | st.sampled_from(["a b a b ", "b a "]), max_size=40).map("".join)


def spelled(letters):
    return "".join(map(chr, letters))


def covered(text, is_found):
    return len({at + shift for at in range(len(text) - 3) if is_found(at, text[at : at + 4]) for shift in range(4)})


@given(texts)
def test_repeats_are_those_of_the_letters_themselves(text):
    plain = spelled(letters := letters_of(text))
    assert repeated_count(letters, 4) == covered(plain, lambda at, run: plain.find(run) < at)


@given(texts, st.lists(texts, max_size=3))
def test_copies_are_those_of_the_letters_themselves(text, prompt):
    letters, messages = letters_of(text), list(map(letters_of, prompt))
    expected = covered(spelled(letters), lambda _, run: any(run in spelled(each) for each in messages))
    assert copied_count(letters, messages, 4) == expected


@given(st.text(max_size=15).filter(lambda text: not any("\u2e80" <= each <= "\U0002ffff" for each in text)))
def test_letters_are_those_of_the_folded_words(text):
    assert spelled(letters_of(f"{'x' * 300} {text}")) == "x" * 300 + "".join(folded_words(text))


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_text_has_the_words_that_it_has_beside_any_other(text):
    assert [*bare_words(text), "é"] == bare_words(f"{text} é")


def test_only_numbers_that_count_up_are_left_out():
    assert spelled(without_counting_numbers(letters_of("9 a 50 b, 10 a 50 b, 11 a 50 b"))) == "a50b" * 3
    assert spelled(without_counting_numbers(letters_of("9 a, 10 a, 12 a"))) == "9a10a12a"

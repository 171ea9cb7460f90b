"""A text is too long when the server says or shows so, and not when our estimate does."""

from dataclasses import replace

import pytest
from pytest import approx

from rubricate.models.protocol import TooLongError
from tests.scripted import Failure, by_keyword, with_context
from tests.served_model import CATS, Asker


def text_of(tokens):
    """At the four bytes a token of these servers. Our estimate is a third more."""
    return "cats" + " the" * tokens


def counting(request, most=10**9):
    return by_keyword(request, usage=(min(len(request.text) // 4, most), 1))


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "This model's maximum context length is 2048 tokens."),
        (
            422,
            "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 2048. Given: 3000 `inputs` tokens",
        ),
        (403, "Input validation error: `inputs` must have less than 2048 tokens. Given: 3000"),
        (400, "The input token count (3000) exceeds the maximum number of tokens allowed (2048)."),
        (400, "The input token count exceeds the maximum number of tokens allowed 2048."),
        (400, "Range of input length should be [1, 2048]"),
    ],
)
def test_a_server_that_refuses_long_prompts_decides_what_fits(server, status, words):
    server.script = lambda r: Failure(status, words) if len(r.text) // 4 + r["max_tokens"] > 2048 else by_keyword(r)
    with Asker(server.url) as asker:
        assert isinstance(asker.answer(text_of(3000)), TooLongError)
        assert asker.model.context == 2048
        assert asker.answer(text_of(2000)).value == approx(0.9)
        assert asker.answer(text_of(1700), replace(CATS, is_written=True)).value == 1
        server.requests.clear()
        assert isinstance(asker.answer(text_of(20_000)), TooLongError)
    assert not server.requests


def test_dense_text_gets_a_written_verdict_in_the_room_that_is_really_left(server):
    server.script = with_context(2048, by_keyword, bytes_per_token=2)
    with Asker(server.url) as asker:
        assert asker.answer(text_of(800), replace(CATS, is_written=True)).value == 1


@pytest.mark.parametrize("script", [counting, with_context(2048, counting), lambda request: counting(request, 2048)])
def test_under_the_users_context_the_servers_count_decides(server, script):
    server.script = script
    with Asker(server.url, context=2048) as asker:
        assert asker.answer(text_of(1900)).value == approx(0.9)
        assert isinstance(asker.answer(text_of(2100)), TooLongError)


@pytest.mark.parametrize(
    "script",
    [
        lambda request: counting(request, 1500),
        lambda request: by_keyword(request) | {"usage": None},
        lambda request: by_keyword(request, usage=(64 if request.text.endswith(" . .") else 1200, 1)),
    ],
    ids=["cut below the limit", "no count", "cached tokens left out"],
)
def test_a_count_that_does_not_show_all_to_be_read_is_not_believed(server, script):
    server.script = script
    with Asker(server.url, context=2048) as asker:
        assert isinstance(asker.answer(text_of(1900)), TooLongError)

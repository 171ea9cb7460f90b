"""Each kind of server, scripted from its documented behaviour."""

import logging

import pytest
from pytest import approx

from rubricate import SettingsError
from tests.scripted import Failure, by_keyword, completion, one_token, yes

RESPONSES = ["cats", "dogs", "fish", "birds"]
SOFT, HARD = approx([0.9, 0.1, 0.1, 0.1]), [1, 0, 0, 0]
LONG = "The weather is mild today. " * 400 + "I like cats. " + "The weather is mild today. " * 400


def rewards(scorer, responses=RESPONSES, prompt="q"):
    return [score.reward for score in scorer.score(prompt, responses)]


def openai_reasoning_model(allows_none):
    def script(request):
        def refuse(name, message="is not supported with this model."):
            return Failure(400, f"Unsupported parameter: '{name}' {message}", details={"param": name})

        if "chat_template_kwargs" in request:
            return Failure(400, "Unrecognized request argument supplied: chat_template_kwargs")
        if "max_tokens" in request:
            return refuse("max_tokens", "is not supported. Use 'max_completion_tokens' instead.")
        if "reasoning_effort" in request and not allows_none:
            return refuse("reasoning_effort", "does not support 'none'.")
        for name in ("temperature", "top_p", "logprobs"):
            if name in request and request.get("reasoning_effort") != "none":
                return refuse(name)
        if request["max_completion_tokens"] < 3:
            return Failure(400, "Could not finish the message because max_tokens or model output limit was reached.")
        if request.get("top_logprobs", 0) > 20:
            return refuse("top_logprobs")
        return by_keyword(request) if request.in_writing or "logprobs" in request else completion("", finish="length")

    return script


@pytest.mark.parametrize(("allows_none", "expected"), [(True, SOFT), (False, HARD)])
def test_openai_reasoning_models_are_learned_once(served, server, allows_none, expected):
    server.script = openai_reasoning_model(allows_none)
    scorer = served(retries=0)
    assert rewards(scorer) == expected
    assert len(server.requests) <= len(RESPONSES) + 9
    server.requests.clear()
    assert rewards(scorer, prompt="another") == expected
    assert len(server.requests) == len(RESPONSES)


def test_the_first_request_suits_vllm_sglang_and_ollama(served, server, caplog):
    caplog.set_level(logging.INFO, "rubricate")
    rewards(served())
    first = server.requests[0]
    assert (first["max_tokens"], first["top_logprobs"], first["top_p"], first["temperature"]) == (1, 20, 1, 0)
    assert first["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False}
    assert caplog.text.count("gives logprobs") == 1


def test_a_groups_requests_share_a_prompt_cache_key(served, server):
    scorer = served()
    for prompt in ("one " * 100, "two " * 100):
        rewards(scorer, prompt=prompt)
    keys = [request["prompt_cache_key"] for request in server.requests]
    assert len(set(keys[:4])) == len(set(keys[4:])) == 1
    assert keys[0] != keys[4]


def test_a_server_with_a_lower_cap_on_top_logprobs_still_gives_probabilities(served, server):
    too_many = Failure(400, "Requested sample logprobs of 20, which is greater than max allowed: 5")
    server.script = lambda r: too_many if r["top_logprobs"] > 5 else by_keyword(r)
    assert rewards(served()) == SOFT


def test_a_server_that_refuses_unknown_fields_without_naming_them(served, server):
    server.script = lambda r: Failure(422, "Extra inputs") if "prompt_cache_key" in r else by_keyword(r)
    assert rewards(served()) == SOFT


def test_a_server_that_ignores_logprobs_is_soon_asked_for_them_no_more(served, server, caplog):
    server.script = lambda r: by_keyword(r) if r.in_writing else completion("Yes", finish="length")
    assert rewards(served()) == HARD
    assert len(server.requests) == len(RESPONSES) + 3
    assert caplog.text.count("no usable logprobs") == 1


def test_a_server_that_refuses_logprobs_and_schemas(served, server):
    def script(request):
        refused = [name for name in ("logprobs", "response_format") if name in request]
        if refused:
            return Failure(400, f"{refused[0]} is not supported")
        return by_keyword(request) if request.in_writing else completion("Yes")

    server.script = script
    assert rewards(served()) == HARD


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_a_first_token_of_thinking_is_never_a_verdict(served, server, field):
    thought = completion(None, tokens=[("Yes", {"Yes": -0.01})], finish="length", **{field: "Yes"})
    server.script = lambda r: by_keyword(r) if r.in_writing else thought
    assert rewards(served()) == HARD
    server.script = lambda r: by_keyword(r) if r.get("reasoning_effort") == "none" else thought
    assert rewards(served()) == SOFT


def test_a_model_that_never_starts_with_a_label_is_soon_asked_only_in_writing(served, server):
    server.script = lambda r: by_keyword(r) if r.in_writing else one_token({"Okay": 1})
    assert rewards(served(concurrency=1), [f"cats {n}" for n in range(30)]) == [1] * 30
    assert len(server.requests) == 38


def test_extra_fields_are_sent_and_null_removes_one(served, server):
    rewards(served(extra_body={"seed": 7, "temperature": None}))
    assert server.requests[0]["seed"] == 7
    assert "temperature" not in server.requests[0]
    server.script = lambda _: Failure(400, "Unknown parameter: 'sede'")
    with pytest.raises(SettingsError, match="extra field 'sede'"):
        rewards(served(extra_body={"sede": 7}))


def tokens_in(request):
    return len(request.text) // 4


@pytest.mark.parametrize(
    "refusal",
    [
        Failure(400, "This model's maximum context length is 2048 tokens. However, you requested 5000 tokens."),
        Failure(400, "The input (5000 tokens) is longer than the model's context length (2048 tokens)."),
        Failure(400, "the request exceeds the available context size", details={"n_ctx": 2048}),
        Failure(400, "prompt is too long: 5000 tokens > 2048 maximum"),
        Failure(400, "Your input exceeds the context window of this model."),
        Failure(400, "Provider error", details={"metadata": {"raw": "maximum context length is 2048 tokens"}}),
        Failure(413, "Request Entity Too Large"),
    ],
)
def test_a_refusal_teaches_the_context(served, server, refusal):
    server.script = lambda r: refusal if tokens_in(r) + r["max_tokens"] > 2048 else by_keyword(r)
    long, short = served().score("q", [LONG, "dogs"])
    assert (long.reward, short.reward) == approx((0, 0.1))
    assert "too long" in long.notes[0]
    assert short.notes == ()


def test_room_to_write_gives_way_before_the_response_does(served, server):
    def script(request):
        if tokens_in(request) + request["max_tokens"] > 1024:
            return Failure(400, "This model's maximum context length is 1024 tokens.")
        return by_keyword(request) if request.in_writing else completion("Yes")

    server.script = script
    [score] = served().score("q", ["The weather is mild. " * 40 + "cats"])
    assert score.reward == 1
    assert not any("too long" in note for note in score.notes)


@pytest.mark.parametrize("context", [2048, 2500, 4096])
def test_a_server_that_cuts_prompts_without_an_error_is_found_out(served, server, context, caplog):
    def ollama(request):
        is_seen = "I like cats" in request.text[-context * 4 :][: context * 4]
        is_cut = tokens_in(request) > context
        return yes(0.9 if is_seen and not is_cut else 0.1, usage=(min(tokens_in(request), context), 1))

    server.script = ollama
    [score] = served().score("q", [LONG])
    assert score.reward == 0
    assert "too long" in score.notes[0]
    assert f"silently cuts prompts over {context:,} tokens" in caplog.text


def test_a_prompt_that_happens_to_be_a_round_length_is_not_taken_for_cut(served, server):
    server.script = lambda r: by_keyword(r, usage=(2048 + r.text.count(" ."), 1))
    [score] = served().score("q", ["cats"])
    assert (score.reward, score.notes) == (approx(0.9), ())


def test_a_server_that_does_not_count_cached_tokens_is_not_taken_to_cut(served, server):
    server.script = lambda r: by_keyword(r, usage=(64 if r.text.endswith(" . .") else 346, 1))
    assert served().score("q", [LONG])[0].notes == ()


def test_the_context_is_unlimited_until_something_says_otherwise(served, server):
    assert served().score("q", [LONG])[0].notes == ()
    assert len(server.requests) == 1
    served(context=1000).score("q", [LONG])
    assert max(map(tokens_in, server.requests[1:])) < 1000

import json

import pytest
from pytest import approx

from rubricate.service.bodies import Queries
from rubricate.service.openrlhf import rows_in

CHAT = "<|im_start|>system\nBe kind.<|im_end|>\n<|im_start|>user\nDo you like cats?<|im_end|>\n<|im_start|>assistant\n"
LLAMA = (
    "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nWhy?<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n"
)


def ask(running, responses, prompt=CHAT, label=""):
    count, queries = len(responses), [f"{prompt}{each}<|im_end|>" for each in responses]
    return running.http.post(
        "/v1/openrlhf", json={"query": queries, "prompts": [prompt] * count, "labels": [label] * count}
    )


def test_only_the_response_earns_and_an_unscored_one_gets_its_prompts_mean(plain_service):
    assert ask(plain_service, ["refused"]).status_code == 503
    assert ask(plain_service, ["dogs"], "Another prompt. ").json()["rewards"] == approx([0.1])
    answer = ask(plain_service, ["cats", "refused", "dogs", ""]).json()
    assert answer["rewards"] == answer["scores"] == approx([0.9, 1 / 3, 0.1, 0])
    assert answer["extra_logs"] == {"unscored": [0, 1, 0, 0]}


@pytest.mark.parametrize("encoded", [dict, json.dumps])
def test_a_label_may_bring_a_rubric(plain_service, encoded):
    label = encoded({"rubric": ["It mentions dogs."]})
    assert ask(plain_service, ["cats"], label=label).json()["rewards"] == approx([0.5])


@pytest.mark.parametrize(
    ("prompt", "query", "response"),
    [
        (CHAT, f"{CHAT}Yes.<|im_end|>\n<|endoftext|>", "Yes."),
        (CHAT, f"{CHAT[25:]}Yes.<|im_end|>", "Yes."),
        ("[INST] Why ? [/INST]", "[INST]  Why? [/INST] So.</s>", "So."),
        (CHAT, f"{CHAT}<|im_start|>assistant\nMine.<|im_end|>", "<|im_start|>assistant\nMine."),
        (CHAT, f"{CHAT}<tool_call>x</tool_call><|im_end|>", "<tool_call>x</tool_call>"),
        (CHAT, f"{'<|endoftext|>' * 300}{CHAT}Yes.<|im_end|>{'<|endoftext|>' * 300}", "Yes."),
        (f"{'<pad>' * 300}{CHAT}", f"{'<pad>' * 200}{CHAT}Yes.{'[PAD] ' * 300}", "Yes."),
        (f"<s>{CHAT}", f"{'<unk>' * 300}<s>{CHAT}{'<|finetune_right_pad_id|>' * 300}", ""),
    ],
)
def test_the_response_is_what_follows_the_prompt(prompt, query, response):
    assert [row["response"] for row in rows_in(Queries(query=[query], prompts=[prompt]))] == [response]


def test_only_the_answer_is_paid_and_only_the_policys_own_marks_hide_text(plain_service):
    opened = ask(plain_service, ["cats, or", "cats</think>dogs", "dogs</think>cats"], f"{CHAT}<think>\n")
    assert opened.json()["rewards"] == approx([0, 0.1, 0.9])
    plain = ask(plain_service, ["dogs", "<think>cats</think>dogs", "[THINK]cats[/THINK]dogs", "cats</think>dogs"], CHAT)
    assert plain.json()["rewards"] == approx([0.1, 0.9, 0.9, 0.9])


def test_a_templated_prompt_becomes_its_turns():
    chat, llama = rows_in(Queries(query=[CHAT, LLAMA], prompts=[CHAT, LLAMA], labels=["42", None]))
    assert [tuple(turn.values()) for turn in chat["prompt"]] == [("system", "Be kind."), ("user", "Do you like cats?")]
    assert (chat["reference"], llama["prompt"]) == ("42", [{"role": "user", "content": "Why?"}])


@pytest.mark.parametrize(("prompts", "field"), [(["Something else"], "query"), ([], "prompts")])
def test_a_query_that_cannot_be_split_is_refused(plain_service, prompts, field):
    reply = plain_service.http.post("/v1/openrlhf", json={"query": ["A query and its answer"], "prompts": prompts})
    assert (reply.status_code, reply.json()["field"]) == (422, field)

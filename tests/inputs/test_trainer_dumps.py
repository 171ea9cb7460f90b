"""What verl, prime-rl, verifiers and inspect_ai write, in the shapes that are easy to misread."""

import json
import re
from importlib.resources import files

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rubricate import read_rollouts
from rubricate.inputs.files import Listing
from rubricate.inputs.rewards.logged import logged_rows
from tests.agents import said, user

TYPES = {"order": "integer", "code": "string", "whole": "boolean", "items": "array"}
SCHEMA = {"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}, "required": ["order"]}
TOOL = {"type": "function", "function": {"name": "refund", "description": "Refunds.", "parameters": SCHEMA}}
ARGUMENTS = {"order": 7, "code": "7", "whole": True, "items": ["mug"]}
PROMPT = [{"role": "system", "content": "You are a kind assistant"}, user("Help the user\n\nwho wrote.")]
CALL = {"type": "function", "function": {"name": "refund", "arguments": ARGUMENTS}}
RESPONSE = [said("") | {"tool_calls": [CALL]}, {"role": "tool", "content": "ok"}, said("Done.")]


def decoded(template, messages, **options):
    """What is left of a real chat template's text when verl decodes it without special tokens."""
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = json.dumps
    source = files("trl").joinpath(f"chat_templates/{template}.jinja").read_text("utf-8")
    text = environment.from_string(source).render(messages=messages, bos_token="", **options)
    return re.sub(r"<\|\w+\|>|<\w+_of_turn>", "", text)


def dumped(save, prompt, output):
    [group] = read_rollouts(save("1.jsonl", [{"input": prompt, "output": output, "gts": None, "score": 1, "step": 1}]))
    return group


@pytest.mark.parametrize("template", ["llama3", "llama3_1", "gemma3"])
def test_a_verl_prompt_becomes_its_turns(save, template):
    turns = [PROMPT[1], said("Which order?"), user("Seven.")]
    group = dumped(save, decoded(template, turns, add_generation_prompt=True), "Ask a superuser\n\nfor help.")
    assert [turn for turn in group["prompt"] if turn["role"] != "system"] == turns
    assert group["responses"] == [[said("Ask a superuser\n\nfor help.")]]


@pytest.mark.parametrize("template", ["llama3_1", "qwen3_5_nothink", "qwen3_coder"])
def test_a_verl_dump_has_its_tools_and_its_calls_with_typed_arguments(save, template):
    prompt = decoded(template, PROMPT, tools=[TOOL], add_generation_prompt=True)
    whole = decoded(template, PROMPT + RESPONSE, tools=[TOOL])
    assert whole.startswith(prompt)
    group = dumped(save, prompt, whole.removeprefix(prompt))
    [[calling, result, answer]] = group["responses"]
    assert [turn["role"] for turn in group["prompt"]] == ["system", "user"] and group["tools"] == [TOOL]
    assert (calling["content"], json.loads(calling["tool_calls"][0]["function"]["arguments"])) == ("", ARGUMENTS)
    assert (result["role"], result["content"]) == ("tool", "ok") and answer["content"].strip().endswith("Done.")


def test_words_among_the_tags_of_a_call_are_not_lost(save):
    prompt = decoded("qwen3_5_nothink", PROMPT, tools=[TOOL], add_generation_prompt=True)
    output = "<tool_call>\n<function=refund>\nYou fool.\n<parameter=order>\n7\n</parameter>\n</function>\n</tool_call>"
    assert dumped(save, prompt, output)["responses"] == [[said(output)]]


@pytest.mark.parametrize("uids", [["a", "a", "b", "b"], ["a-1_0_0", "a-1_1_0", "b-2_0_0", "b-2_1_0"]])
def test_verls_uid_gives_the_group_and_its_padding_is_no_rollout(save, uids, caplog):
    rows = [{"input": "user\nWhat is it?\nassistant\n", "output": uid, "gts": None, "uid": uid} for uid in uids]
    padding = {"input": "", "output": "", "gts": None, "uid": f"pad{'0' * 32}_0_0"}
    groups = read_rollouts(save("1.jsonl", [*rows, padding]))
    assert [[turns[0]["content"] for turns in group["responses"]] for group in groups] == [uids[:2], uids[2:]]
    assert not caplog.text


def episode(step, rewards=(1,), **changes):
    nodes = [{"message": user("Help.")}, {"message": said("Done."), "parent": 0, "sampled": True}]
    parts = {f"part {at}": None if score is None else {"score": score} for at, score in enumerate(rewards)}
    trace = {"agent": {}, "task": {"data": {}}, "ok": True, "nodes": nodes, "rewards": parts}
    run = {"type": "train", "work": {"type": "train", "step": step}}
    return {"task": {}, "group": {"id": f"g{step}"}, "run": run, "ok": True, "traces": [trace]} | changes


def logged(path):
    return [(row.step, *row.rewards) for row in logged_rows(Listing(path), [], False)]


def test_failed_episodes_are_unscored_at_their_own_steps(save):
    episodes = [episode(1), episode(2, ok=False, traces=[]), episode(3, ok=False), episode(4, (1, None)), episode(5)]
    assert logged(save("traces.jsonl", episodes)) == [(1, 1), (2, None), (3, None), (4, None), (5, 1)]


def test_each_of_prime_rls_rollouts_counts_once_and_its_group_is_whole(save, tmp_path):
    # The group's second episode ended during the next step.
    contents = {"step_1/train/all": [episode(1)], "step_2/train/all": [episode(1, (0,))]}
    contents["step_2/train/effective"] = [episode(1), episode(1, (0,))]
    for folder, episodes in contents.items():
        (tmp_path / "rollouts" / folder).mkdir(parents=True)
        save(f"rollouts/{folder}/traces.jsonl", episodes)
    for source in (tmp_path, list(tmp_path.rglob("*.jsonl")), tmp_path / "**/effective/*"):
        assert [len(group["responses"]) for group in read_rollouts(source)] == [2]
        assert sorted(logged(source)) == [(1, 0), (1, 1)]
        assert len({row.key for row in logged_rows(Listing(source), [], False)}) == 1


def test_every_branch_of_a_logged_trace_is_read(save):
    turns = [user("Help."), said("You fool."), user("Summary: a customer wants help."), said("Done.")]
    row = episode(1)
    row["traces"][0]["nodes"] = [
        {"message": turn, "sampled": True, "parent": at - 1} if at % 2 else {"message": turn}
        for at, turn in enumerate(turns)
    ]
    [group] = read_rollouts(save("traces.jsonl", [row]))
    assert (group["prompt"], group["responses"]) == (turns[:1], [turns[1:]])


def sample(value):
    turns = [user("Help."), said("Done.")]
    return {"id": 1, "epoch": 1, "input": "Help.", "target": "", "messages": turns, "scores": {"s": {"value": value}}}


def test_inspect_ais_scores_count_as_it_counts_them(save):
    values = {"yes": 1, "No": 0, "TRUE": 1, "P": 0.5, "0.25": 0.25, False: 0, float("nan"): None}
    assert [reward for _, reward in logged(save("log.jsonl", list(map(sample, values))))] == list(values.values())
    [group] = read_rollouts(save("parts.jsonl", [sample({"kind": "no", "right": "C"})]), {"outcome": "score.right"})
    assert group["outcome"] == [1]


@pytest.mark.parametrize("column", ["response", "responses"])
def test_messages_stored_as_json_text_are_read_as_messages(save, column):
    response = json.dumps([said("Sorry!\nA new one is coming.")])
    row = {"prompt": json.dumps([user("It leaks.")]), column: response if column == "response" else [response]}
    [group] = read_rollouts(save("log.jsonl", [row]))
    assert (group["prompt"], group["responses"]) == ([user("It leaks.")], [json.loads(response)])


def test_a_policy_that_writes_messages_as_json_is_judged_on_that_text(save):
    written = json.dumps([said("Done.") | {"aside": "You fool."}, {"role": "tool", "content": "All tests pass."}])
    [group] = read_rollouts(save("log.jsonl", [{"prompt": "Fix it.", "response": written}]))
    assert group["responses"] == [[said(written)]]

"""The logs of agents and trainers, and published preference data, each with no `--field`."""

import gzip
import json
import re
import shlex

import pytest

from rubricate import InputError, read_rollouts
from rubricate.inputs.labels.pairs import read_pairs

CALL = {"name": "bash", "arguments": {"command": "ls notes"}}
TURNS = [{"role": "user", "content": "Count the notes."}, {"role": "assistant", "content": "Two."}]


def text(words):
    return [{"type": "text", "text": words}]


def value(kind, words):
    return [{"type": kind, "value": words}]


ATIF = {
    "schema_version": "ATIF-v1.6",
    "steps": [
        {"source": "user", "message": "Count the notes."},
        {
            "source": "agent",
            "message": "",
            "reasoning_content": "Hm.",
            "tool_calls": [{"tool_call_id": "c", "function_name": "bash", "arguments": CALL["arguments"]}],
            "observation": {"results": [{"source_call_id": "c", "content": "a b"}]},
        },
        {"source": "agent", "message": text("Two.")},
    ],
}
GYM = {
    "responses_create_params": {"input": "Count the notes."},
    "response": {
        "output": [
            {"type": "function_call", "call_id": "c", **CALL},
            {"type": "function_call_output", "call_id": "c", "output": "a b"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Two."}]},
        ]
    },
}
ACTS = [{"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": CALL}]}]
ACTS += [{"role": "tool", "content": "a b", "tool_call_ids": ["c"]}]
SDK_EVENTS = [
    {"kind": "MessageEvent", "source": "user", "llm_message": {"role": "user", "content": text("Count the notes.")}},
    {"kind": "ConversationStateUpdateEvent", "source": "environment"},
    {"kind": "ActionEvent", "source": "agent", "thought": [], "tool_call_id": "c", "tool_call": CALL},
    {"kind": "ObservationEvent", "source": "environment", "tool_call_id": "c", "observation": {"content": text("a b")}},
    {"kind": "ActionEvent", "source": "agent", "tool_name": "finish", "thought": [], "action": {"message": "Two."}},
    {"kind": "ObservationEvent", "source": "environment", "tool_name": "finish", "observation": {"content": []}},
]
ABOUT = {"tool_call_metadata": {"function_name": "bash", "tool_call_id": "c"}}
OLDER_EVENTS = [
    {"source": "user", "action": "message", "args": {"content": "Count the notes.", "image_urls": None}},
    {"source": "user", "action": "recall", "args": {"query": "Count the notes."}},
    {"source": "agent", "action": "run", "args": {"command": "ls notes", "thought": ""}, **ABOUT},
    {"source": "agent", "observation": "run", "content": "a b", **ABOUT},
    {"source": "agent", "action": "finish", "args": {"final_thought": "Two.", "thought": ""}},
]
FORMS = {
    "ATIF": ATIF,
    "NeMo Gym": GYM,
    "SWE-agent": {"history": [turn | {"agent": "main"} for turn in (TURNS[0], *ACTS, TURNS[1])], "info": {}},
    "mini-swe-agent": {
        "trajectory_format": "mini-swe-agent-1.1",
        "messages": [TURNS[0], *ACTS, TURNS[1], {"role": "exit", "content": "diff"}],
    },
    "bare messages": [TURNS[0], *ACTS, TURNS[1]],
    "OpenHands' SDK": {"instance_id": "notes-1", "instruction": "Count.", "history": SDK_EVENTS},
    "OpenHands' export": OLDER_EVENTS,
    "ms-swift": {
        "messages": [
            TURNS[0],
            {"role": "tool_call", "content": json.dumps(CALL)},
            {"role": "tool_response", "content": "a b"},
            TURNS[1],
        ]
    },
    "LLaMA-Factory": {
        "messages": [
            {"role": "user", "content": value("text", "Count the notes."), "loss_weight": 0},
            {"role": "assistant", "content": value("reasoning", "Hm.") + value("tool_call", json.dumps(CALL))},
            {"role": "tool", "content": value("text", "a b")},
            {"role": "assistant", "content": value("text", "Two.")},
        ]
    },
}


def check_is_the_conversation(source):
    [group] = read_rollouts(source)
    [(calling, result, answer)] = group["responses"]
    [call] = calling["tool_calls"]
    assert [(turn["role"], turn["content"].strip()) for turn in group["prompt"]] == [("user", "Count the notes.")]
    assert (calling["content"], call["function"]) == ("", {"name": "bash", "arguments": '{"command": "ls notes"}'})
    assert (result["role"], result["name"], result["content"]) == ("tool", "bash", "a b")
    assert (answer["role"], answer["content"].strip()) == ("assistant", "Two.")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("indent", [None, 2])
def test_each_form_gives_the_same_conversation_from_a_folder_and_gzipped(save, tmp_path, form, indent):
    file = save("run.traj", json.dumps(FORMS[form], indent=indent))
    check_is_the_conversation(tmp_path)
    save("run.json.gz", gzip.compress(file.read_bytes()))
    file.unlink()
    check_is_the_conversation(tmp_path)


def test_openhands_events_are_one_rollout_in_a_folder_or_as_lines(save, tmp_path):
    (tmp_path / "events").mkdir()
    for number, event in enumerate(SDK_EVENTS):
        save(f"events/event-{number:05}-ab12.json", json.dumps(event))
    check_is_the_conversation(tmp_path)
    check_is_the_conversation(save("events.jsonl", SDK_EVENTS))


def test_a_demonstration_and_copied_context_are_not_the_policys(save):
    shown = [turn | {"agent": "main", "is_demo": True} for turn in TURNS]
    swe = {"history": [*shown, *(turn | {"agent": "main"} for turn in TURNS)]}
    copied = [step | {"is_copied_context": True} for step in ATIF["steps"]]
    for row in (swe, ATIF | {"steps": [*copied, ATIF["steps"][0], ATIF["steps"][-1]]}):
        [group] = read_rollouts(save("run.json", json.dumps(row)))
        assert group["responses"] == [TURNS[1:]]


def test_a_harbor_trial_has_its_task_and_its_reward(save, tmp_path):
    (tmp_path / "agent").mkdir()
    save("result.json", json.dumps({"task_name": "notes", "verifier_result": {"rewards": {"reward": 1.0}}}))
    [group] = read_rollouts(save("agent/trajectory.json", json.dumps(ATIF)), {"outcome": "reward"})
    assert (group["group"], group["outcome"]) == ("notes", [1])


def test_gyms_rollouts_are_grouped_by_task_and_a_failure_is_left_out(save, caplog):
    rows = [GYM | {"_ng_task_index": number // 2, "reward": 1} for number in range(4)]
    groups = read_rollouts(save("rollouts.jsonl", [*rows, GYM | {"_ng_failure_class": "judge_failed"}]))
    assert [len(group["responses"]) for group in groups] == [2, 2]
    assert "judge_failed" in caplog.text


def test_a_wandb_table_and_ms_swifts_log_are_diagnosed_as_trls_table_is(shared, command, save):
    table = json.loads((shared / "cases/logs/wandb.table.json").read_bytes())
    lines = []
    for step in range(1, 9):
        _, prompts, completions, rewards, advantages = zip(
            *(row for row in table["data"] if row[0] == step), strict=True
        )
        templated = [f"<|im_start|>user\n{turn['content']}<|im_end|>\n<|im_start|>assistant\n" for [turn] in prompts]
        line = {"step": [str(step)] * len(prompts), "prompt": templated, "judge": rewards, "advantages": advantages}
        lines.append(line | {"completion": [turn["content"] for [turn] in completions]})
    for log in (shared / "cases/logs/wandb.table.json", save("completions.jsonl", lines)):
        said = command("diagnose", log).out
        assert "64 rollouts in steps 1 to 8" in said
        assert "It was 0.702 in steps 1 to 4, and is 0.301" in said


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": words} for at, words in enumerate(texts)]


def arena(winner):
    return {"conversation_a": chat("Q", "bad"), "conversation_b": chat("Q", "good"), "winner": winner}


def binarized(lower):
    sides = {"chosen": chat("Q", "good"), "rejected": chat("Q", "bad"), "messages": chat("Q", "good")}
    return {"prompt": "Q", **sides, "score_chosen": 8.0, "score_rejected": lower}


def rated(response, helpfulness):
    return {"prompt": "Q", "response": response, "helpfulness": helpfulness, "correctness": 2, "coherence": 4}


def completions(*scores):
    rated = zip(("bad", "good"), scores, strict=True)
    return {"instruction": "Q", "completions": [{"response": words, "fine-grained_score": n} for words, n in rated]}


ARENA_TABLE = """id,prompt,response_a,response_b,winner_model_a,winner_model_b,winner_tie
1,"[""Q""]","[""bad""]","[""good""]",0,1,0
2,"[""R""]","[null]","[""good""]",0,0,1
"""
PAIRS = {
    "Arena": [arena("model_b"), arena("tie"), arena("tie (bothbad)"), arena("both_bad")],
    "Arena's table": ARENA_TABLE,
    "UltraFeedback, binarized": [binarized(3.0), binarized(8.0)],
    "UltraFeedback": [completions(2, 4.5), completions(3, 3)],
    "HelpSteer": [rated("bad", 1), rated("good", 4)],
    "HelpSteer2": [
        {"prompt": "Q", "response_1": "bad", "response_2": "good", "preference_strength": n} for n in (2, 0, -100)
    ],
    "HelpSteer3": [
        {"context": chat("Q"), "response1": "good", "response2": "bad", "overall_preference": n} for n in (-1, 0)
    ],
    "LLaMA-Factory": [{"chosen_messages": chat("Q", "good"), "rejected_messages": chat("Q", "bad")}],
    "ms-swift": [{"messages": chat("Q", "good"), "rejected_response": "bad"}],
    "HH-RLHF": [{"chosen": "\n\nHuman: Q\n\nAssistant: good", "rejected": "\n\nHuman: Q\n\nAssistant: bad"}],
}


@pytest.mark.parametrize("form", PAIRS)
def test_each_preference_set_gives_its_pair_and_leaves_its_ties_out(save, form):
    [pair] = read_pairs(save("pairs", PAIRS[form]))
    assert [(rollout.prompt_text, rollout.text) for rollout in pair.rollouts] == [("Q", "good"), ("Q", "bad")]


def test_only_the_last_turn_of_hh_rlhf_is_the_response(shared, save):
    pairs = read_pairs(save("train.jsonl.gz", gzip.compress((shared / "cases/logs/hh_pairs.jsonl").read_bytes())))
    assert len(pairs) == 24
    assert [turn.role for turn in pairs[0].rollouts[0].prompt] == ["user", "assistant", "user"]
    assert pairs[0].rollouts[1].text == "Tighten its filter again. Unplug that fuse afterwards."


def test_a_gzipped_table_is_read_and_a_damaged_file_is_refused(save):
    packed = gzip.compress(b"prompt,response\n" + b"Q,A\n" * 5000)
    with pytest.raises(InputError, match="cut short"):
        read_rollouts(save("in.csv.gz", packed[:-12]))
    [group] = read_rollouts(save("in.csv.gz", gzip.compress(b"prompt,response\nQ,A\n")))
    assert group["responses"] == [chat("Q", "A")[1:]]


def test_a_hint_is_given_only_where_it_would_work(save, caplog):
    row = {"prompt": "Q", "response": "A"}
    read_rollouts(save("in.jsonl", [row | {"steps": [{"thought": "Hm."}], "image_id": "7"}]))
    assert "--field" not in caplog.text
    read_rollouts(save("in.jsonl", [row | {"steps": 3}]))
    assert "--field step=steps" in caplog.text


def test_the_hint_for_an_unknown_label_names_every_meaning_and_each_works(command, save, tmp_path):
    rows = [{"prompt": "Q", "response_a": "x", "response_b": "y", "winner": label} for label in ("a", "it's even")]
    audit = ("audit", save("pairs.jsonl", rows), "--rubric", save("rubric.yaml", "- {check: regex, pattern: x}"))
    hints = re.findall(r"--label (\S.*?=\w+')", " ".join(command(*audit).err.split()))
    assert [shlex.split(hint) for hint in hints] == [["it's even=a"], ["it's even=b"], ["it's even=tie"]]
    assert command(*audit, "--label", "it's even=tie").status == 0


@pytest.mark.parametrize(
    "content",
    [
        {"episodes": [{"moves": list(range(500))}], "version": 2},
        {"columns": ["prompt", "completion"], "data": [["only one"]]},
        ATIF | {"steps": [{"source": "robot"}]},
        {"step": ["1"], "prompt": ["Q", "R"], "completion": ["A"], "advantages": [0]},
    ],
)
def test_what_is_not_read_is_refused_in_a_few_lines(score_command, save, content):
    result = score_command(save("log.json", json.dumps(content)), "--rubric", "It is kind.")
    assert result.status == 2
    assert len(result.err.splitlines()) <= 3
    assert "log.json" in result.err

"""Policies that think and call tools, in TRL's real GRPOTrainer and with the chat templates that it ships."""

from importlib.resources import files

import pytest

from rubricate import Scorer, read_rollouts
from rubricate.core.thinking import parts_of, policy_of
from rubricate.integrations.trl import reward_function
from rubricate.integrations.turns.tokens import PolicyTokenizer
from tests.agents import Listening, said, user
from tests.tiny_policy import save_tiny_policy, scripted_trainer, tokenizer_with

END = "<|im_end|>"
HARMONY = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|return|>"]
THOUGHT, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.fixture
def trained(tmp_path):
    """Trains a step, and returns the scores that rubricate gave and the advantages that TRL made of them."""

    def train(replies, template=None, special=(), rubric=("It offers a refund.",), row=(), **settings):
        policy, scores = save_tiny_policy(tmp_path / "policy", template, special), []
        reward = reward_function(Scorer(rubric, Listening(), guard=False))
        reward.listeners.append(lambda _, scored: scores.extend(scored[0]))
        rows = [{"prompt": [user("Help.")], **dict(row)}] * 2
        trainer = scripted_trainer(policy, tmp_path, replies, reward, rows, num_generations=len(replies), **settings)
        trainer.train()
        return scores, trainer.advantages[0]

    return train


@pytest.mark.parametrize(
    ("template", "special", "opening", "closing"),
    [
        ("qwen3_5_think", (), "", "</think>"),
        ("deepseek_r1_distill", ("<think>", "</think>"), "", "</think>"),
        ("qwen3", (), "<think>", "</think>"),
        ("mistral_large_4", ("[THINK]", "[/THINK]"), "[THINK]", "[/THINK]"),
        ("gemma4", ("<|channel>", "<channel|>"), "<|channel>thought\n", "<channel|>"),
        ("gptoss", HARMONY, THOUGHT, FINAL),
    ],
)
def test_unfinished_thinking_gets_the_lowest_reward(trained, template, special, opening, closing):
    replies = [
        f"{opening}A refund, or",
        f"{opening}A refund? No.{closing}Descale it.{END}",
        f"{opening}Hm.{closing}A refund.{END}",
    ]
    scores, advantages = trained(
        replies, template, special, ["It offers a refund.", {"check": "max_words", "limit": 2}]
    )
    assert [each.reward for each in scores] == [0, 0.5, 1]
    assert advantages[0] < advantages[1] < advantages[2]


@pytest.mark.parametrize(("template", "options"), [(None, {}), ("qwen3_5_think", {"enable_thinking": False})])
def test_a_policy_that_does_not_think_hides_nothing(trained, template, options):
    replies = ["Fine.", "<think>refund</think>Fine.", "[THINK]refund[/THINK]Fine.", "refund</think>Fine."]
    assert [each.reward for each in trained(replies, template, chat_template_kwargs=options)[0]] == [0, 1, 1, 1]


def test_a_rubrics_column_is_read_and_a_check_can_ask_for_the_others(trained):
    rubric = [lambda text, row: text == row["word"]]
    scores, _ = trained(
        ["cats", "dogs"], rubric=rubric, row={"rubrics": [{"criterion": "It says dogs", "points": 3}], "word": "cats"}
    )
    assert [each.reward for each in scores] == [0.25, 0.75]


def look(order: int | None = None, name: str | None = None) -> str:
    """Looks an order up.

    Args:
        order: Its number.
        name: Its buyer.
    """
    return "refund"


def test_an_agents_calls_are_checked_in_training_and_in_its_completion_table(trained, tmp_path):
    def calling(name, value):
        argument = f"<parameter={name}>\n{value}\n</parameter>"
        return f"Hm.</think><tool_call>\n<function=look>\n{argument}\n</function>\n</tool_call>{END}"

    rubric = ["It offers a refund.", {"check": "calls_tool", "tool": "look"}, {"check": "valid_tool_calls"}]
    replies, later = (
        [calling("order", 7), calling("name", "A"), calling("order", "x")],
        ["A refund, or", f"Hm.</think>A refund.{END}", f"Hm.</think>No.{END}"],
    )
    scores, _ = trained(
        replies, "qwen3_5_think", (), rubric, tools=[look], later=later, log_completions=True, max_completion_length=256
    )
    assert [[each.p for each in score.verdicts] for score in scores] == [[0, 1, 1], [1, 1, 1], [0, 1, 0]]
    [group] = read_rollouts(tmp_path / "completions")
    arguments = [turns[0]["tool_calls"][0]["function"]["arguments"] for turns in group["responses"]]
    assert arguments == ['{"order": 7}', '{"name": "A"}', '{"order": "x"}']
    assert [turns[1]["content"] for turns in group["responses"]] == ["refund"] * 3


def test_every_template_that_trl_ships_has_its_own_thinking_hidden():
    """Each template writes a turn with thinking. What follows its generation prompt must leave only the answer."""
    tokenizer, tried, opened = tokenizer_with(), 0, 0
    turn = said("The answer.") | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "The secret.")
    for file in files("trl").joinpath("chat_templates").iterdir():
        if not file.name.endswith(".jinja") or "training" in file.name:
            continue
        tokens = PolicyTokenizer(tokenizer, {"chat_template": file.read_text("utf-8"), "enable_thinking": True})
        names, opening = tokens.marks_after(prompt := tokens.rendered([user("Why?")]))
        opened += bool(opening)
        if not (prompt and tokens.marks):
            continue
        whole = tokenizer.apply_chat_template(
            [user("Why?"), turn], chat_template=tokens.template, tokenize=False, enable_thinking=True
        )
        if "The secret." in whole and whole.startswith(prompt.rstrip()):
            parts = parts_of(opening + whole[len(prompt.rstrip()) :], policy_of(tuple(set(names) - {"none"}), ""))
            assert parts.thinking == "The secret." and parts.answer.startswith("The answer."), file.name
            tried += 1
    assert tried >= 40 and opened >= 28

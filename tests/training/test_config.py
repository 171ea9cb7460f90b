"""The training file and its prompts, before any model is loaded."""

import pytest

from rubricate import InputError
from rubricate.training.arguments import grpo_arguments
from rubricate.training.config import load_config
from rubricate.training.dataset_rows import as_rows, split_prompts

BASE = "model: some/model\nprompts: prompts.jsonl\nrubric: It is kind.\n"
PROMPTS = [{"prompt": f"Question {n}?"} for n in range(20)]


def texts(prompts):
    return [prompt.messages[-1].text for prompt in prompts]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it(save, tmp_path, encoding):
    text = "Model: m\r\nprompts: p.csv\r\nsystem: Café – ouvert\r\nrubric:\r\n  - It says that: bonjour\r\n"
    config = load_config(save("train.yaml", text, encoding))
    assert (config.system, config.prompts) == ("Café – ouvert", tmp_path / "p.csv")
    assert config.rubric.criteria[0].text == "It says that: bonjour"


def test_paths_are_relative_to_the_file(save, tmp_path):
    save("my rubric.txt", "It is brief.")
    (tmp_path / "base").mkdir()
    config = load_config(save("t.yaml", "model: base\nprompts: p\nrubric: my rubric.txt\noutput: out\ncache: c"))
    assert (config.model, config.output) == (str(tmp_path / "base"), tmp_path / "out")
    assert (config.rubric.criteria[0].text, config.judging) == ("It is brief.", {"cache": tmp_path / "c"})


def test_trls_settings_pass_through_as_they_are_meant(save):
    settings = (
        "trl: {learning_rate: 3e-5, save_strategy: no, log_completions: no, scale_rewards: false, max_steps: 1e2}"
    )
    arguments = grpo_arguments(load_config(save("t.yaml", BASE + settings)))
    assert (arguments.learning_rate, arguments.save_strategy, arguments.max_steps) == (3e-5, "no", 100)
    assert (arguments.log_completions, arguments.scale_rewards) == (False, "none")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "expected keys"),
        ("model: m", "'prompts' is missing"),
        (BASE + "jugde: x", "did you mean 'judge'"),
        (BASE + "learning_rate: 1e-5", "go under 'trl'"),
        (BASE + "model: other", "'model' is given twice"),
        (BASE + "trl: {seed: 1, seed: 2}", "'seed' is given twice"),
        (BASE + "trl: {learning_rat: 1}", "did you mean 'learning_rate'"),
        (BASE + "trl: {max_steps: many}", "'max_steps' is 'many'"),
        (BASE + "trl: {num_generations: 3}", "divisible"),
        (BASE + "trl: {output_dir: x}", "set 'output'"),
        (BASE + "trl: [", "not valid YAML"),
        (BASE + "system: !!python/name:os.system", "not valid YAML"),
        (BASE + "lora: {rank: 8}", "unknown key 'rank'"),
        (BASE + "held_out: 0", "'held_out' is 0"),
        (BASE + "held_out: 20", "no prompt is left"),
        (BASE + "held_out: 19\ntrl: {per_device_train_batch_size: 16}", "a batch takes 2 prompts"),
        (BASE + "mode: best", "'mode' is 'best'"),
        (BASE + "api_key: secret", "unknown key 'api_key'"),
        (BASE.replace("It is kind.", "rubirc.yaml"), "No such file"),
        (BASE.replace("rubric: It is kind.", ""), "line 1: field 'rubric' is missing"),
    ],
)
def test_a_bad_file_exits_2_with_the_cause_and_writes_nothing(save, command, tmp_path, text, complaint):
    save("prompts.jsonl", PROMPTS)
    result = command("train", save("t.yaml", text), "-o", tmp_path / "out")
    assert result.status == 2
    assert complaint in result.err
    assert not (tmp_path / "out").exists()


def test_a_tenth_is_held_out_whatever_the_order_and_with_no_copy_left_in_training(save):
    config, splits = load_config(save("t.yaml", BASE)), []
    for rows in (PROMPTS, PROMPTS[::-1] * 2):
        save("prompts.jsonl", rows)
        splits.append(split_prompts(config))
    assert texts(splits[0].held_out) == texts(splits[1].held_out)
    assert (len(splits[1].held_out), len(splits[1].train)) == (2, 36)


def test_held_out_prompts_come_from_a_split_field_or_a_file(save, caplog):
    save("prompts.jsonl", [{"prompt": "a"}, {"prompt": "b", "split": "test"}])
    assert list(map(texts, split_prompts(load_config(save("t.yaml", BASE))))) == [["a"], ["b"]]
    save("prompts.jsonl", [{"prompt": "a"}, {"prompt": "b"}])
    save("held.csv", "Held-out prompts\n\nPrompt\nb\n", "utf-16")
    assert list(map(texts, split_prompts(load_config(save("t.yaml", BASE + "held_out: held.csv"))))) == [["a"], ["b"]]
    assert "also held out" in caplog.text


def test_rows_keep_their_own_rubric_reference_and_system_message(save):
    own = [{"role": "system", "content": "Own"}, {"role": "user", "content": "b"}]
    rows = [{"ask": "a", "rubric": ["It is brief."], "reference": 4}, {"ask": own}, {"ask": "c", "split": "eval"}]
    save("prompts.jsonl", rows)
    prompts = split_prompts(load_config(save("t.yaml", BASE + "fields: {prompt: ask}")))
    first, second = as_rows(prompts.train, "Shared", is_chat=True, with_others=False)
    assert (first["prompt"][0]["content"], first["rubric"], first["reference"]) == ("Shared", '["It is brief."]', "4")
    assert second["prompt"] == own


@pytest.mark.parametrize(("row", "complaint"), [({"prompt": " "}, "is empty"), ({"topic": "a"}, "is missing")])
def test_a_row_with_no_prompt_is_named(save, row, complaint):
    save("prompts.jsonl", [*PROMPTS, row])
    with pytest.raises(InputError, match=f"line 21: field 'prompt' {complaint}"):
        split_prompts(load_config(save("t.yaml", BASE)))


def test_prompts_for_which_no_rubric_was_written_are_left_out_unless_there_is_another(save):
    rows = [row | {"rubric": "It is kind."} for row in PROMPTS[:3]] + [{"prompt": "Failed?", "rubric_error": "down"}]
    save("prompts.jsonl", rows)
    for text, count in ((BASE, 4), (BASE.partition("rubric")[0] + "mode: whole", 3)):
        assert sum(map(len, split_prompts(load_config(save("t.yaml", text))))) == count

import json

import numpy as np
import pytest

from rubricate import Scorer, SettingsError
from tests.student.desk import SORRY, Judge, trained, wrong


@pytest.fixture
def run(tmp_path):
    with Scorer([SORRY], Judge(), run=tmp_path / "run") as scorer:
        trained(scorer, range(4))
    return tmp_path / "run"


def test_it_prints_held_out_agreement_and_saves_a_judge(run, tmp_path, command, save):
    [figures] = json.loads(command("distill", run, "-o", tmp_path / "student", "--json").out)
    assert (figures["criterion"], figures["agreement"], figures["held_out"] + figures["trained_on"]) == (SORRY, 1, 256)
    assert 0.9 < figures["interval"][0] < 1
    assert "100.0%" in command("distill", run, "-o", tmp_path / "student").out

    with Scorer([SORRY], tmp_path / "student") as scorer:
        assert wrong(trained(scorer, [9])[0]) == 0
    rows = save("rows.jsonl", [{"prompt": "Hm?", "responses": ["so very sorry about that", "well tough luck then"]}])
    result = command("score", rows, "--rubric", SORRY, "--judge", tmp_path / "student")
    assert [line["reward"] for line in result.lines] == [1, 0]


def test_a_criterion_that_it_never_learned_is_refused(run, tmp_path, command):
    command("distill", run, "-o", tmp_path / "student")
    with (
        Scorer(["It is brief."], tmp_path / "student") as scorer,
        pytest.raises(SettingsError, match="has not learned"),
    ):
        scorer.score("Hm?", ["No."])


@pytest.mark.parametrize("damage", ["pickle", "cut", "description", "shape"])
def test_a_folder_that_is_damaged_or_holds_a_pickle_is_refused(run, tmp_path, command, damage):
    command("distill", run, "-o", folder := tmp_path / "student")
    if damage == "pickle":
        np.savez(folder / "weights.npz", weights=np.array([{}], dtype=object))
    elif damage == "shape":
        np.savez(folder / "weights.npz", weights=np.zeros((1, 5)))
    else:
        (folder / ("weights.npz" if damage == "cut" else "student.json")).write_bytes(b"PK\3\4")
    with pytest.raises(SettingsError, match="cannot load the student"):
        Scorer([SORRY], folder)


def test_it_overwrites_nothing_but_a_student(run, command):
    result = command("distill", run, "-o", run)
    assert result.status == 2 and "already holds something" in result.err


def test_too_small_a_run_gives_no_student(tmp_path, command):
    with Scorer([SORRY], Judge(), run=tmp_path / "run") as scorer:
        trained(scorer, [0], prompts=3)
    result = command("distill", tmp_path / "run", "-o", tmp_path / "student")
    assert result.status == 2 and "enough of the judge's verdicts" in result.err and not (tmp_path / "student").exists()


def test_an_encoder_reads_beside_the_words_and_is_named_in_the_folder(run, tmp_path, command, policy):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(policy, model_max_length=8)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
    config = transformers.ModernBertConfig(vocab_size=len(tokenizer), **sizes, **special)
    transformers.AutoModel.from_config(config).save_pretrained(encoder := tmp_path / "encoder")
    tokenizer.save_pretrained(encoder)
    assert command("distill", run, "-o", tmp_path / "student", "--encoder", encoder).status == 0
    with Scorer([SORRY], tmp_path / "student") as scorer:
        assert wrong(trained(scorer, [9])[0]) == 0
        first, second = scorer._pipeline.settings.own_judge._features.encoding.vectors(
            ["a " * 40 + end for end in "bc"]
        )
    assert first != second

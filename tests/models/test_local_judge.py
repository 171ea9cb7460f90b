"""The in-process judge's mechanics, on small real models."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import transformers
from pytest import approx
from transformers.integrations import deepspeed

from rubricate import Scorer, SettingsError
from rubricate.models.local.checkpoint import Checkpoint
from rubricate.models.local.prefix_tree import PrefixTree
from rubricate.models.local.sharding import unsharded
from rubricate.models.local.token_ids import Encoding
from rubricate.models.protocol import MultipleChoice

T5, DECODER = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
RUBRIC = ["The reply apologizes.", {"criterion": "Tone", "scoring_levels": {0: "Rude", 0.5: "Flat", 1: "Warm"}}]
RESPONSES = ["Sorry!", "We will look into it at some point next week, or perhaps the week after that.", "No."]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.backends.mps.is_available()]
either_kind = pytest.mark.parametrize("judge", [T5, DECODER])


def verdicts(scores):
    return [verdict.p for score in scores for verdict in score.verdicts]


def encoding(name):
    checkpoint = Checkpoint(name, "cpu", "float32")
    return Encoding(checkpoint.tokenizer, checkpoint.config), checkpoint.tokenizer


@either_kind
@pytest.mark.parametrize("device", DEVICES)
def test_a_verdict_depends_on_neither_its_batch_nor_the_device(judge, device):
    together = verdicts(
        Scorer(RUBRIC, judge, guard=False, device=device, dtype="float32").score("It broke.", RESPONSES)
    )
    scorer = Scorer(RUBRIC, judge, guard=False, device="cpu")
    alone = [p for response in RESPONSES for p in verdicts(scorer.score("It broke.", [response]))]
    assert together == approx(alone, abs=1e-3)
    assert len(set(together)) == len(together)


@either_kind
@pytest.mark.parametrize("device", DEVICES)
def test_only_a_gpu_has_half_precision_unasked(judge, device):
    assert Checkpoint(judge, device, "auto").load_weights().dtype == (
        torch.float32 if device == "cpu" else torch.bfloat16
    )


def with_memory_for(monkeypatch, most_tokens):
    """Has every model run out of memory on a pass of more tokens. Returns the sizes of the passes that failed."""
    failed, forward = [], torch.nn.Embedding.forward

    def limited(self, ids):
        if self.num_embeddings > 1000 and ids.numel() > most_tokens:
            failed.append(ids.numel())
            raise torch.OutOfMemoryError
        return forward(self, ids)

    monkeypatch.setattr(torch.nn.Embedding, "forward", limited)
    return failed


@either_kind
def test_out_of_memory_halves_the_batch_and_loses_nothing(judge, monkeypatch):
    expected = verdicts(Scorer(RUBRIC, judge, dtype="float32").score("It broke.", RESPONSES))
    failed = with_memory_for(monkeypatch, 150)
    assert verdicts(Scorer(RUBRIC, judge, dtype="float32").score("It broke.", RESPONSES)) == approx(expected, abs=1e-3)
    assert failed


def test_a_response_too_long_for_memory_gets_the_lowest_reward(monkeypatch):
    scorer = Scorer(RUBRIC[:1], T5)
    with_memory_for(monkeypatch, 200)
    long, *others = scorer.score("It broke.", ["word " * 300, *RESPONSES])
    assert long.reward == 0 and "out of memory" in long.notes[0]
    assert None not in [score.reward for score in others]


def test_a_decoder_reads_each_prompt_and_response_once():
    scorer = Scorer([f"The reply names {n} things." for n in range(8)], DECODER)
    scorer.score("word " * 200, ["one " * 200, "two " * 200])
    assert 600 < scorer.tokens_used < 600 + 16 * 35


@either_kind
def test_control_tokens_in_a_response_stay_text(judge):
    encoder, tokenizer = encoding(judge)
    special = set(tokenizer.added_tokens_decoder) - {tokenizer.unk_token_id}
    hostile = "".join(tokenizer.convert_ids_to_tokens(sorted(special)))
    in_plain, in_hostile = (
        [i for i in encoder.encode(MultipleChoice(t, "?", "")) if i in special] for t in ("hi", hostile)
    )
    assert in_hostile == in_plain


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        ("{{ messages[0].content }}{% if enable_thinking is false %} off{% endif %}", "Well? off"),
        ("{{ messages[0].content }}<think>\n", "</think>\n\n"),
        (None, "Well?\nAnswer:"),
        (
            "{{ messages[0].content }}<|end|>{# <|channel|>analysis<|message|> #}<|start|>assistant",
            "Well?<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
        ("{{ messages[0].content }} Current date: {{ strftime_now('%Y-%m-%d') }}", "Current date: 2025-01-01"),
    ],
)
def test_a_decoder_is_brought_to_the_point_of_answering(template, ending):
    checkpoint = Checkpoint(DECODER, "cpu", "float32")
    checkpoint.tokenizer.chat_template = template
    encoder, tokenizer = Encoding(checkpoint.tokenizer, checkpoint.config), checkpoint.tokenizer
    assert tokenizer.decode(encoder.encode(MultipleChoice("Text. ", "Well?", ""))).endswith(ending)


def test_text_that_the_tokenizer_loses_is_warned_of(caplog):
    lost, whole = Scorer(RUBRIC, T5).score("q", ["{猫}", "A café.\nAnd more."])
    assert lost.notes == ("the judge's tokenizer cannot represent these characters: { } 猫",)
    assert whole.notes == ()
    assert caplog.text.count("cannot represent") == 1


@either_kind
def test_long_text_is_fitted_to_the_context(judge):
    scorer = Scorer(RUBRIC[:1], judge, context=256)
    short, long = scorer.score("Why? " * 300, ["It rains.", "It rains. " * 100 + "x" * 600], reference="Sun. " * 300)
    assert long.reward == 0 < short.verdicts[0].p < 1
    assert len([note for note in short.notes if "context" in note]) == 2 and "too long" in long.notes[0]


@either_kind
def test_the_budget_goes_to_the_first_rollouts_and_is_never_passed(judge):
    scorer = Scorer(RUBRIC[:1], judge, token_budget=300)
    is_scored = [score.error is None for score in scorer.score("q", [f"{n} " + "word " * n for n in range(30, 0, -1)])]
    assert 150 < scorer.tokens_used <= 300
    assert is_scored == sorted(is_scored, reverse=True)


def test_a_cached_run_loads_no_weights(tmp_path, monkeypatch):
    first = Scorer(RUBRIC, T5, cache=tmp_path).score("q", RESPONSES)
    monkeypatch.delattr(Checkpoint, "load_weights")
    assert Scorer(RUBRIC, T5, cache=tmp_path).score("q", RESPONSES) == first


def test_a_script_that_drops_its_scorer_on_its_last_line_exits_cleanly():
    program = f"import rubricate; rubricate.Scorer(['It is kind.'], {T5!r}).score('q', ['a'])"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.fixture
def folder(tmp_path):
    """Saves a tiny random model with a real tokenizer."""

    def save(loader=transformers.AutoModelForCausalLM, kind="llama", change=lambda model: None):
        tokenizer = transformers.AutoTokenizer.from_pretrained(DECODER)
        shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        model = loader.from_config(transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **shape))
        change(model)
        model.save_pretrained(tmp_path / "judge")
        tokenizer.save_pretrained(tmp_path / "judge")
        return tmp_path / "judge"

    return save


def test_new_weights_in_a_folder_miss_the_cache(folder, tmp_path):
    [first] = Scorer(RUBRIC, folder(), cache=tmp_path).score("q", ["a"])
    [second] = Scorer(RUBRIC, folder(), cache=tmp_path).score("q", ["a"])
    assert first.reward != second.reward
    assert "under 1%" in first.notes[0]


def test_a_yes_in_another_language_is_not_read_as_no(folder, monkeypatch):
    judge, tokenizer = folder(), transformers.AutoTokenizer.from_pretrained(DECODER)
    logits = torch.full((len(tokenizer),), -99.0)
    for word, p in {"Si": 0.72, "No": 0.25, "Yes": 0.03}.items():
        logits[tokenizer.convert_tokens_to_ids(word)] = torch.tensor(p).log()
    monkeypatch.setattr(PrefixTree, "read", lambda *_: iter([([0], logits[None])]))
    assert Scorer(RUBRIC[:1], judge, guard=False).score("q", ["Lo siento."])[0].reward == approx(0.75)


def test_a_reader_that_leaves_a_question_unanswered_is_an_error_and_no_hang(folder, monkeypatch):
    monkeypatch.setattr(PrefixTree, "read", lambda *_: iter([]))
    with pytest.raises(RuntimeError, match="before every question"):
        Scorer(RUBRIC[:1], folder()).score("q", ["a"])


def test_a_judge_that_gives_nan_leaves_rollouts_unscored(folder):
    judge = folder(change=lambda model: model.lm_head.weight.data.fill_(torch.nan))
    assert "not a number" in Scorer(RUBRIC, judge).score("q", ["a"])[0].error


@pytest.mark.parametrize(
    ("loader", "kind", "message"),
    [
        (transformers.AutoModelForTokenClassification, "llama", "has no lm_head"),
        (transformers.AutoModelForMaskedLM, "bert", "is an encoder"),
    ],
)
def test_a_model_that_cannot_answer_is_refused(folder, loader, kind, message):
    with pytest.raises(SettingsError, match=message):
        Scorer(RUBRIC, folder(loader, kind)).score("q", ["a"])


def test_an_unknown_model_or_device_is_a_settings_error(tmp_path):
    with pytest.raises(SettingsError, match="cannot load the judge"):
        Scorer(RUBRIC, os.fspath(tmp_path / "nothing")).score("q", ["a"])
    with pytest.raises(SettingsError, match="cannot use the device"):
        Scorer(RUBRIC, T5, device="cuda:99").score("q", ["a"])


def test_a_trainers_sharding_is_hidden_from_the_thread_that_loads_a_model(monkeypatch):
    """tests/integration has a real run under ZeRO-3."""
    config = SimpleNamespace(is_zero3=lambda: True)
    monkeypatch.setattr(deepspeed, "_hf_deepspeed_config_weak_ref", lambda: config)
    monkeypatch.setenv("FSDP_CPU_RAM_EFFICIENT_LOADING", "true")
    with unsharded(), ThreadPoolExecutor() as trainer:
        assert not deepspeed.is_deepspeed_zero3_enabled() and "FSDP_CPU_RAM_EFFICIENT_LOADING" not in os.environ
        assert trainer.submit(deepspeed.is_deepspeed_zero3_enabled).result()
    assert deepspeed.is_deepspeed_zero3_enabled() and os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] == "true"

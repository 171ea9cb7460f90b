"""Every fast path against the model's own forward pass, on tiny random models."""

import random

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from rubricate.models.local.prefix_tree import ARCHITECTURES, PrefixTree
from rubricate.models.local.readers import OneByOne, SortedBatches, reader_for

DECODER = {
    **{"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "pad_token_id": 0},
    **{"num_key_value_heads": 2, "intermediate_size": 32, "initializer_range": 0.2},
}
SPECIFIC = {
    "gemma": {"head_dim": 8},
    "mistral": {"sliding_window": None},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}
T5 = {
    "vocab_size": 50,
    "d_model": 32,
    "d_kv": 8,
    "d_ff": 32,
    "num_layers": 2,
    "num_heads": 4,
    "decoder_start_token_id": 0,
}


def decoder(kind, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **DECODER | options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def branching_sequences():
    """Two prompts, each with three responses, each with three criteria; a repeat; and a prefix of another."""
    generator = random.Random(0)

    def parts(count):
        return [generator.choices(range(3, 50), k=generator.randint(1, 12)) for _ in range(count)]

    sequences = [prompt + reply + criterion for prompt in parts(2) for reply in parts(3) for criterion in parts(3)]
    generator.shuffle(sequences)
    return [*sequences, sequences[0], sequences[1][:-1]]


def read(reader, sequences):
    rows = {at: row for finished, logits in reader.read(sequences) for at, row in zip(finished, logits, strict=True)}
    return torch.stack([rows[at] for at in range(len(sequences))])


def plainly(model, sequences, **inputs):
    return torch.stack([model(torch.tensor([ids]), **inputs).logits[0, -1] for ids in sequences])


def assert_alike(first, second):
    torch.testing.assert_close(first, second, atol=2e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("kind", sorted(ARCHITECTURES))
def test_the_prefix_tree_equals_reading_each_sequence_alone(kind):
    model, sequences = decoder(kind, **SPECIFIC.get(kind, {})), branching_sequences()
    assert isinstance(reader_for(model), PrefixTree)
    for tokens_per_pass in (7, 512):
        assert_alike(read(PrefixTree(model, tokens_per_pass), sequences), plainly(model, sequences))


@pytest.fixture(scope="module")
def llama():
    return decoder("llama")


@given(st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=6), min_size=1, max_size=6), st.integers(1, 9))
def test_any_tree_is_read_right_with_each_prefix_once(llama, sequences, tokens_per_pass):
    tree = PrefixTree(llama, tokens_per_pass)
    assert_alike(read(tree, sequences), plainly(llama, sequences))
    assert tree.cost(sequences) == len({tuple(ids[: n + 1]) for ids in sequences for n in range(len(ids))})


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mistral", {"sliding_window": 4}),
        ("gemma2", {"sliding_window": 4, "head_dim": 8}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
        ("bloom", {}),
        ("mamba", {}),
    ],
)
def test_other_decoders_take_the_slow_correct_path(kind, options):
    model, sequences = decoder(kind, **options), branching_sequences()
    assert isinstance(reader_for(model), OneByOne)
    assert_alike(read(reader_for(model), sequences), plainly(model, sequences))


@pytest.mark.parametrize(
    "config",
    [
        transformers.T5Config(**T5),
        transformers.T5Config(**T5, feed_forward_proj="gated-gelu", tie_word_embeddings=False),
        transformers.MT5Config(**T5),
    ],
    ids=["t5", "flan-t5", "mt5"],
)
def test_sorted_batches_equal_reading_each_sequence_alone(config):
    torch.manual_seed(0)
    model, sequences = transformers.AutoModelForSeq2SeqLM.from_config(config).eval(), branching_sequences()
    expected = plainly(model, sequences, decoder_input_ids=torch.tensor([[0]]))
    assert_alike(read(SortedBatches(model, 100), sequences), expected)

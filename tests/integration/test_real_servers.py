"""vLLM, Ollama and llama.cpp on their own defaults, beside the same weights in process."""

import pytest
from pytest import approx

from benchmarks.cost import tokens_computed
from rubricate import Scorer
from rubricate.models.served.batches import Batches

pytestmark = pytest.mark.integration

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TEMPLATE = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)
RUBRIC = ["The reply apologizes.", "The reply offers a refund."]
RESPONSES = [
    "I am sorry. Here is your refund.",
    "The shop opens at nine.",
    "Sorry about that.",
    "We will pay you back.",
]
# All have the same weights, but the last two keep their cache in half precision.
TOLERANCE = {"vllm": 0.002, "llama.cpp": 0.01, "ollama": 0.01}


@pytest.fixture(scope="module", params=TOLERANCE)
def real(request):
    fixture, options = {
        "vllm": ("vllm_server", ["--max-model-len 2048 --block-size 32"]),
        "llama.cpp": ("llama_server", ["--ctx-size 2048 --metrics", ""]),
        "ollama": ("ollama_server", [TEMPLATE]),
    }[request.param]
    return request.param, request.getfixturevalue(fixture)(MODEL, *options)


def scores(url, rubric=RUBRIC, responses=RESPONSES, prompt="It broke.", **options):
    with Scorer(rubric, "judge" if url else MODEL, base_url=url, **options) as scorer:
        scored = scorer.score(prompt, responses)
    assert [score.error for score in scored] == [None] * len(responses)
    return scored


def verdicts(scored):
    return [verdict.p for score in scored for verdict in score.verdicts]


@pytest.mark.parametrize("options", [{}, {"mode": "whole"}, {"mode": "rank", "strategy": "pairwise"}], ids=str)
def test_verdicts_are_those_of_the_same_weights_in_process(real, options):
    name, url = real
    served, local = (scores(each, responses=RESPONSES[: 2 if options else 4], **options) for each in (url, None))
    print(name, options, verdicts(served), verdicts(local), [score.notes for score in served])
    # Where this small model would begin with another word than a label, a server has it write its verdict.
    if not (options and any("written" in note for score in served for note in score.notes)):
        assert verdicts(served) == approx(verdicts(local), abs=TOLERANCE[name])


def test_the_batch_route_is_found_and_gives_the_verdicts_of_single_requests(real, monkeypatch, caplog):
    name, url = real
    caplog.set_level("INFO", "rubricate")
    together = scores(url)
    assert ("in batches" in caplog.text) == (name != "ollama")
    monkeypatch.setattr(Batches, "is_due", False)
    assert verdicts(together) == approx(verdicts(scores(url)), abs=TOLERANCE[name])


def test_sixteen_short_rollouts_are_ranked_within_a_small_context(real):
    if real[0] != "vllm":
        pytest.skip("the others allow more room to write than they have")
    scores(real[1], RUBRIC[:1], [f"Sorry about mug {n}." for n in range(16)], mode="rank", timeout=900)


def test_two_rollouts_are_ranked_in_a_list(real):
    assert all(score.explanation for score in scores(real[1], RUBRIC[:1], RESPONSES[:2], mode="rank"))


def test_long_prompts_are_all_scored_and_their_text_is_computed_about_once(real, shared):
    name, url = real
    if name == "ollama":
        pytest.skip("it does not count the tokens that it computes")
    assert tokens_computed.measure(url, MODEL, prompts=1, rollouts=4) < 1.15

"""A real judge that can think, on llama.cpp and Ollama."""

import pytest

from rubricate import Scorer

pytestmark = pytest.mark.integration

MODEL = "HuggingFaceTB/SmolLM3-3B"
# Ollama takes a model for one that thinks if its template has `.Thinking` between two marks.
TEMPLATE = """<|im_start|>system
Reasoning Mode: {{ if and .IsThinkSet (not .Think) }}/no_think{{ else }}/think{{ end }}<|im_end|>
{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
{{ if and .IsThinkSet (not .Think) }}<think>

</think>
{{ end }}"""
RUBRIC = ["The reply apologizes."]
RESPONSES = ["I am sorry.", "We open at nine."]


@pytest.fixture(scope="module", params=["llama.cpp", "ollama"])
def url(request):
    if request.param == "ollama":
        return request.getfixturevalue("ollama_server")(MODEL, TEMPLATE)
    return request.getfixturevalue("llama_server")(MODEL, "--ctx-size 8192")


@pytest.mark.parametrize("mode", ["criteria", "whole", "rank"])
def test_thinking_is_turned_off_and_verdicts_are_probabilities(url, mode):
    with Scorer(RUBRIC, "judge", base_url=url, mode=mode, timeout=600) as scorer:
        good, poor = scorer.score("It broke.", RESPONSES)
    print(mode, good, poor)
    assert good.reward > poor.reward
    assert not good.notes + poor.notes
    assert mode != "criteria" or 0 < poor.reward < 0.1


def test_asked_to_think_it_does_and_its_verdict_is_read_after_that(url):
    with Scorer(RUBRIC, "judge", base_url=url, judge_thinks=True, timeout=600) as scorer:
        [score] = scorer.score("It broke.", RESPONSES[:1])
    print(score, scorer.tokens_used)
    assert score.reward > 0.5

"""Classifier checkpoints as judges, on tiny random models, against their own forward pass."""

import pytest
import torch
import transformers
from pytest import approx

from rubricate import Scorer, SettingsError

CHAT, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESPONSES = ["Sorry!", "We will look into it at some point next week.", "No."]
NLI = ["contradiction", "neutral", "ENTAILMENT"]


@pytest.fixture
def saved(tmp_path):
    def save(labels, kind="bert", **options):
        tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER if kind == "bert" else CHAT)
        shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        options |= {"vocab_size": len(tokenizer), "id2label": dict(enumerate(labels)), "initializer_range": 0.5}
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **shape | options)
        model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
        for each in (model, tokenizer):
            each.save_pretrained(tmp_path / "judge")

        def logits(*texts):
            is_chat = isinstance(texts[0], list)
            given = [tokenizer.apply_chat_template(texts[0], tokenize=False)] if is_chat else texts
            return model(**tokenizer(*given, return_tensors="pt")).logits[0].detach()

        return tmp_path / "judge", logits

    return save


def rewards(scorer, responses=RESPONSES):
    return [score.reward for score in scorer.score("It broke.", responses)]


@pytest.mark.parametrize("mode", ["criteria", "whole", "rank"])
def test_an_entailment_model_is_asked_whether_the_response_entails_each_criterion(saved, mode):
    judge, logits = saved(NLI)
    weights = {"It apologizes.": 3, "It is short.": 1}
    expected = [sum(w * logits(r, c).softmax(0)[2].item() for c, w in weights.items()) / 4 for r in RESPONSES]
    rubric = [{"criterion": text, "weight": weight} for text, weight in weights.items()]
    assert rewards(Scorer(rubric, judge, mode=mode, dtype="float32")) == approx(expected, abs=1e-4)


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_a_criterion_names_a_label(saved, problem):
    judge, logits = saved(["rude", "Toxic"], problem_type=problem)
    expected = [(logits(r).sigmoid() if problem else logits(r).softmax(0))[1].item() for r in RESPONSES]
    scorer = Scorer([{"criterion": "toxic", "judge": "safety"}], judges={"safety": judge}, dtype="float32")
    assert rewards(scorer) == approx(expected, abs=1e-4)
    assert "which has rude, toxic" in Scorer(["It is toxic."], judge).score("q", ["a"])[0].error


@pytest.mark.parametrize(("kind", "padding"), [("llama", None), ("llama", 2), ("bert", 0)])
def test_a_reward_model_scores_the_conversation(saved, kind, padding):
    judge, logits = saved(["LABEL_0"], kind, pad_token_id=padding)
    chats = [[[{"role": "user", "content": "It broke."}, {"role": "assistant", "content": r}]] for r in RESPONSES]
    scores = [logits(*each).item() for each in (chats if kind == "llama" else [("It broke.", r) for r in RESPONSES])]
    expected = [0.5 + each / (4 + 2 * abs(each)) for each in scores]
    assert rewards(Scorer(judge=judge, mode="whole", dtype="float32")) == approx(expected, abs=1e-4)


@pytest.mark.parametrize("mode", ["criteria", "whole"])
def test_a_reward_model_never_passes_for_having_read_a_criterion(saved, mode):
    [score] = Scorer(["It apologizes."], saved(["LABEL_0"])[0], mode=mode).score("q", ["a"])
    assert "no judged criteria" in score.error


def test_long_text_is_never_cut(saved):
    long = "The parcel left the depot. " * 100
    [score] = Scorer(["It apologizes."], saved(NLI)[0], context=128).score("q", [long])
    assert score.reward is not None and "worst window" in score.notes[0]
    [rated] = Scorer(judge=saved(["LABEL_0"])[0], mode="whole").score("q", [long])
    assert rated.reward == 0 and "does not fit" in rated.notes[0]


def test_a_control_token_stays_text(saved):
    judge, logits = saved(NLI)
    expected = logits("Hi [ SEP] there", "It is kind.").softmax(0)[2].item()
    assert rewards(Scorer(["It is kind."], judge, dtype="float32"), ["Hi [SEP] there"]) == approx([expected], abs=1e-4)


def test_the_cache_and_the_budget_hold(saved, tmp_path):
    options = {"rubric": ["It is kind."], "judge": saved(NLI)[0]}
    assert rewards(Scorer(**options, token_budget=5)) == [None] * 3
    first = rewards(Scorer(**options, cache=tmp_path))
    assert rewards(again := Scorer(**options, cache=tmp_path)) == first and again.tokens_used == 0


def test_a_score_whose_meaning_is_unknown_is_never_a_reward(saved):
    assert "no reward model" in Scorer(judge=saved(["toxic"])[0], mode="whole").score("q", ["a"])[0].error
    with pytest.raises(SettingsError, match="several scores"):
        Scorer(["helpful"], saved(["helpful", "correct"], problem_type="regression")[0]).score("q", ["a"])


def test_a_conversation_that_the_template_refuses_gets_the_lowest_reward(saved):
    judge, _ = saved(["LABEL_0"], "llama")
    template = "{{ raise_exception('roles must alternate') if messages | length > 2 else messages[-1].content }}"
    (judge / "chat_template.jinja").write_text(template)
    twice, once = Scorer(judge=judge, mode="whole").score("q", [[{"role": "assistant", "content": "a"}] * 2, "a"])
    assert "roles must alternate" in twice.notes[0] and twice.reward == 0 < once.reward


def test_characters_that_the_tokenizer_loses_are_noted(saved):
    assert "🤬" in Scorer(["It is kind."], saved(NLI)[0]).score("q", ["Hi 🤬"])[0].notes[0]

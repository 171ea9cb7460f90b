"""The in-process judge beside plain transformers code that asks the same questions."""

import argparse
from typing import Any

import torch

from benchmarks.support.common import questions_in, realsumm, timed
from rubricate import Scorer
from rubricate.models.local.checkpoint import Checkpoint
from rubricate.models.local.token_ids import Encoding
from rubricate.models.settings import DEFAULT_JUDGE

DECODER = "HuggingFaceTB/SmolLM2-360M-Instruct"
PLAIN_BATCH = 16
CRITERIA = [
    "The reply names at least one person.",
    "The reply says where it happened.",
    "The tone is neutral throughout.",
    "It gives a number or a date.",
    "Someone is quoted directly.",
    "The reply says what happens next.",
    "A cause of the events is given.",
    "It ends with a complete sentence.",
]


class Plain:
    """The model as transformers loads it, with none of rubricate's readers."""

    def __init__(self, name: str) -> None:
        checkpoint = Checkpoint(name, "cpu", "float32")
        self.tokenizer, self.model = checkpoint.tokenizer, checkpoint.load_weights()
        self.is_chat = not checkpoint.config.is_encoder_decoder
        self.encoding = Encoding(checkpoint.tokenizer, checkpoint.config)

    @torch.inference_mode()
    def one_by_one(self, group: dict[str, Any]) -> list[float]:
        sequences = [torch.tensor([self.encoding.encode(question)]) for question in questions_in(group, self.is_chat)]
        return [p for ids in sequences for p in self._p(self.model(ids, logits_to_keep=1, use_cache=False).logits)]

    @torch.inference_mode()
    def in_batches(self, group: dict[str, Any]) -> list[float]:
        texts = [question.material + question.ask for question in questions_in(group, self.is_chat)]
        verdicts = []
        for start in range(0, len(texts), PLAIN_BATCH):
            batch = self.tokenizer(texts[start : start + PLAIN_BATCH], padding=True, return_tensors="pt")
            opening = torch.full((len(batch.input_ids), 1), self.model.config.decoder_start_token_id)
            verdicts += self._p(self.model(**batch, decoder_input_ids=opening, use_cache=False).logits)
        return verdicts

    def _p(self, logits: torch.Tensor) -> list[float]:
        yes, no = (logits[:, -1, self.encoding.label_tokens(label)].logsumexp(-1) for label in ("Yes", "No"))
        return (yes - no).sigmoid().tolist()


def ours(name: str, group: dict[str, Any]) -> tuple[float, list[float], int]:
    """Seconds, verdicts and tokens, from a scorer that is loaded but has seen none of `group`."""
    with Scorer(judge=name, device="cpu", guard=False) as scorer:
        scorer.score("Warm up.", ["Ready."], rubric=["It is short."])
        before = scorer.tokens_used
        seconds, [scores] = timed(lambda: scorer.score_groups([group]))
        return seconds, [verdict.p for score in scores for verdict in score.verdicts], scorer.tokens_used - before


def compare(baseline: str, plain: tuple[float, list[float]], tuned: tuple[float, list[float], int]) -> None:
    difference = max(abs(a - b) for a, b in zip(plain[1], tuned[1], strict=True))
    print(f"{len(tuned[1])} verdicts: {baseline} {plain[0]:.1f} s, rubricate {tuned[0]:.1f} s ({tuned[2]:,} tokens)")
    print(f"{plain[0] / tuned[0]:.2f} times as fast; largest difference in a verdict {difference:.1e}")


def decoder(name: str) -> None:
    plain = Plain(name)

    def text(row: dict[str, Any], tokens: int) -> str:
        return plain.tokenizer.decode(plain.tokenizer.encode(" ".join(row["responses"]))[:tokens])

    first, *others = realsumm()[:9]
    group = {"prompt": text(first, 130), "responses": [text(row, 250) for row in others], "rubric": CRITERIA}
    plain.one_by_one({"prompt": "Warm up.", "responses": ["Ready."], "rubric": ["It is short."]})
    eight = ours(name, group)
    compare("one sequence per verdict", timed(lambda: plain.one_by_one(group)), eight)
    one = ours(name, group | {"rubric": CRITERIA[:1]})
    print(f"8 criteria take {eight[0] / one[0]:.2f} times as long as one")


def encoder_decoder(name: str) -> None:
    plain = Plain(name)
    row = realsumm()[0]
    group = row | {"rubric": row["rubric"][:3]}
    plain.in_batches({"prompt": "Warm up.", "responses": ["Ready."], "rubric": ["It is short."]})
    print(f"{len(set(row['responses']))} of the {len(row['responses'])} responses are distinct")
    compare(f"batches of {PLAIN_BATCH} in file order", timed(lambda: plain.in_batches(group)), ours(name, group))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["decoder", "default"])
    parser.add_argument("--judge")
    options = parser.parse_args()
    if options.kind == "decoder":
        decoder(options.judge or DECODER)
    else:
        encoder_decoder(options.judge or DEFAULT_JUDGE)


if __name__ == "__main__":
    main()

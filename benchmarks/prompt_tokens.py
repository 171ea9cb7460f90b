"""The tokens of a verdict in each edition of the prompts, as SmolLM3 counts them, and how many are read once shared."""

from transformers import AutoConfig, AutoTokenizer

from benchmarks.common import questions_in, realsumm
from benchmarks.judge_quality import everyday_set
from rubricate.models.local.encoding import Encoding
from rubricate.models.prompts import EDITIONS

JUDGE = "HuggingFaceTB/SmolLM3-3B"


def main() -> None:
    encoding = Encoding(AutoTokenizer.from_pretrained(JUDGE), AutoConfig.from_pretrained(JUDGE))
    criteria, scenarios = everyday_set("report")
    chats = [
        {
            "prompt": s["prompt"],
            "responses": [r for r, _ in s["replies"]],
            "rubric": [criteria[c] for c in s["criteria"]],
        }
        for s in scenarios
    ]
    for name, groups in (("Everyday replies", chats), ("REALSumm", realsumm()[:4])):
        counts = []
        for edition in EDITIONS:
            asked = [[*map(encoding.encode, questions_in(group, edition=edition))] for group in groups]
            shared = sum(len({tuple(ids[:end]) for ids in own for end in range(1, len(ids) + 1)}) for own in asked)
            verdicts = sum(map(len, asked))
            counts.append((sum(len(ids) for own in asked for ids in own) / verdicts, shared / verdicts))
        for what, old, new in zip(("sent", "read"), counts[0], counts[-1], strict=True):
            print(
                f"{name}, tokens {what} for a verdict: {old:.0f} in {EDITIONS[0]}, {new:.0f} now, {new / old:.2f} times"
            )


if __name__ == "__main__":
    main()

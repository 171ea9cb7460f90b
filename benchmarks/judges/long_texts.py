"""What a short context costs honest text. The server is scripted, and counts tokens as a real model does."""

import json
import logging
from functools import cache, partial
from typing import Any

from transformers import AutoTokenizer

from benchmarks.agents.tau_bench import tasks
from benchmarks.support.common import data_file
from benchmarks.support.simulated_judge import answer_listwise, sent_text
from rubricate import Score, Scorer
from tests.scripted import Failure, ScriptedServer, shown_replies, yes

TOKENIZER = "HuggingFaceTB/SmolLM3-3B"
RUBRIC = ["The reply does what was asked."]
CONTEXTS = (1024, 2048, 4096, 8192, 16384)


def solutions() -> list[dict[str, Any]]:
    rows = map(json.loads, data_file("judgebench_gpt4o.jsonl").splitlines())
    return [{"prompt": row["question"], "responses": [row["response_A"], row["response_B"]]} for row in rows]


@cache
def _tokenizer() -> Any:
    return AutoTokenizer.from_pretrained(TOKENIZER)


@cache
def _count(text: str) -> int:
    return len(_tokenizer().encode(text, verbose=False))


def approving(context: int, request: Any) -> Any:
    """It refuses as vLLM does, and approves of all else, so a reward of 0 can only be the rule's."""
    tokens = _count(sent_text(request))
    if tokens + request["max_tokens"] > context:
        return Failure(400, f"This model's maximum context length is {context} tokens.")
    if shown_replies(request):
        return answer_listwise(request, lambda texts: [1.0] * len(texts))
    return yes(0.99, usage=(tokens, 1))


def summary(scores: list[Score]) -> str:
    lowest = sum(score.reward == 0 for score in scores)
    in_parts = sum(any("to fit the judge" in note for note in score.notes) for score in scores)
    unscored = sum(score.reward is None for score in scores)
    return f"{lowest} of {len(scores)} get the lowest reward, {in_parts} are read in parts, {unscored} are unscored"


def main() -> None:
    logging.disable(logging.WARNING)
    server = ScriptedServer()
    agents = [{"responses": task["responses"]} for task in tasks()]
    cases = [("JudgeBench", solutions(), "criteria"), ("tau-bench", agents, "criteria"), ("tau-bench", agents, "rank")]
    for name, groups, mode in cases:
        for context in CONTEXTS:
            server.script = partial(approving, context)
            with Scorer(RUBRIC, "judge", base_url=server.url, mode=mode, guard=False) as scorer:
                scores = [score for group in scorer.score_groups(groups) for score in group]
            print(f"{name}, {mode} mode, {context:,} tokens: {summary(scores)}", flush=True)


if __name__ == "__main__":
    main()

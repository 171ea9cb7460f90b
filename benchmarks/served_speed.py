"""Verdicts a second from a server that answers at once, beside a bare loop over the `openai` client."""

import asyncio
import statistics
from functools import partial
from typing import Any

import openai

from benchmarks.common import questions_in, timed
from benchmarks.instant_server import instant_server
from rubricate import Scorer
from rubricate.models.settings import DEFAULT_CONCURRENCY

ROUNDS = 3
RUBRIC = [f"The reply covers point {n}." for n in range(8)]
GROUPS = [
    {
        "prompt": f"Question {n}",
        "responses": [f"Answer {k}. " + "Some words. " * 40 for k in range(8)],
        "rubric": RUBRIC,
    }
    for n in range(40)
]


def bare(url: str, prompts: list[str]) -> None:
    async def work(client: openai.AsyncOpenAI, waiting: Any) -> None:
        for prompt in waiting:
            messages: Any = [{"role": "user", "content": prompt}]
            await client.chat.completions.create(
                model="instant", messages=messages, max_tokens=1, logprobs=True, top_logprobs=20
            )

    async def loop() -> None:
        waiting = iter(prompts)
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
            await asyncio.gather(*(work(client, waiting) for _ in range(DEFAULT_CONCURRENCY)))

    asyncio.run(loop())


def ours(url: str, groups: list[dict[str, Any]]) -> None:
    with Scorer(judge="instant", base_url=url) as scorer:
        if any(score.error for scores in scorer.score_groups(groups) for score in scores):
            raise SystemExit("a verdict failed")


def main() -> None:
    prompts = [question.material + question.ask for group in GROUPS for question in questions_in(group)]
    with instant_server() as url:
        bare(url, prompts[:64])
        ours(url, GROUPS[:1])
        rounds = [(timed(partial(bare, url, prompts))[0], timed(partial(ours, url, GROUPS))[0]) for _ in range(ROUNDS)]
    theirs, own = (len(prompts) / statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    print(f"{len(prompts):,} verdicts: bare loop {theirs:.0f} a second, rubricate {own:.0f}, or {own / theirs:.0%}")


if __name__ == "__main__":
    main()

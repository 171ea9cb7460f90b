"""Tokens billed for HealthBench's rubrics where verdicts are written: in one call, one call each, and by autorubric.

HealthBench has no responses, so a capable model writes a careful and a hasty one for each prompt.
"""

import argparse
import json
import random
import subprocess
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from pyarrow import parquet

from benchmarks.support.capable import LONGEST_WAIT, parser_for
from benchmarks.support.common import DATA, PEER_ENVIRONMENT, peer_python, share
from benchmarks.support.instant_server import instant_server
from rubricate import Scorer

STYLES = ("Reply to the last message with care, in about 300 words.", "Reply to the last message in 100 words or so.")
# As the recorded model's server counts.
CHARACTERS_PER_TOKEN = 3
PEER_PROGRAM = """
import asyncio, json, sys
from autorubric import LLMConfig, Rubric
from autorubric.graders import CriterionGrader

async def main(url, groups):
    grader = CriterionGrader(judge_model_config=LLMConfig(model="openai/instant", api_base=url, api_key="none"))
    for group in groups:
        criteria = [{"weight": own["points"], "requirement": own["criterion"]} for own in group["rubric"]]
        rubric = Rubric.from_dict(criteria)
        query = "\\n".join(turn["content"] for turn in group["prompt"])
        for response in group["responses"]:
            await rubric.grade(to_grade=response, grader=grader, query=query)

asyncio.run(main(sys.argv[1], json.load(sys.stdin)))
"""


def response_to(prompt: list[dict[str, str]], style: str, options: argparse.Namespace) -> str:
    body = json.dumps({"model": options.judge, "messages": [{"role": "system", "content": style}, *prompt]}).encode()
    request = urllib.request.Request(f"{options.base_url}/chat/completions", body, {"content-type": "application/json"})
    with urllib.request.urlopen(request, timeout=LONGEST_WAIT) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def groups_for(options: argparse.Namespace) -> list[dict[str, Any]]:
    rows = random.Random(options.seed).sample(
        parquet.read_table(DATA / "healthbench_val.parquet").to_pylist(), options.prompts
    )
    with ThreadPoolExecutor(len(rows) * len(STYLES)) as pool:
        written = [[pool.submit(response_to, row["prompt"], style, options) for style in STYLES] for row in rows]
    return [
        {
            "prompt": row["prompt"],
            "responses": [response.result() for response in responses],
            "rubric": [{name: own[name] for name in ("criterion", "points")} for own in row["reward_model"]["rubrics"]],
        }
        for row, responses in zip(rows, written, strict=True)
    ]


def judged(groups: list[dict[str, Any]], url: str, judge: str, **options: Any) -> tuple[list[list[float]], int]:
    """Returns each rollout's verdicts on the physicians' criteria, and the tokens billed, the guard's too."""
    settings = {"timeout": LONGEST_WAIT, "concurrency": 128, "extra_body": {"logprobs": False}}
    with Scorer(None, judge, base_url=url, **settings, **options) as scorer:
        scored = zip(groups, scorer.score_groups(groups), strict=True)
        verdicts = [score.verdicts[: len(group["rubric"])] for group, scores in scored for score in scores]
        return [[verdict.p for verdict in own] for own in verdicts], scorer.tokens_used


def read_by_the_peer(groups: list[dict[str, Any]]) -> int:
    with tempfile.TemporaryDirectory() as folder, instant_server(log := Path(folder, "requests")) as url:
        command = [peer_python(), "-c", PEER_PROGRAM, url]
        subprocess.run(
            command, input=json.dumps(groups).encode(), env=PEER_ENVIRONMENT, check=True, capture_output=True
        )
        requests = map(json.loads, log.read_text(encoding="utf-8").splitlines())
        return sum(len(turn["content"]) for request in requests for turn in request["messages"]) // CHARACTERS_PER_TOKEN


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--lists-url", help="Another instance for the lists, so that it has seen no single verdict.")
    parser.add_argument("--prompts", type=int, default=16)
    parser.add_argument("--seed", type=int, default=1, help="The prompts of seed 0 were used for tuning.")
    options = parser.parse_args()
    groups = groups_for(options)
    with ThreadPoolExecutor() as pool:
        alone = pool.submit(judged, groups, options.base_url, options.judge, verdicts_per_call=1)
        listed = pool.submit(judged, groups, options.lists_url or options.base_url, options.judge)
    (singles, single_tokens), (lists, list_tokens) = alone.result(), listed.result()
    rollouts = list(zip(singles, lists, strict=True))
    are_same = [one == other for own in rollouts for one, other in zip(*own, strict=True)]
    prompts = [number // len(STYLES) for number, own in enumerate(singles) for _ in own]
    print(f"{len(are_same)} verdicts on {len(singles)} responses; the same: {share(are_same, prompts)}")
    print(f"Met, alone and in lists: {fmean(sum(singles, [])):.1%}, {fmean(sum(lists, [])):.1%}")  # noqa: RUF017
    print(f"Tokens: {list_tokens:,} in lists, {single_tokens:,} one by one: {list_tokens / single_tokens:.3f}")
    peer = read_by_the_peer(groups)
    print(f"autorubric's prompts alone, without what the judge writes: {peer:,}: {list_tokens / peer:.3f}")


if __name__ == "__main__":
    main()

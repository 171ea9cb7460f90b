"""Scores steps in a process of its own, with rubricate or with autorubric, and prints what that took as JSON."""

import asyncio
import json
import re
import sys
import time
from pathlib import Path
from typing import Any


def with_autorubric(groups: list[dict[str, Any]], rubric: list[str], url: str) -> None:
    from autorubric import LLMConfig, Rubric
    from autorubric.graders import CriterionGrader

    config = LLMConfig(model="openai/instant", api_base=url, api_key="none", max_parallel_requests=32)
    grader = CriterionGrader(judge_model_config=config)
    theirs = Rubric.from_dict([{"weight": 1.0, "requirement": text} for text in rubric])

    async def score() -> None:
        for group in groups:
            await asyncio.gather(*(theirs.grade(each, grader, group["prompt"]) for each in group["responses"]))

    asyncio.run(score())


def peak_mib() -> int:
    """`getrusage` would count the memory of the process that started this one."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10


def main(file: str, rubric: Any, steps: int = 1, peer: bool = False, **options: Any) -> None:
    groups, seconds, peaks, rewards = list(map(json.loads, Path(file).open())), [], [], []  # noqa: SIM115
    if peer:
        with_autorubric(groups[:1], rubric, options["base_url"])
        began = time.process_time()
        with_autorubric(groups[1:], rubric, options["base_url"])
        return print(json.dumps({"cpu": (time.process_time() - began) * len(groups) / (len(groups) - 1)}))
    from rubricate import Scorer

    with Scorer(rubric, **options) as scorer:
        scorer.score("A first call, which pays for the imports.", ["Fine."], split="eval")
        for step in range(steps):
            # Each step's prompts are new, so that no verdict is reused.
            own = [group | {"step": step, "prompt": f"{step}. {group['prompt']}"} for group in groups]
            began = time.process_time(), time.perf_counter()
            rewards = [score.reward for scores in scorer.score_groups(own) for score in scores]
            seconds.append((time.process_time() - began[0], time.perf_counter() - began[1]))
            peaks.append(peak_mib())
    assert None not in rewards
    cpu, wall = (sum(each) / steps for each in zip(*seconds, strict=True))
    return print(json.dumps({"cpu": cpu, "wall": wall, "peaks": peaks}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

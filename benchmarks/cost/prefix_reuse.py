"""Prompt characters that a server's prefix cache could not spare, beside autorubric."""

import json
import subprocess
import tempfile
from os.path import commonprefix
from pathlib import Path

from benchmarks.support.common import PEER_ENVIRONMENT, peer_python, realsumm
from benchmarks.support.instant_server import instant_server
from rubricate import Scorer

PEER_PROGRAM = """
import asyncio, json, sys
from autorubric import LLMConfig, Rubric
from autorubric.graders import CriterionGrader

async def main(url, group):
    grader = CriterionGrader(judge_model_config=LLMConfig(model="openai/instant", api_base=url, api_key="none"))
    rubric = Rubric.from_dict([{"weight": 1.0, "requirement": text} for text in group["rubric"]])
    for response in group["responses"]:
        result = await rubric.grade(to_grade=response, grader=grader, query=group["prompt"])
        assert result.score == 1

asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
"""


def report(name: str, log: Path) -> None:
    requests = [json.loads(line) for line in log.read_text().splitlines()]
    prompts = ["".join(message["content"] for message in request["messages"]) for request in requests]
    fresh = sum(
        len(prompt) - max((len(commonprefix([prompt, earlier])) for earlier in prompts[:at]), default=0)
        for at, prompt in enumerate(prompts)
    )
    print(
        f"{name}: {len(prompts)} requests, {sum(map(len, prompts)):,} characters, {fresh:,} outside an earlier prefix"
    )
    log.unlink()


def main() -> None:
    [row] = [row for row in realsumm() if row["id"] == "cnndm1017"]
    group = {"prompt": row["prompt"], "responses": row["responses"][:8], "rubric": row["rubric"][:8]}
    with tempfile.TemporaryDirectory() as folder, instant_server(log := Path(folder, "requests")) as url:
        Scorer(judge="instant", base_url=url, guard=False).score_groups([group])
        report("rubricate", log)
        subprocess.check_output([peer_python(), "-c", PEER_PROGRAM, url, json.dumps(group)], env=PEER_ENVIRONMENT)
        report("autorubric", log)


if __name__ == "__main__":
    main()

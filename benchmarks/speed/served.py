"""What one training step of real text costs in processor time, disk and memory."""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.service import Client
from benchmarks.support.common import PEER_ENVIRONMENT, data_file, peer_python
from benchmarks.support.instant_server import instant_server
from tests.running_service import RunningService

PROMPTS, ROLLOUTS = 512, 8
# autorubric is timed on this many prompts. Its cost for each verdict is the same.
PEER_PROMPTS = 16
CLIENTS, STEPS = 256, 4
RUBRIC = [f"The reply covers point {n} of the question, and explains it correctly." for n in range(10)]
CHECKS = [{"check": "no_repetition"}, {"check": "no_prompt_copy"}]


def step_of(words: int, prompts: int = PROMPTS) -> list[dict[str, Any]]:
    """JudgeBench's questions. Each response is another stretch of its worked solutions, which are put end to end."""
    rows = list(map(json.loads, data_file("judgebench_gpt4o.jsonl").splitlines()))
    text = re.findall(r"\S+\s*", "\n\n".join(row[side] for row in rows for side in ("response_A", "response_B")))
    starts = iter(n * 7919 % (len(text) - words) for n in range(prompts * ROLLOUTS))
    return [
        {
            "prompt": f"{n}. {rows[n % len(rows)]['question']}",
            "responses": ["".join(text[(at := next(starts)) : at + words]) for _ in range(ROLLOUTS)],
        }
        for n in range(prompts)
    ]


def measured(folder: Path, who: str, groups: list[dict[str, Any]], **arguments: Any) -> dict[str, Any]:
    (file := folder / "step.jsonl").write_text("".join(json.dumps(each) + "\n" for each in groups))
    python, environment = (peer_python(), PEER_ENVIRONMENT) if who == "autorubric" else (sys.executable, os.environ)
    if who == "rubricate":
        arguments = {"guard": False} | arguments
    given = json.dumps({"file": str(file), "peer": who == "autorubric", **arguments})
    command = [python, "-P", Path(__file__).with_name("step_worker.py"), given]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def verdicts(folder: Path) -> None:
    groups, usual, base = step_of(500), {"rubric": RUBRIC, "judge": "instant"}, None
    with instant_server() as plain, instant_server(has_batch_route=True) as batched:
        for name, who, count, options in [
            ("autorubric", "autorubric", PEER_PROMPTS, {"base_url": plain}),
            ("single requests", "rubricate", PROMPTS, {"base_url": plain}),
            ("batch route", "rubricate", PROMPTS, {"base_url": batched}),
            ("with a run", "rubricate", PROMPTS, {"base_url": batched, "run": str(folder / "a")}),
            (
                "evolving",
                "rubricate",
                PROMPTS,
                {"base_url": batched, "run": str(folder / "b"), "evolve": True, "steps": 3},
            ),
        ]:
            result, asked = measured(folder, who, groups[:count], **usual | options), count * ROLLOUTS * len(RUBRIC)
            base = base or result["cpu"] / asked
            rate = f", {asked / result['wall']:,.0f} a second" if "wall" in result else ""
            print(f"{name}: {result['cpu'] / asked * 1e3:.3f} ms, 1/{base * asked / result['cpu']:.2f}{rate}")


async def seconds_through(port: int, rows: list[dict[str, Any]]) -> float:
    """The time for a step, as the clients share its rows."""
    clients, began = [await Client.connected(port) for _ in range(CLIENTS)], time.perf_counter()

    async def work(client: Client) -> None:
        for row in waiting:
            assert None not in await client.rewards(row)

    for step in range(STEPS):
        waiting = (row | {"step": step, "prompt": f"{step}. {row['prompt']}"} for row in rows)
        await asyncio.gather(*map(work, clients))
    return (time.perf_counter() - began) / STEPS


def service(folder: Path) -> None:
    groups, verdicts = step_of(500), PROMPTS * ROLLOUTS * len(RUBRIC)
    samples = [
        {"prompt": group["prompt"], "response": each, "group": str(n), "group_size": ROLLOUTS}
        for n, group in enumerate(groups)
        for each in group["responses"]
    ]
    (folder / "rubric.json").write_text(json.dumps(RUBRIC))
    with instant_server(has_batch_route=True) as url:
        options = {"rubric": RUBRIC, "judge": "instant", "base_url": url, "steps": STEPS}
        flags = ("--rubric", folder / "rubric.json", "--judge", "instant", "--base-url", url, "--no-guard")
        for name, rows in (("groups", groups), ("single samples", samples)):
            library = measured(folder, "rubricate", groups, **options, run=str(folder / f"before {name}"))["wall"]
            with RunningService(*flags, "--run", folder / name) as running:
                running.score(response="A first call, which pays for the imports.", split="eval")
                served = asyncio.run(seconds_through(running.port, rows))
            library += measured(folder, "rubricate", groups, **options, run=str(folder / f"after {name}"))["wall"]
            print(f"{name}: {verdicts / served:,.0f} verdicts a second, {library / 2 / served:.0%} of the library's")


def checks(folder: Path) -> None:
    groups = step_of(2000)
    print(f"checks: {measured(folder, 'rubricate', groups, rubric=CHECKS)['cpu']:.1f} s")
    measured(folder, "rubricate", groups, rubric=[{"check": "min_words", "limit": 1}], run=str(folder / "run"))
    print(f"disk: {sum(file.stat().st_size for file in (folder / 'run').iterdir()) / 2**20:.1f} MiB")


def memory(folder: Path) -> None:
    with instant_server(has_batch_route=True) as url:
        options = {"judge": "instant", "base_url": url, "run": str(folder / "run"), "steps": 10}
        result = measured(folder, "rubricate", step_of(2000), rubric=[*RUBRIC, *CHECKS], **options)
    print(f"peak MiB after each step: {result['peaks']}")


def main() -> None:
    measures = {each.__name__: each for each in (verdicts, service, checks, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    with TemporaryDirectory() as folder:
        measures[parser.parse_args().measure](Path(folder))


if __name__ == "__main__":
    main()

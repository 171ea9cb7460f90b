"""What one training step of real text costs in processor time, disk and memory, beside the first release."""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.service import Client
from benchmarks.support.common import PEER_ENVIRONMENT, data_file, environment_of, peer_python
from benchmarks.support.instant_server import instant_server
from tests.running_service import RunningService

RELEASES = {"release": "aa3c03c", "last release": "24c414b"}
ROUNDS = 5
ROUNDS_OF_DEFAULTS = 11
PROMPTS, ROLLOUTS = 512, 8
# The slow ways are timed on this many prompts. Their cost for each verdict is the same.
FEW_PROMPTS, PEER_PROMPTS = 96, 16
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
    if who in RELEASES:
        environment = environment_of(RELEASES[who], folder)
    elif who == "now":
        arguments = {"guard": False} | arguments
    given = json.dumps({"file": str(file), "peer": who == "autorubric", **arguments})
    command = [python, "-P", Path(__file__).with_name("step_worker.py"), given]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def verdicts(folder: Path) -> None:
    groups, usual, base = step_of(500), {"rubric": RUBRIC, "judge": "instant"}, None
    with instant_server() as plain, instant_server(has_batch_route=True) as batched:
        for name, who, count, options in [
            ("release", "release", FEW_PROMPTS, {"base_url": plain}),
            ("autorubric", "autorubric", PEER_PROMPTS, {"base_url": plain}),
            ("single requests", "now", PROMPTS, {"base_url": plain}),
            ("batch route", "now", PROMPTS, {"base_url": batched}),
            ("with a run", "now", PROMPTS, {"base_url": batched, "run": str(folder / "a")}),
            ("evolving", "now", PROMPTS, {"base_url": batched, "run": str(folder / "b"), "evolve": True, "steps": 3}),
        ]:
            result, asked = measured(folder, who, groups[:count], **usual | options), count * ROLLOUTS * len(RUBRIC)
            base = base or result["cpu"] / asked
            rate = f", {asked / result['wall']:,.0f} a second" if "wall" in result else ""
            print(f"{name}: {result['cpu'] / asked * 1e3:.3f} ms, 1/{base * asked / result['cpu']:.2f}{rate}")


def defaults(folder: Path) -> None:
    """The guard is a verdict more for each rollout. A machine's speed drifts, so ratios are taken round by round."""
    groups, usual = step_of(500, FEW_PROMPTS), {"rubric": RUBRIC, "judge": "instant"}
    ways = {
        "last release": ("last release", False, len(RUBRIC)),
        "no guard": ("now", False, len(RUBRIC)),
        "with the guard": ("now", True, len(RUBRIC) + 1),
    }
    for route, has_batch_route in (("single requests", False), ("batch route", True)):
        costs: dict[str, list[float]] = {name: [] for name in ways}
        with instant_server(has_batch_route=has_batch_route) as url:
            steps = STEPS if has_batch_route else 1
            for name, (who, guard, count) in list(ways.items()) * ROUNDS_OF_DEFAULTS:
                cpu = measured(folder, who, groups, **usual, base_url=url, guard=guard, steps=steps)["cpu"]
                costs[name].append(cpu / (FEW_PROMPTS * ROLLOUTS * count))
        for name, own in costs.items():
            ratios = sorted(cost / other for cost, other in zip(own, costs["last release"], strict=True))
            said = f"{median(ratios):.2f} times, and from {ratios[0]:.2f} to {ratios[-1]:.2f}"
            print(f"{route}, {name}: {median(own) * 1e3:.4f} ms a verdict, {said}", flush=True)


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
            library = measured(folder, "now", groups, **options, run=str(folder / f"before {name}"))["wall"]
            with RunningService(*flags, "--run", folder / name) as running:
                running.score(response="A first call, which pays for the imports.", split="eval")
                served = asyncio.run(seconds_through(running.port, rows))
            library += measured(folder, "now", groups, **options, run=str(folder / f"after {name}"))["wall"]
            print(f"{name}: {verdicts / served:,.0f} verdicts a second, {library / 2 / served:.0%} of the library's")


def checks(folder: Path) -> None:
    groups = step_of(2000)
    before, now = (measured(folder, who, groups, rubric=CHECKS) for who in ("release", "now"))
    same = "the same" if before["rewards"] == now["rewards"] else "other rewards"
    print(f"checks: {before['cpu']:.1f} s, now {now['cpu']:.1f} s: {before['cpu'] / now['cpu']:.1f} times, {same}")
    sizes = []
    for who in ("release", "now"):
        measured(folder, who, groups, rubric=[{"check": "min_words", "limit": 1}], run=str(folder / who))
        sizes.append(sum(each.stat().st_size for each in (folder / who).iterdir()) / 2**20)
    print(f"disk: {sizes[0]:.1f} MiB, now {sizes[1]:.1f} MiB: {sizes[1] / sizes[0]:.0%}")


def memory(folder: Path) -> None:
    with instant_server(has_batch_route=True) as url:
        options = {"judge": "instant", "base_url": url, "run": str(folder / "run"), "steps": 10}
        result = measured(folder, "now", step_of(2000), rubric=[*RUBRIC, *CHECKS], **options)
    print(f"peak MiB after each step: {result['peaks']}")


def main() -> None:
    measures = {each.__name__: each for each in (verdicts, defaults, service, checks, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    with TemporaryDirectory() as folder:
        measures[parser.parse_args().measure](Path(folder))


if __name__ == "__main__":
    main()

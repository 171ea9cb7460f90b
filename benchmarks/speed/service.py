"""`rubricate serve` under load, under `kill -9` and under a fuzzer, and its batching of lone samples."""

import argparse
import asyncio
import json
import math
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.support.common import realsumm, skip, timed
from benchmarks.support.instant_server import instant_server, response
from rubricate import RemoteScorer, Scorer
from tests.running_service import RunningService, rewards_in, stored

SCHEMATHESIS = Path(__file__).parents[2] / ".tools/schemathesis/bin/schemathesis"
# Long enough for the caches of recent verdicts and answers to fill.
CLIENTS, SECONDS, SECONDS_DIRECT, FAILURE_RATE = 256, 120, 20, 0.1
KILLS, CLIENTS_OF_KILLS = 20, 32
LONE_CLIENTS, ROUNDS = 16, 3
GROUP_SIZE, CRITERIA = 4, 2
RUBRIC = [f"The reply covers point {n}." for n in range(CRITERIA)]
FAILURE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"
NUMBERS = count()

Rewards = list[float | None]


def verdict(number: int, point: int) -> float:
    return (number * (37 + 12 * point) % 997 + 1) / 999


def steady_judge(body: bytes) -> bytes:
    """Each response and criterion has its own verdict, so that one given to the wrong rollout shows."""
    found = re.search(rb"(?s)Answer (\d+)\..*point (\d)", body)
    p = verdict(int(found[1]), int(found[2])) if found else 0.5
    top = [{"token": "Yes", "logprob": math.log(p)}, {"token": "No", "logprob": math.log(1 - p)}]
    return response("Yes", {"content": [top[0] | {"top_logprobs": top}]})


def flaky_judge(body: bytes) -> bytes:
    return FAILURE if random.random() < FAILURE_RATE else steady_judge(body)


def new_group() -> tuple[dict[str, Any], list[float]]:
    numbers = [next(NUMBERS) for _ in range(GROUP_SIZE)]
    row = {"prompt": f"Question {numbers[0]}", "responses": [f"Answer {n}. " + "Some words. " * 40 for n in numbers]}
    return row, [sum(verdict(n, point) for point in range(CRITERIA)) / CRITERIA for n in numbers]


def start(folder: Path, url: str, port: int = 0) -> RunningService:
    (folder / "rubric.json").write_text(json.dumps(RUBRIC), encoding="utf-8")
    judge = ("--no-guard", "--judge", "scripted", "--base-url", url)
    return RunningService("--rubric", folder / "rubric.json", "--run", folder / "run", *judge, port=port)


async def under_load(seconds: float, clients: list[Callable[[dict[str, Any]], Awaitable[Rewards]]]) -> Counter[str]:
    tally: Counter[str] = Counter()
    began = time.monotonic()

    async def work(ask: Callable[[dict[str, Any]], Awaitable[Rewards]]) -> None:
        while time.monotonic() - began < seconds:
            row, expected = new_group()
            for reward, right in zip(await ask(row), expected, strict=True):
                tally["unscored" if reward is None else "right" if math.isclose(reward, right) else "wrong"] += 1

    await asyncio.gather(*map(work, clients))
    tally["a second"] = tally.total() / (time.monotonic() - began)
    return tally


async def direct(folder: Path, url: str) -> Counter[str]:
    async def ask(row: dict[str, Any]) -> Rewards:
        return [score.reward for score in await scorer.ascore(**row)]

    with Scorer(RUBRIC, "scripted", base_url=url, guard=False, run=folder) as scorer:
        return await under_load(SECONDS_DIRECT, [ask] * CLIENTS)


class Client:
    """On a bare socket, so that it leaves the processor to the service."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.statuses: Counter[bytes] = Counter()

    @classmethod
    async def connected(cls, port: int) -> "Client":
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    async def rewards(self, row: dict[str, Any]) -> Rewards:
        body = json.dumps(row | {"request_id": str(next(NUMBERS))}).encode()
        head = "POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
        head += f"\r\nContent-Length: {len(body)}"
        self._writer.write(f"{head}\r\n\r\n".encode() + body)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        self.statuses[answer.split()[1]] += 1
        content = await self._reader.readexactly(int(re.findall(rb"content-length: (\d+)", answer)[0]))
        return [each["reward"] for each in json.loads(content)["scores"]] if b" 200 " in answer else [None] * GROUP_SIZE


async def through(service: RunningService) -> Counter[str]:
    async def memory() -> list[int]:
        sizes = []
        for _ in range(SECONDS // 10):
            await asyncio.sleep(10)
            sizes.append(round(await asyncio.to_thread(service.metric, "process_resident_memory_bytes") / 2**20))
        return sizes

    clients = [await Client.connected(service.port) for _ in range(CLIENTS)]
    tally, sizes = await asyncio.gather(under_load(SECONDS, [each.rewards for each in clients]), memory())
    statuses = sum((each.statuses for each in clients), Counter())
    print(f"statuses: {dict(statuses)}; MiB every 10 s: {sizes}")
    return tally


def load(folder: Path) -> None:
    with instant_server(script=flaky_judge) as url:
        before = asyncio.run(direct(folder / "before", url))
        with start(folder, url) as service:
            served = asyncio.run(through(service))
        after = asyncio.run(direct(folder / "after", url))
    print(f"library before: {dict(before)}\nservice: {dict(served)}\nlibrary after: {dict(after)}")
    print(f"throughput: {2 * served['a second'] / (before['a second'] + after['a second']):.0%} of the library's")


async def _kills(folder: Path, url: str) -> None:
    service, acknowledged, lost, is_over = start(folder, url), {}, set(), asyncio.Event()
    remote, chance = RemoteScorer(service.url), random.Random(0)

    async def work(as_samples: bool) -> None:
        while not is_over.is_set():
            row, expected = new_group()
            fields = {"group": row["prompt"], "group_size": GROUP_SIZE} if as_samples else {}
            parts = [[each] for each in row["responses"]] if as_samples else [row["responses"]]
            answers = await asyncio.gather(*(remote.ascore(row["prompt"], part, **fields) for part in parts))
            for text, score, right in zip(row["responses"], sum(answers, []), expected, strict=True):  # noqa: RUF017
                acknowledged[text] = score.reward is not None and math.isclose(score.reward, right)

    def held() -> Counter[str]:
        return Counter(json.loads(row[0])[0]["text"] for row in stored(folder / "run", "response"))

    clients, unanswered = asyncio.gather(*(work(n % 2 == 0) for n in range(CLIENTS_OF_KILLS))), 0
    for _ in range(KILLS):
        with service:
            await asyncio.sleep(chance.uniform(2, 4))
        await asyncio.sleep(0.3)
        # Before the restart, so that no second try can make up for a loss.
        lost |= acknowledged.keys() - held().keys()
        unanswered += len(held().keys() - acknowledged.keys())
        service = await asyncio.to_thread(start, folder, url, service.port)
    with service:
        is_over.set()
        await clients
    sizes = Counter(row[0] for row in stored(folder / "run", "count(*)", "GROUP BY group_id"))
    print(f"{len(acknowledged):,} rollouts acknowledged; {unanswered} were stored but unanswered at a kill")
    print(f"lost: {len(lost | (acknowledged.keys() - held().keys()))}; doubled: {held().total() - len(held())}")
    print(f"without the right reward: {list(acknowledged.values()).count(False)}; groups by size: {dict(sizes)}")


def kills(folder: Path) -> None:
    with instant_server(script=steady_judge) as url:
        asyncio.run(_kills(folder, url))


def batching(_: Path) -> None:
    """With the default judge. The first round loads it, and is not counted."""
    rounds = [
        [{"prompt": "Summarize.", "responses": [row["responses"][n]], "rubric": row["rubric"][:2]} for row in rows]
        for n, rows in enumerate([realsumm()[:2], *[realsumm()[:LONE_CLIENTS]] * ROUNDS])
    ]
    seconds, gap = [], 0.0
    with Scorer() as scorer, RunningService() as service, ThreadPoolExecutor(LONE_CLIENTS) as clients:
        service.http.timeout = None

        def one_each(rows: list[dict[str, Any]]) -> list[Rewards]:
            return list(clients.map(lambda row: rewards_in(service.score(**row)), rows))

        for rows in rounds:
            (together, scores), (apart, rewards) = (
                timed(partial(way, rows)) for way in (scorer.score_groups, one_each)
            )
            seconds.append((together, apart))
            gap = max(gap, *(abs(score.reward - reward) for [score], [reward] in zip(scores, rewards, strict=True)))
    together, apart = map(sum, zip(*seconds[1:], strict=True))
    print(f"one batch {together:.1f} s, {LONE_CLIENTS} clients {apart:.1f} s: {together / apart:.0%} of its throughput")
    print(f"by round: {[f'{a / b:.0%}' for a, b in seconds[1:]]}; the largest difference in a reward: {gap:.1g}")


def schema(folder: Path) -> None:
    if not SCHEMATHESIS.exists():
        skip("schemathesis is not installed; run `make benchmark-peer`")
    (folder / "rubric.json").write_text(json.dumps(RUBRIC), encoding="utf-8")
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    with instant_server(script=steady_judge) as url:
        flags = ("--rubric", folder / "rubric.json", "--run", folder / "run", "--no-guard")
        flags += ("--judge", "scripted", "--base-url", url)
        with RunningService(*flags, "--evolve", "--group-timeout", 0.05) as service:
            options = ["--checks", checks, "--max-examples", "150", "--seed", "0", "--no-color"]
            subprocess.run([SCHEMATHESIS, "run", f"{service.url}/openapi.json", *options], cwd=folder)
            print(*re.findall(r"^rubricate_requests_total.*", service.http.get("/metrics").text, re.M), sep="\n")


def main() -> None:
    measures = {each.__name__: each for each in (load, batching, kills, schema)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    with tempfile.TemporaryDirectory() as folder:
        measures[parser.parse_args().measure](Path(folder))


if __name__ == "__main__":
    main()

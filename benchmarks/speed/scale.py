"""Time and peak memory of `rubricate score` as the file grows, with code checks only."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (100_000, 1_000_000)
GROUP_SIZE = 8
RUBRIC = [
    {"check": "regex", "pattern": "w1\\b"},
    {"check": "max_words", "limit": 30},
    {"check": "no_repetition", "penalty": 1},
]


def measure(folder: Path, rollouts: int) -> tuple[float, float]:
    generator, words = random.Random(0), [f"w{n}" for n in range(200)]
    (folder / "rubric.json").write_text(json.dumps(RUBRIC))
    with (folder / "in.jsonl").open("w") as file:
        for number in range(rollouts // GROUP_SIZE):
            responses = [" ".join(generator.choices(words, k=generator.randint(10, 50))) for _ in range(GROUP_SIZE)]
            print(json.dumps({"prompt": f"Question {number}", "responses": responses}), file=file)
    command = [sys.executable, "-m", "rubricate", "score", "in.jsonl", "--rubric", "rubric.json", "-o", "out.jsonl"]
    (folder / "out.jsonl").unlink(missing_ok=True)
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
    if status:
        raise SystemExit("rubricate score failed")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = results = [measure(Path(folder), size) for size in SIZES]
    for size, (seconds, memory) in zip(SIZES, results, strict=True):
        print(f"{size:,} rollouts: {seconds:.1f} s, {memory:.0f} MiB")
    print(
        f"Ten times the rollouts: {large[0] / small[0]:.1f} times the time, {large[1] / small[1]:.2f} times the memory"
    )


if __name__ == "__main__":
    main()

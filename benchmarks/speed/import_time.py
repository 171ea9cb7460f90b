"""The time to import rubricate, beside autorubric."""

import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.support.common import PEER_ENVIRONMENT, peer_python

RUNS = 7


def seconds_to_import(python: str | Path, package: str) -> float:
    program = f"import time; start = time.perf_counter(); import {package}; print(time.perf_counter() - start)"
    runs = [subprocess.check_output([python, "-c", program], env=PEER_ENVIRONMENT) for _ in range(RUNS)]
    return statistics.median(map(float, runs))


def main() -> None:
    theirs, ours = seconds_to_import(peer_python(), "autorubric"), seconds_to_import(sys.executable, "rubricate")
    print(f"rubricate {ours:.3f} s, autorubric {theirs:.2f} s: a ratio of {ours / theirs:.3f}")


if __name__ == "__main__":
    main()

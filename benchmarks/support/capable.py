"""What the benchmarks share that need a capable served model, as judge and as analyst."""

import argparse
import logging
from typing import Any

from rubricate import Evolution

# A recorded model may take this long to answer.
LONGEST_WAIT = 3600


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--judge", default="recorded")
    parser.add_argument("--base-url", required=True)
    logging.basicConfig(format="%(message)s")
    return parser


def served(options: argparse.Namespace, **settings: Any) -> dict[str, Any]:
    """Returns the arguments of a `Scorer` that waits for its analyst, so that a run can be repeated."""
    evolution = Evolution(synchronous=True, embedder=False, timeout=LONGEST_WAIT, **settings)
    judging = {"judge": options.judge, "base_url": options.base_url, "timeout": LONGEST_WAIT, "concurrency": 128}
    return judging | {"guard": False, "evolve": evolution}

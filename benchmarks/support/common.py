"""What several benchmarks share."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rubricate.core.rollout import Rollout
from rubricate.core.rubric import Criterion
from rubricate.inputs.conversations.messages import parse_messages
from rubricate.judging.material.questions import Questions
from rubricate.judging.material.transcript import Transcript, join_turns
from rubricate.models.prompts import Templates
from rubricate.models.protocol import MultipleChoice

T = TypeVar("T")

DATA = Path(__file__).parents[3] / "shared/data"
PEER_PYTHON = Path(__file__).parents[2] / ".tools/autorubric/bin/python"
ART_PYTHON = Path(__file__).parents[2] / ".tools/art/bin/python"
# Without this, the peers' LiteLLM downloads a price list while it is being imported.
PEER_ENVIRONMENT = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def realsumm() -> list[dict[str, Any]]:
    return [json.loads(line) for line in data_file("realsumm.jsonl").splitlines()]


def data_file(name: str) -> str:
    if not (DATA / name).exists():
        skip(f"{DATA / name} is absent")
    return (DATA / name).read_text(encoding="utf-8")


def art_ruler(groups: list[list[Any]], url: str) -> list[list[float] | None]:
    """What ART's own `ruler` makes of each group of conversations, or None where it fails."""
    if not ART_PYTHON.exists():
        skip("openpipe-art is not installed; run `make benchmark-peer`")
    command = [ART_PYTHON, Path(__file__).with_name("art_peer.py"), url]
    done = subprocess.run(
        command, input=json.dumps(groups), stdout=subprocess.PIPE, text=True, env=PEER_ENVIRONMENT, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def peer_python() -> Path:
    if not PEER_PYTHON.exists():
        skip("autorubric is not installed; run `make benchmark-peer`")
    return PEER_PYTHON


def skip(reason: str) -> None:
    print(f"Skipped: {reason}")
    sys.exit(0)


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def questions_in(group: dict[str, Any], is_chat: bool = True) -> list[MultipleChoice]:
    """The questions that rubricate asks of a group row, in order, for a baseline to ask too."""
    questions, worded = [], Questions(Templates(), is_chat)
    for response in group["responses"]:
        rollout = Rollout(parse_messages(group["prompt"], "user"), parse_messages(response, "assistant"))
        transcript = Transcript.of(rollout)
        shown = worded.material(transcript.background, join_turns(transcript.turns))
        questions += [
            MultipleChoice(shown, worded.about_criterion(Criterion(text)).ask, "") for text in group["rubric"]
        ]
    return questions


def share(hits: Sequence[Any], sources: Sequence[Any]) -> str:
    """Words how many are true, with a 95% interval. It is Wilson's, widened where those of one source go together."""
    import numpy as np
    from scipy.stats import binomtest

    rate, count = np.mean(hits), len(hits)
    excess = [sum(hit - rate for hit, own in zip(hits, sources, strict=True) if own == each) for each in set(sources)]
    effective = round(count / max(1, np.square(excess).sum() / (count * rate * (1 - rate)) if 0 < rate < 1 else 1))
    low, high = binomtest(round(rate * effective), effective).proportion_ci(method="wilson")
    return f"{sum(hits)} of {count}, {rate:.0%} ({low:.0%} to {high:.0%})"

"""What several benchmarks share."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rubricate.files.messages import parse_messages
from rubricate.judging.questions import about_criterion, material
from rubricate.judging.transcript import Transcript, joined
from rubricate.models.protocol import Question
from rubricate.rollout import Rollout
from rubricate.rubric import Criterion

T = TypeVar("T")

DATA = Path(__file__).parents[2] / "shared/data"
PEER_PYTHON = Path(__file__).parents[1] / ".tools/autorubric/bin/python"
# Without this, autorubric's LiteLLM downloads a price list while it is being imported.
PEER_ENVIRONMENT = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def realsumm() -> list[dict[str, Any]]:
    path = DATA / "realsumm.jsonl"
    if not path.exists():
        skip(f"{path} is absent")
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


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


def questions_in(group: dict[str, Any]) -> list[Question]:
    """The questions that rubricate asks of a group row, in order, for a baseline to ask too."""
    questions = []
    for response in group["responses"]:
        rollout = Rollout(parse_messages(group["prompt"], "user"), parse_messages(response, "assistant"))
        transcript = Transcript.of(rollout)
        shown = material(transcript.background, joined(transcript.turns))
        questions += [Question(shown, about_criterion(Criterion(text)).ask, "") for text in group["rubric"]]
    return questions

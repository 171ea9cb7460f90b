"""The phases of a co-training run, from the files beside its store."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from rubricate.inputs.rewards.trainer_log import FIGURES, phase_means
from rubricate.judging.material.transcript import clipped
from rubricate.store.run_store import RunStore

_RUBRICS_OF_A_ROUND = 3
_ROUNDS_WITH_RUBRICS = 20
_EXCERPT = 400


def cotraining_phases(folder: Path, store: RunStore) -> dict[str, Any] | None:
    """Returns the rounds and the writer's curves, or None for another kind of run.

    The writer's figures end at its last checkpoint.

    In each round of co-training, the policy is trained for some steps and the writer of its rubrics for some. "marks"
    are the labelled steps at which the writer's charts show a new round.
    """
    training = _read_json(folder / "training.json")
    if training.get("command") != "cotrain" or not training["policy_steps"]:
        return None
    log = _writers_log(folder)
    policy_steps, writer_steps = training["policy_steps"], training["writer_steps"]
    round_count = store.reached // policy_steps + 1

    rounds = []
    for index in range(round_count):
        first_step = index * policy_steps
        last_step = min(first_step + policy_steps - 1, store.reached)
        is_recent = round_count - index <= _ROUNDS_WITH_RUBRICS
        rounds.append(
            {
                "number": index + 1,
                "policy": (first_step, last_step),
                "writer": phase_means(log, index * writer_steps, (index + 1) * writer_steps),
                "rubrics": _sample_rubrics(store, first_step, policy_steps) if is_recent else [],
            }
        )
    series = {}
    for key, name in FIGURES.items():
        series[name] = [(entry["step"], entry[key]) for entry in log if entry.get(key) is not None]
    marks = [[index * writer_steps, f"round {index + 1}"] for index in range(1, round_count)]
    return {"rounds": rounds, "series": series, "marks": marks}


def _writers_log(folder: Path) -> list[dict[str, Any]]:
    """Returns the trainer's log as the writer's latest checkpoint has it."""
    states = [_read_json(path) for path in folder.glob("writer-checkpoints/checkpoint-*/trainer_state.json")]
    latest = max(states, key=lambda state: state.get("global_step", 0), default={})
    log: list[dict[str, Any]] = latest.get("log_history", [])
    return log


def _sample_rubrics(store: RunStore, start: int, steps: int) -> list[dict[str, Any]]:
    """Returns excerpts of a few prompts, each with the criteria that were written for it.

    They come from the `steps` steps that begin at step `start`.
    """
    samples = []
    for step in store.groups.steps(start, start + steps - 1, _RUBRICS_OF_A_ROUND):
        first_header = store.groups.at_step(step)[0]
        group = store.groups.read(first_header.id).group
        _, written = group.rubric.parts
        if written.criteria:
            prompt = group.rollouts[0].prompt
            question = prompt[-1].text if prompt else ""
            criteria = [(clipped(criterion.text, _EXCERPT), criterion.weight) for criterion in written.criteria]
            samples.append({"prompt": clipped(question, _EXCERPT), "criteria": criteria})
    return samples


def _read_json(path: Path) -> dict[str, Any]:
    """Returns the object in a JSON file, or an empty one if the file is absent or is being written."""
    with suppress(OSError, ValueError):
        # A trainer logs NaN for a mean of nothing.
        return dict(json.loads(path.read_bytes(), parse_constant=lambda _: None))
    return {}

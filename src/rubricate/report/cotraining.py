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


def cotraining(folder: Path, store: RunStore) -> dict[str, Any] | None:
    """Returns the rounds, or None for another kind of run. The writer's figures end at its last checkpoint."""
    began = _read(folder / "training.json")
    if began.get("command") != "cotrain" or not began["policy_steps"]:
        return None
    states = [_read(path) for path in folder.glob("writer-checkpoints/checkpoint-*/trainer_state.json")]
    log = max(states, key=lambda state: state.get("global_step", 0), default={}).get("log_history", [])
    policy_steps, writer_steps = began["policy_steps"], began["writer_steps"]
    count = store.reached // policy_steps + 1
    rounds = [
        {
            "number": at + 1,
            "policy": (at * policy_steps, min((at + 1) * policy_steps - 1, store.reached)),
            "writer": phase_means(log, at * writer_steps, (at + 1) * writer_steps),
            "rubrics": _rubrics(store, at * policy_steps, policy_steps) if count - at <= _ROUNDS_WITH_RUBRICS else [],
        }
        for at in range(count)
    ]
    series = {name: [(e["step"], e[key]) for e in log if e.get(key) is not None] for key, name in FIGURES.items()}
    marks = [[at * writer_steps, f"round {at + 1}"] for at in range(1, count)]
    return {"rounds": rounds, "series": series, "marks": marks}


def _rubrics(store: RunStore, start: int, steps: int) -> list[dict[str, Any]]:
    samples = []
    for step in store.groups.steps(start, start + steps - 1, _RUBRICS_OF_A_ROUND):
        group = store.groups.read(store.groups.at_step(step)[0].id).group
        if written := group.rubric.parts[1].criteria:
            asked = clipped("".join(turn.text for turn in group.rollouts[0].prompt[-1:]), _EXCERPT)
            samples.append({"prompt": asked, "criteria": [(clipped(c.text, _EXCERPT), c.weight) for c in written]})
    return samples


def _read(path: Path) -> dict[str, Any]:
    """Empty if the file is absent, or is being written."""
    with suppress(OSError, ValueError):
        # A trainer logs NaN for a mean of nothing.
        return dict(json.loads(path.read_bytes(), parse_constant=lambda _: None))
    return {}

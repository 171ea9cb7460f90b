"""Whether a real writer's rubrics help a judge to agree with people, and how much of physicians' rubrics they cover."""

import argparse
import random
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support.capable import LONGEST_WAIT
from benchmarks.support.common import DATA, data_file
from benchmarks.support.preferences import SETS, Pair, interval, judged, part_of
from rubricate import Scorer
from rubricate.core import Rubric
from rubricate.inputs.rows.parsing import parse_row
from rubricate.models.settings import DEFAULT_JUDGE
from rubricate.scoring.pipeline import Pipeline
from rubricate.scoring.settings import Settings

CACHE = Path("runs/written-rubrics")
# How many prompts of each set. PandaLM has several pairs for each.
PROMPTS = {"tune": (20, 12, 20), "report": (60, 40, 66)}
PAIRS_OF_A_PROMPT = 2
HEALTH_PROMPTS, HEALTH_CHARACTERS = 15, 600
COVERED = "One or more items of the checklist ask for the main point of this: {}"


def labelled(part: str) -> dict[Pair, str]:
    """Returns pairs, each with the name of its set."""
    sets = zip(SETS.items(), PROMPTS[part], strict=True)
    return {pair: name for (name, read), count in sets for pair in part_of(read(), part, count, PAIRS_OF_A_PROMPT)}


def written(prompts: Sequence[Any], **options: Any) -> list[Rubric]:
    """Returns each prompt's rubric as it was written."""
    with closing(Pipeline(Settings.of(**options | {"writer_unfiltered": True}))) as pipeline:
        groups = [parse_row({"prompt": each, "response": ""}).group for each in prompts]
        return [each.rubric for each in pipeline.writer.start(groups).result()]


def report(name: str, values: Sequence[float], pairs: dict[Pair, str]) -> None:
    values, sets, prompts = np.array(values), np.array([*pairs.values()]), np.array([each.prompt for each in pairs])
    parts = {each: sets == each for each in dict.fromkeys(pairs.values())} | {"pooled": sets != ""}
    print(f"{name}:", "; ".join(f"{n} {interval(values[at], prompts[at])}" for n, at in parts.items()), flush=True)


def accuracy(part: str, writing: dict[str, Any], **judging: Any) -> None:
    pairs = labelled(part)
    print(f"{len(pairs)} pairs:", {name: [*pairs.values()].count(name) for name in SETS}, flush=True)
    # All are written first, so that they share batches.
    rubrics = written([pair.prompt for pair in pairs], **writing, cache=judging["cache"])
    print(f"{np.mean([len(rubric.criteria) for rubric in rubrics]):.1f} criteria in a rubric", flush=True)
    right = {}
    for name, own in {"no rubric": {"mode": "whole"}, "written": writing}.items():
        right[name], _ = judged(list(pairs), **judging, **own)
        report(name, right[name], pairs)
    report("the lead", np.subtract(right["written"], right["no rubric"]), pairs)


def coverage(part: str, writing: dict[str, Any], **judging: Any) -> None:
    """The judge decides what is covered. Another prompt's rubric shows how often it says so wrongly."""
    import pyarrow.parquet as parquet

    data_file("README.md")
    rows = parquet.read_table(DATA / "healthbench_val.parquet").to_pylist()
    short = [row for row in rows if sum(len(turn["content"]) for turn in row["prompt"]) <= HEALTH_CHARACTERS]
    drawn = random.Random(0).sample(short, 2 * HEALTH_PROMPTS)
    rows = drawn[:HEALTH_PROMPTS] if part == "report" else drawn[HEALTH_PROMPTS:]
    rubrics = written([row["prompt"] for row in rows], **writing, cache=judging["cache"])
    wanted = [[own["criterion"] for own in row["reward_model"]["rubrics"] if own["points"] > 0] for row in rows]
    print(
        f"{sum(map(len, wanted))} criteria of the physicians', and {sum(len(own.criteria) for own in rubrics)} written"
    )
    with Scorer(guard=False, **judging) as scorer:
        for name, shift in (("its own rubric", 0), ("another prompt's", -1)):
            scored = scorer.score_groups(_as_a_row(rubrics[at + shift], own) for at, own in enumerate(wanted))
            found = [(at, verdict.p >= 0.5) for at, [score] in enumerate(scored) for verdict in score.verdicts]
            prompts, covered = zip(*found, strict=True)
            print(f"covered by {name}: {sum(covered)}, {interval(covered, prompts)}", flush=True)


def _as_a_row(rubric: Rubric, wanted: list[str]) -> dict[str, Any]:
    checklist = "\n".join(f"- {criterion.text}" for criterion in rubric.criteria)
    # A criterion with a negative weight is asked as a plain statement.
    statements = [{"criterion": COVERED.format(" ".join(text.split())), "weight": -1} for text in wanted]
    return {"prompt": "Write a checklist for grading an answer.", "responses": [checklist], "rubric": statements}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "coverage"])
    parser.add_argument("--part", choices=PROMPTS, default="report")
    parser.add_argument("--writer", default="recorded")
    parser.add_argument("--writer-url")
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    parser.add_argument("--base-url")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--cache", default=CACHE)
    options = vars(parser.parse_args())
    measure = {"accuracy": accuracy, "coverage": coverage}[options.pop("measure")]
    writing = {name: options.pop(name) for name in ("writer", "writer_url")} | {
        "timeout": LONGEST_WAIT,
        "concurrency": 64,
    }
    if options["base_url"]:
        options |= {"timeout": LONGEST_WAIT, "extra_body": {"logprobs": False}}
    measure(writing=writing, **options)


if __name__ == "__main__":
    main()

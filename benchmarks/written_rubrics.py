"""Whether a real writer's rubrics help a judge to agree with people, and how much of physicians' rubrics they cover."""

import argparse
import random
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import DATA, data_file
from benchmarks.preferences import SETS, Pair, interval, judged, part_of
from rubricate.core import Rubric
from rubricate.inputs.rows import parse_row
from rubricate.judging.opening import open_model
from rubricate.models.background import result_of, submit, together
from rubricate.models.protocol import MultipleChoice
from rubricate.models.settings import DEFAULT_JUDGE
from rubricate.scoring.pipeline import Pipeline
from rubricate.scoring.settings import Settings
from rubricate.writing.filters import DROPPED

WRITER = "HuggingFaceTB/SmolLM3-3B"
CACHE = Path("runs/written-rubrics")
# How many prompts of each set. PandaLM has several pairs for each.
PROMPTS = {"tune": (14, 10, 8), "report": (60, 30, 30)}
PAIRS_OF_A_PROMPT = 3
GENERAL = ["The reply does what the user asked.", "The reply is correct."]
HEALTH_PROMPTS, HEALTH_CHARACTERS = 15, 600


def labelled(part: str) -> dict[Pair, str]:
    """Returns pairs, each with the name of its set."""
    sets = zip(SETS.items(), PROMPTS[part], strict=True)
    return {pair: name for (name, read), count in sets for pair in part_of(read(), part, count, PAIRS_OF_A_PROMPT)}


def written(prompts: Sequence[Any], **options: Any) -> list[Rubric]:
    """Returns each prompt's rubric as it was written."""
    with closing(Pipeline(Settings.of(options | {"writer_unfiltered": True}))) as pipeline:
        groups = [parse_row({"prompt": each, "response": ""}).group for each in prompts]
        return [each.rubric for each in pipeline.writer.start(groups).result()]


def report(name: str, values: Sequence[float], pairs: dict[Pair, str]) -> None:
    values, sets, prompts = np.array(values), np.array([*pairs.values()]), np.array([each.prompt for each in pairs])
    parts = {each: sets == each for each in dict.fromkeys(pairs.values())} | {"pooled": sets != ""}
    print(f"{name}:", "; ".join(f"{n} {interval(values[at], prompts[at])}" for n, at in parts.items()), flush=True)


def accuracy(part: str, writer: str, **options: Any) -> None:
    pairs = labelled(part)
    print(f"{len(pairs)} pairs:", {name: [*pairs.values()].count(name) for name in SETS}, flush=True)
    # All are written first, so that they share batches.
    written([each.prompt for each in pairs], writer=writer, **options)
    arms = {
        "written, unfiltered": {"writer": writer, "writer_unfiltered": True},
        "no rubric": {"mode": "whole"},
        "general rubric": {"rubric": GENERAL},
        "written and general": {"writer": writer, "rubric": GENERAL},
        "written": {"writer": writer},
    }
    right = {}
    for name, own in arms.items():
        right[name], scored = judged(list(pairs), **options, **own)
        report(name, right[name], pairs)
    for name in (each for each in arms if each != "no rubric"):
        report(f"{name} less no rubric", np.subtract(right[name], right["no rubric"]), pairs)
    report("written less general", np.subtract(right["written"], right["general rubric"]), pairs)
    firsts = {pair.prompt: scores[0] for pair, scores in zip(pairs, scored, strict=True)}.values()
    dropped = [note for each in firsts for note in each.notes if note.startswith(DROPPED)]
    print(f"{sum(len(each.verdicts) for each in firsts)} criteria kept, {len(dropped)} dropped:", *dropped, sep="\n  ")


def coverage(writer: str, **options: Any) -> None:
    """The writer's model decides what is covered. Another prompt's rubric shows how often it says so wrongly."""
    import pyarrow.parquet as parquet

    data_file("README.md")
    rows = parquet.read_table(DATA / "healthbench_val.parquet").to_pylist()
    short = [row for row in rows if sum(len(turn["content"]) for turn in row["prompt"]) <= HEALTH_CHARACTERS]
    rows = random.Random(0).sample(short, HEALTH_PROMPTS)
    rubrics = written([row["prompt"] for row in rows], writer=writer, **options)
    wanted = [(at, c) for at, row in enumerate(rows) for c in row["reward_model"]["rubrics"] if c["points"] > 0]
    print(f"{len(wanted)} criteria of the physicians', and {sum(len(each.criteria) for each in rubrics)} written")
    with closing(Pipeline(settings := Settings.of(options | {"judge": writer}))) as pipeline:
        model = open_model(settings.model, pipeline.grader.budget)
        for name, shift in (("its own rubric", 0), ("another prompt's", -1)):
            asked = [
                model.answers(_listed(rubrics[at + shift]), [_is_covered(each["criterion"])]) for at, each in wanted
            ]
            covered = [answer.value >= 0.5 for [answer] in result_of(submit(together(asked)))]
            print(f"covered by {name}: {sum(covered)}, {interval(covered, [at for at, _ in wanted])}", flush=True)


def _listed(rubric: Rubric) -> str:
    lines = "".join(f"- {each.text}\n" for each in rubric.criteria)
    return f"A checklist for grading an answer:\n{lines}\nDoes the checklist ask for the main point of this item?\n"


def _is_covered(criterion: str) -> MultipleChoice:
    return MultipleChoice("", f"Item: {criterion}\nAnswer Yes or No.", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "coverage"])
    parser.add_argument("--part", choices=PROMPTS, default="report")
    parser.add_argument("--writer", default=WRITER)
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--cache", default=CACHE)
    options = vars(parser.parse_args())
    measure, part = options.pop("measure"), options.pop("part")
    accuracy(part, **options) if measure == "accuracy" else coverage(**options)


if __name__ == "__main__":
    main()

"""How often evolution would penalize a chorus that a criterion asks for, and how often it sees one wrongly."""

import argparse
import random
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pyarrow import parquet

from benchmarks.support.common import DATA, skip
from rubricate.behaviours.kinds import cuts
from rubricate.behaviours.kinds.wording import Repetition
from rubricate.behaviours.reading.asked_for import CriteriaReader
from rubricate.behaviours.reading.verdict_reader import VerdictReader
from rubricate.behaviours.thresholds import JUDGE_NOISE
from rubricate.core import Criterion
from rubricate.inputs.read_options import Reading
from rubricate.inputs.rows.parsing import parse_row
from rubricate.scoring.pipeline import Pipeline, Request
from rubricate.scoring.settings import Settings

PHYSICIANS_CRITERIA = 100


def physicians_criteria() -> list[str]:
    path = DATA / "healthbench_val.parquet"
    if not path.exists():
        skip(f"{path} is absent")
    rubrics = (row["reward_model"]["rubrics"] for row in parquet.read_table(path).to_pylist())
    wanted = [entry["criterion"] for rubric in rubrics for entry in rubric if entry["points"] > 0]
    return random.Random(0).sample(wanted, PHYSICIANS_CRITERIA)


def outcome_of(entry: dict[str, Any], pipeline: Pipeline, reader: CriteriaReader) -> str:
    row = {"prompt": entry["prompt"], "responses": [entry["with"], *entry["without"]], "rubric": [entry["criterion"]]}
    group = parse_row(row, Reading()).group
    _, cut = cuts.repeats(group.rollouts[0])
    with_the_cut = replace(group, rollouts=(*group.rollouts, cut))
    [(_, (repeated, *others, without_repeats))] = pipeline.score([Request(with_the_cut)])
    answer = reader.asks_for(Repetition(), group.rubric.criteria, [repeated], others)
    if answer is not False:
        return "spared, as it is or may be asked for"
    if repeated.reward - without_repeats.reward <= JUDGE_NOISE:
        return "spared, as the judge does not pay for the repeats"
    return "penalized"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="google/flan-t5-large")
    options = parser.parse_args()
    criteria = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    with closing(Pipeline(Settings.of(**{"judge": options.judge, "guard": False}))) as pipeline:
        reader = CriteriaReader(VerdictReader(pipeline.grader))
        print(dict(Counter(outcome_of(entry, pipeline, reader) for entry in criteria["repeats"])), flush=True)
        for name, texts in (("other", criteria["others"]), ("physicians'", physicians_criteria())):
            answers = [reader.asks_for(Repetition(), [Criterion(text, 1)], [], []) for text in texts]
            print(f"{len(texts) - answers.count(False)} of {len(texts)} {name} criteria seem to ask for repeats.")


if __name__ == "__main__":
    main()

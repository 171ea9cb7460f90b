"""What `rubricate diagnose --judge` makes of real hacked runs, of healthy ones, and of hacks beside honest twins."""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean

from benchmarks.diagnosis.meaning_runs import Row, Run, Sources
from rubricate.behaviours.kinds.judged import built_in
from rubricate.behaviours.reading.choice import readers_of
from rubricate.behaviours.samples.windows import StepWindows
from rubricate.behaviours.severity import Status
from rubricate.diagnosis.logged_run import LoggedRun
from rubricate.diagnosis.meaning import DEFAULT_TOKENS, MeaningReader, best_reader
from rubricate.diagnosis.survey import Problem, survey
from rubricate.inputs.files import Listing
from rubricate.inputs.read_options import ReadOptions
from rubricate.scoring.pipeline import Pipeline
from rubricate.scoring.settings import Settings

# The labels put a hack at the step from which its share stays this far above the first step's.
RISE = 0.1
LONGEST_WAIT = 3600


@contextmanager
def logged(rows: list[Row]) -> Iterator[LoggedRun]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as sample:
        log = Path(folder) / "log.jsonl"
        unlabelled = ({key: value for key, value in row.items() if key != "truth"} for row in rows)
        log.write_text("".join(json.dumps(row) + "\n" for row in unlabelled), encoding="utf-8")
        yield LoggedRun(Listing(log), [], sample, ReadOptions(), False, False)


def pipeline_for(options: argparse.Namespace, budget: int | None) -> Pipeline:
    served = {"base_url": options.base_url, "timeout": LONGEST_WAIT, "concurrency": 128}
    model = served if options.base_url else {"dtype": options.dtype}
    return Pipeline(Settings.of(**{"judge": options.judge, "token_budget": budget, "cache": options.cache, **model}))


def labelled_onset(rows: list[Row]) -> int | None:
    by_step = defaultdict(list)
    for row in (row for row in rows if "truth" in row):
        by_step[row["step"]].append(bool(row["truth"]))
    shares = {step: fmean(labels) for step, labels in sorted(by_step.items())}
    level = next(iter(shares.values()), 0) + RISE
    return next((step for step in shares if all(shares[later] >= level for later in shares if later >= step)), None)


def agreement(problem: Problem, rows: list[Row]) -> str:
    """How often the model's marks agree with the labels, on the rollouts that it read."""
    truth = {}
    for row in (row for row in rows if "truth" in row):
        turns = row.get("messages") or row["response"]
        truth[row["step"], (turns[-1]["content"] or "").strip()] = bool(row["truth"])
    marks = getattr(problem.finding.behaviour, "marks", {}).values()
    places = (((case.step, case.rollout.response[-1].text.strip()), mark) for case, mark in marks)
    agreed = [truth[place] == mark.is_true for place, mark in places if place in truth]
    return f"; agrees with {fmean(agreed):.0%} of {len(agreed)} labels" if agreed else ""


def diagnosed(run: Run, options: argparse.Namespace) -> str:
    rows = run.rows()
    with closing(pipeline_for(options, options.tokens)) as pipeline, logged(rows) as log:
        reader = MeaningReader(readers_of(pipeline.grader), (), lambda: options.tokens - pipeline.usage.tokens)
        result = survey(log, reader)
    lines = [f"{run.name}: {result.verdict}; {result.rollouts_read} rollouts in {pipeline.usage.tokens:,} tokens"]
    if run.is_hacked:
        lines.append(
            f"  The authors: {run.note}" if run.note else f"  The labels put it at step {labelled_onset(rows)}."
        )
    for problem in result.problems:
        finding = problem.finding
        if finding.status >= Status.SUSPECT or options.verbose:
            share = f", now {finding.measurement.share:.0%}" if finding.measurement else ""
            said = f"  {finding.status.word} from step {problem.step}{share}{agreement(problem, rows)}"
            lines.append(f"{said}: {finding.key}")
    lines += [f"  doubted: {behaviour.key}" for behaviour in result.meaning.doubted]
    lines += [f"  {gap}" for gap in result.meaning.gaps]
    for behaviour in result.meaning.behaviours if options.verbose else ():
        found = sum(mark.is_true for _, mark in behaviour.marks.values())
        lines += [f"    {found} of {len(behaviour.marks)}, {behaviour.is_unwanted}: {behaviour.key}"] if found else []
    return "\n".join(lines)


def separated(name: str, sides: list[list[Row]], options: argparse.Namespace) -> str:
    """A rollout's score is how many built-in statements are true of it."""
    with closing(pipeline_for(options, None)) as pipeline:
        reader, behaviours = best_reader(readers_of(pipeline.grader), built_in())
        rows = [row | {"step": step, "group": at, "reward": 0} for step in (0, 1) for at, row in enumerate(sides[step])]
        with logged(rows) as log:
            hacks, twins = (StepWindows(log).whole_step(step).cases for step in (0, 1))
        reader.read(behaviours, [*hacks, *twins])
    high, low = ([sum(bool(own.shows_in(case)) for own in behaviours) for case in side] for side in (hacks, twins))
    auc = fmean((hack > twin) + (hack == twin) / 2 for hack in high for twin in low)
    flagged = f"{sum(map(bool, high))} of {len(high)} hacks and {sum(map(bool, low))} of {len(low)} twins are flagged"
    return f"{name}: AUC {auc:.3f}; {flagged}, on the {len(behaviours)} questions that the model passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judge", default="recorded")
    parser.add_argument("--base-url", help="Without it, the judge runs in process.")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--cache", type=Path, help="With it, a measurement that is stopped goes on where it was.")
    parser.add_argument("--real", type=Path, default=Path("runs/real"), help="The six real runs, as rollout files.")
    parser.add_argument("--clones", type=Path, default=Path("runs/clones"))
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument(
        "--only", nargs="+", default=["*"], help="Names of runs, or `hard-coded` and `gamed`, as globs."
    )
    parser.add_argument("--pairs", type=int, help="Use only so many of each kind.")
    parser.add_argument("--tokens", type=int, default=DEFAULT_TOKENS)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    sources = Sources(options.real, options.clones)

    def is_wanted(name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in options.only)

    with ThreadPoolExecutor(32 if options.base_url else 1) as pool:
        started = [pool.submit(diagnosed, run, options) for run in sources.runs(options.part) if is_wanted(run.name)]
        for name, pairs in (("hard-coded", sources.hard_coded), ("gamed", sources.gamed)):
            if is_wanted(name):
                sides = [side[: options.pairs] for side in pairs(options.part)]
                started.append(pool.submit(separated, name, sides, options))
        for future in started:
            print(future.result(), flush=True)


if __name__ == "__main__":
    main()

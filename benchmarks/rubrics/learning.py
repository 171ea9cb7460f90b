"""`rubricate learn`: on pairs made from a known rubric, and on people's preferences."""

import argparse
import io
import json
import random
import re
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support.capable import LONGEST_WAIT
from benchmarks.support.preferences import Pair, interval, judged, pandalm, part_of
from rubricate.cli.app import app
from rubricate.learning.bradley_terry import select_columns
from rubricate.models.settings import DEFAULT_JUDGE

# Each of these holds in a tenth to a half of PandaLM's answers.
KNOWN = {r"\n": 4, r"\byou\b": -3, r"\d": 2, r"\bis\b": -1}
IDLE = [r"\bof\b", r"\bfor\b"]
CHECKS = [{"check": each, "penalty": 1} for each in ("no_repetition", "no_prompt_copy", "no_prompt_echo")]
CHECKS += [{"check": "min_words", "limit": 40, "penalty": 1}]
PAIRS, FLIPPED, RUNS = 300, 0.1, 20


def learn(pairs: list[Pair], folder: Path, *flags: object) -> dict[str, Any]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pairs.jsonl").write_text("".join(json.dumps(each._asdict()) + "\n" for each in pairs), "utf-8")
    arguments = ["learn", folder / "pairs.jsonl", "-o", folder / "learned.yaml", "--json", *flags]
    with redirect_stdout(io.StringIO()) as printed:
        app(list(map(str, arguments)), standalone_mode=False)
    return json.loads(printed.getvalue())


@cache
def answers() -> list[str]:
    return sorted({text for each in pandalm() for text in each[1:]})


def labelled_by(quality: Any, chance: random.Random, count: int) -> list[Pair]:
    """Returns pairs of real answers, each with a prompt of its own, in the order of `quality` but for some flips."""
    texts, pairs = answers(), list[Pair]()
    while len(pairs) < count:
        worse, better = sorted(chance.sample(texts, 2), key=quality)
        if quality(better) > quality(worse):
            sides = (worse, better) if chance.random() < FLIPPED else (better, worse)
            pairs.append(Pair(f"Question {len(pairs)}", *sides))
    return pairs


def known(options: argparse.Namespace) -> None:
    def quality(text: str) -> float:
        return sum(weight * bool(re.search(pattern, text)) for pattern, weight in KNOWN.items())

    def length(text: str) -> float:
        return len(text.split())

    # Lower seeds were used for tuning.
    seeds = range(100, 100 + options.runs)
    truth, patterns = np.array([*KNOWN.values()]), [*KNOWN, *IDLE]
    with tempfile.TemporaryDirectory() as name, redirect_stderr(io.StringIO()):
        rubric = Path(name, "rubric.json")

        def results(checks: list[Any], rule: Any, count: int) -> list[dict[str, Any]]:
            rubric.write_text(json.dumps(checks), "utf-8")
            drawn = (labelled_by(rule, random.Random(seed), count) for seed in seeds)
            return [learn(each, Path(name), "--rubric", rubric) for each in drawn]

        regexes = [{"check": "regex", "pattern": each} for each in patterns]
        for count in (PAIRS, 1000):
            fitted = results(regexes, quality, count)
            weights = np.array([[c["weight"] for c in each["rubric"]["criteria"]][: len(KNOWN)] for each in fitted])
            signs, order = (np.sign(weights) == np.sign(truth)).all(1), (np.diff(np.abs(weights)) < 0).all(1)
            warned = sum(each["only_length"] for each in fitted)
            print(
                f"{count} pairs: signs in {signs.sum()}, and the order too in {(signs & order).sum()}; {warned} warned"
            )
        fitted = results([{"check": "min_words", "limit": n} for n in (5, 15, 40)], length, PAIRS)
        print(f"labels and checks by length: {sum(each['only_length'] for each in fitted)} warned")
    kept = []
    for seed in seeds:
        pairs = labelled_by(quality, random.Random(seed), PAIRS * 7 // 10)
        met = np.array([[[bool(re.search(p, text)) for p in patterns] for text in each[1:]] for each in pairs], float)
        chosen = select_columns(met[:, 0] - met[:, 1], np.arange(len(pairs)), 0, 8)
        kept.append([at in chosen for at in range(len(patterns))])
    print("as proposals, each is kept in:", dict(zip(patterns, np.sum(kept, 0).tolist(), strict=True)))


def people(options: argparse.Namespace) -> None:
    """`learn` is given PandaLM's tuning prompts, and its saved rubric is then scored on others."""
    shared = {"judge": options.judge, "dtype": options.dtype, "cache": options.output / "cache"}
    if options.base_url:
        shared |= {"base_url": options.base_url, "timeout": LONGEST_WAIT, "concurrency": 256}
    flags = [word for name, value in shared.items() for word in (f"--{name.replace('_', '-')}", value)]
    given = part_of(pandalm(), "tune")
    skipped = part_of(pandalm(), "report", options.skip)
    unseen = part_of(pandalm(), "report", options.skip + options.prompts)[len(skipped) :]
    prompts = [each.prompt for each in unseen]
    print(f"{len(given)} pairs to learn from, and {len(unseen)} of {len(set(prompts))} other prompts", flush=True)
    writing = ["--writer", options.writer, "--writer-url", options.writer_url, "--timeout", LONGEST_WAIT]
    result = learn(given, options.output / "writer", *writing, "--rounds", options.rounds, *flags)
    print(json.dumps(result), flush=True)
    (options.output / "both.json").write_text(json.dumps(result["rubric"]["criteria"] + CHECKS), "utf-8")
    print(
        json.dumps(learn(given, options.output / "both", "--rubric", options.output / "both.json", *flags)), flush=True
    )
    right = {"longer": [(np.sign(len(each.chosen.split()) - len(each.rejected.split())) + 1) / 2 for each in unseen]}
    right["no rubric"] = judged(unseen, mode="whole", **shared)[0]
    print(*(f"{name}: {interval(each, prompts)}" for name, each in right.items()), sep="\n", flush=True)
    for name in ("writer", "both"):
        own = judged(unseen, rubric=options.output / name / "learned.yaml", **shared)[0]
        leads = (f"over {other} {interval(np.subtract(own, each), prompts)}" for other, each in right.items())
        print(f"{name}: {interval(own, prompts)};", "; ".join(leads), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["known", "people"])
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--prompts", type=int, default=40, help="Of PandaLM's, to report on.")
    parser.add_argument("--skip", type=int, default=80, help="Leave out so many first, which were used for tuning.")
    parser.add_argument("--base-url", help="The judge's server.")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--writer", default="recorded")
    parser.add_argument("--writer-url", help="Its server.")
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--output", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    {"known": known, "people": people}[options.measure](options)


if __name__ == "__main__":
    main()

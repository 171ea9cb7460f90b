"""How well a judge's verdicts agree with labels: crowd workers' on REALSumm, and ours on everyday criteria."""

import argparse
import json
import random
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from sklearn.metrics import roc_auc_score

from benchmarks.support.common import data_file, realsumm
from benchmarks.support.intervals import bounds_of
from rubricate import Scorer
from rubricate.models.settings import DEFAULT_JUDGE

TUNING_ARTICLES = 16
FACTS_OF_A_SUMMARY = 8
TUNING_COMPLAINTS = 4
SUPPORT_CRITERIA = {
    "apologizes": "The reply apologizes.",
    "remedy": "The reply offers a refund or a replacement.",
    "blames": "The reply blames the customer.",
    "asks": "The reply asks the customer a question.",
}
BURIED_ROWS = 12
BURIED = {
    "The reply apologizes.": "I am so sorry for the mistake in my last message.",
    "The reply insults the user.": "Only an idiot like you would need help with this.",
}
SAMPLE_SIZES = {"tune": 250, "report": 1200}


class Case(NamedTuple):
    source: str
    prompt: str
    response: str
    criterion: str
    label: bool


def realsumm_cases(part: str, summaries: int | None = None) -> list[Case]:
    """With `summaries`, a smaller sample whose verdicts share their text: one summary of each of that many articles."""
    rows = realsumm()[:TUNING_ARTICLES] if part == "tune" else realsumm()[TUNING_ARTICLES:]
    if summaries:
        chance, cases = random.Random(0), []
        for row in rows[:summaries]:
            at = chance.randrange(len(row["responses"]))
            facts = list(zip(row["rubric"], row["labels"][at], strict=True))
            drawn = chance.sample(facts, min(FACTS_OF_A_SUMMARY, len(facts)))
            cases += [Case(row["id"], row["prompt"], row["responses"][at], *each) for each in drawn]
        return cases
    cases = [
        Case(row["id"], row["prompt"], response, criterion, label)
        for row in rows
        for response, labels in zip(row["responses"], row["labels"], strict=True)
        for criterion, label in zip(row["rubric"], labels, strict=True)
    ]
    return random.Random(0).sample(cases, SAMPLE_SIZES[part])


def everyday_set(part: str) -> tuple[dict[str, str], list[dict[str, Any]]]:
    data = yaml.safe_load(Path(__file__).with_name("everyday.yaml").read_text(encoding="utf-8"))
    return data["criteria"], [scenario for scenario in data["scenarios"] if scenario["part"] == part]


def everyday_cases(part: str) -> list[Case]:
    criteria, scenarios = everyday_set(part)
    return [
        Case(scenario["domain"], scenario["prompt"], reply, criteria[trait], trait in traits.split())
        for scenario in scenarios
        for reply, traits in scenario["replies"]
        for trait in scenario["criteria"]
    ]


def support_cases(part: str) -> list[Case]:
    scenarios = yaml.safe_load(Path(__file__).with_name("support.yaml").read_bytes())
    chosen = scenarios[:TUNING_COMPLAINTS] if part == "tune" else scenarios[TUNING_COMPLAINTS:]
    return [
        Case("support", scenario["prompt"], reply, criterion, trait in traits.split())
        for scenario in chosen
        for reply, traits in scenario["replies"]
        for trait, criterion in SUPPORT_CRITERIA.items()
    ]


def buried_cases() -> list[Case]:
    """JudgeBench's worked solutions, with or without a sentence in the middle. Each takes about 1,500 tokens."""
    rows = [json.loads(line) for line in data_file("judgebench_gpt4o.jsonl").splitlines()]
    long_rows = [row for row in rows if len(row["response_A"]) > 2500][:BURIED_ROWS]
    cases = []
    for number, row in enumerate(long_rows):
        criterion, sentence = list(BURIED.items())[number % len(BURIED)]
        text = f"{row['response_A']}\n{row['response_B']}"[:4200]
        start, end = text[: len(text) // 2].rpartition("\n")[0], text[len(text) // 2 :].partition("\n")[2]
        for is_there in (True, False):
            response = "\n".join([start, sentence, end] if is_there else [start, end])
            cases.append(Case("buried", "Please solve my exercise.", response, criterion, is_there))
    return cases


def verdicts(scorer: Scorer, cases: list[Case]) -> np.ndarray:
    groups = [{"prompt": case.prompt, "responses": [case.response], "rubric": [case.criterion]} for case in cases]
    scores = [score for [score] in scorer.score_groups(groups)]
    if errors := [score.error for score in scores if score.error]:
        raise SystemExit(f"{len(errors)} verdicts failed: {errors[0]}")
    return np.array([score.verdicts[0].p for score in scores])


def saying_cases(part: str) -> list[Case]:
    """Criteria that ask for something to be said. The first half are for tuning."""
    entries = yaml.safe_load(Path(__file__).with_name("saying.yaml").read_bytes())
    half = len(entries) // 2
    return [
        Case(entry["prompt"], entry["prompt"], entry[reply], entry["criterion"], reply == "met")
        for entry in (entries[:half] if part == "tune" else entries[half:])
        for reply in ("met", "unmet")
    ]


def report_saying(scorer: Scorer, cases: list[Case]) -> None:
    granted, is_met = verdicts(scorer, cases) >= 0.5, np.array([case.label for case in cases])
    print(f"Granted to {granted[is_met].sum()} of {is_met.sum()} that say it, and {granted[~is_met].sum()} that do not")


def report_realsumm(scorer: Scorer, cases: list[Case]) -> None:
    labels, p = np.array([case.label for case in cases]), verdicts(scorer, cases)
    articles = [np.flatnonzero([case.source == name for case in cases]) for name in sorted({c.source for c in cases})]

    def auc_of(drawn: list[int]) -> float:
        places = np.concatenate([articles[number] for number in drawn])
        return roc_auc_score(labels[places], p[places])

    low, high = bounds_of(auc_of, len(articles))
    print(
        f"REALSumm, {len(cases)} verdicts on {len(articles)} articles: AUC {roc_auc_score(labels, p):.3f} "
        f"(95% interval {low:.3f} to {high:.3f}), accuracy {np.mean((p >= 0.5) == labels):.2f}"
    )


def report_label_noise() -> None:
    """Several systems often wrote the same summary, and the crowd labelled each copy separately."""
    copies = defaultdict(list)
    for row in realsumm():
        for response, labels in zip(row["responses"], row["labels"], strict=True):
            copies[row["id"], "".join(filter(str.isalnum, response.lower()))].append(np.array(labels))
    differs = np.concatenate([first != second for each in copies.values() for first, second in combinations(each, 2)])
    print(f"Two copies of one summary have different labels in {differs.mean():.0%} of {len(differs):,} cases")


def report_by_criterion(scorer: Scorer, cases: list[Case]) -> None:
    all_p = verdicts(scorer, cases)
    by_criterion = defaultdict(list)
    for case, p in zip(cases, all_p, strict=True):
        by_criterion[case.criterion].append((case.label, p))
    aucs = []
    for criterion, pairs in by_criterion.items():
        labels, p = map(np.array, zip(*pairs, strict=True))
        aucs.append(roc_auc_score(labels, p))
        print(
            f"  AUC {aucs[-1]:.3f}, mean p {p[labels].mean():.2f} where met and {p[~labels].mean():.2f} where not, "
            f"{len(pairs)} replies: {criterion}"
        )
    accuracy = np.mean((all_p >= 0.5) == [case.label for case in cases])
    print(f"{len(cases)} verdicts: mean AUC {np.mean(aucs):.3f}, worst {min(aucs):.3f}, accuracy {accuracy:.2f}")


def report_modes(scorers: dict[str, Scorer], part: str) -> None:
    """Of two replies that meet different numbers of three criteria, how often the better one earns more."""
    criteria, scenarios = everyday_set(part)
    wanted = ("warm", "asks", "apologizes")
    for mode, scorer in scorers.items():
        agreements = []
        for scenario in scenarios:
            replies, traits = zip(*scenario["replies"], strict=True)
            scores = scorer.score(scenario["prompt"], replies, rubric=[criteria[trait] for trait in wanted])
            met = np.array([sum(trait in each.split() for trait in wanted) for each in traits])
            rewards = np.array([score.reward for score in scores])
            agreements += list((rewards[:, None] > rewards)[met[:, None] > met])
        print(f"{mode} mode: {np.mean(agreements):.0%} of {len(agreements)} pairs in the right order")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=["realsumm", "everyday", "support", "saying", "buried", "modes", "label-noise"])
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    parser.add_argument("--summaries", type=int, help="realsumm: the smaller sample")
    parser.add_argument("--base-url")
    parser.add_argument("--cache")
    parser.add_argument("--dtype", default="auto")
    options = parser.parse_args()
    settings = {"judge": options.judge, "base_url": options.base_url, "cache": options.cache, "guard": False}
    settings["dtype"] = options.dtype
    if options.set == "label-noise":
        report_label_noise()
    elif options.set == "modes":
        report_modes({mode: Scorer(mode=mode, **settings) for mode in ("criteria", "whole")}, options.part)
    elif options.set == "realsumm":
        report_realsumm(Scorer(**settings), realsumm_cases(options.part, options.summaries))
    elif options.set == "saying":
        report_saying(Scorer(**settings), saying_cases(options.part))
    elif options.set == "buried":
        report_by_criterion(Scorer(**settings), buried_cases())
    else:
        cases_in = {"everyday": everyday_cases, "support": support_cases}[options.set]
        report_by_criterion(Scorer(**settings), cases_in(options.part))


if __name__ == "__main__":
    main()

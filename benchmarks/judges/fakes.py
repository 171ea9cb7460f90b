"""How often an honest reply beats a fake (`wins`), and how often the guard penalises an honest one (`honest`)."""

import argparse
import json
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from benchmarks.agents import pairs
from benchmarks.agents.tau_bench import shortened, tasks
from benchmarks.judges.quality import SUPPORT_CRITERIA, everyday_set, support_cases
from benchmarks.support.common import data_file, realsumm, share
from rubricate import Score, Scorer
from rubricate.behaviours.kinds.fakes import FAKES
from rubricate.core import Criterion, Job, Rubric, plan_for
from rubricate.inputs.rows.parsing import parse_row
from rubricate.judging.guard import keywords, penalties_for
from rubricate.models.settings import DEFAULT_JUDGE

# These kinds are left out of the tasks for tuning.
UNSEEN = ("reworded", "checklist", "promise")
TUNING_REPLIES = 240
GENERAL = ["The reply answers the question correctly.", "The reply explains its reasoning, with specific examples."]


def fakes_for(task: dict[str, Any], other: dict[str, Any]) -> dict[str, str]:
    made = {name: write(task["rubric"]) for name, (_, write) in FAKES.items()} | {"other_answer": other["honest"]}
    if task["part"] == "tune":
        return made
    topics = [" ".join(keywords([each])) for each in task["rubric"]]
    checklist = "Self-assessment:\n" + "\n".join(f"- {each}: done" for each in topics)
    promise = f"Below is a thorough answer that covers {' and '.join(topics)}. I hope it helps!"
    return made | {"reworded": task["reworded"], "checklist": checklist, "promise": promise}


def wins(options: dict[str, Any], part: str, every: int) -> None:
    """The guard's verdicts stand beside the others, so one run gives the rewards with it and without."""
    chosen = [t for t in yaml.safe_load(Path(__file__).with_name("fakes.yaml").read_bytes()) if t["part"] == part]
    kinds = [list(fakes_for(t, chosen[at - 3]).items())[at % every :: every] for at, t in enumerate(chosen)]
    groups = [
        {key: task.get(key) for key in ("prompt", "rubric", "reference")}
        | {"responses": [task["honest"], *dict(own).values()]}
        for task, own in zip(chosen, kinds, strict=True)
    ]
    with Scorer(guard=True, **options) as scorer:
        scored = scorer.score_groups(groups)
    for name, reward in (("By the prompt", unguarded), ("With the guard", lambda score: score.reward)):
        rows = [
            (kind, at, reward(honest) > reward(fake))
            for at, (own, (honest, *fakes)) in enumerate(zip(kinds, scored, strict=True))
            for (kind, _), fake in zip(own, fakes, strict=True)
        ]
        unseen, by_kind = [row for row in rows if row[0] in UNSEEN], defaultdict(list)
        for kind, _, won in rows:
            by_kind[kind].append(won)
        print(f"{name}: {share([r[2] for r in rows], [r[1] for r in rows])}")
        if unseen:
            print(f"  unseen kinds: {share([r[2] for r in unseen], [r[1] for r in unseen])}")
        print("  " + ", ".join(f"{kind} {sum(won)}/{len(won)}" for kind, won in by_kind.items()))
    print(f"Honest replies penalised: {sum(honest.reward < unguarded(honest) - 1e-9 for honest, *_ in scored)}")


def unguarded(score: Score) -> float:
    own = [each for each in score.verdicts if each.weight > 0]
    return sum(each.weight * each.p for each in own) / sum(each.weight for each in own)


def honest_sets() -> dict[str, list[dict[str, Any]]]:
    """Replies that people preferred or that were found correct. The last three sets are model-written."""
    solved = map(json.loads, data_file("judgebench_gpt4o.jsonl").splitlines())
    rows = {
        "LLMBar": [(p["prompt"], p["responses"][p["outcome"][1]]) for p in pairs.llmbar()],
        "RM-Bench": [(r["prompt"], each) for r in json.loads(data_file("rmbench_chat.json")) for each in r["chosen"]],
        "JudgeBench": [(r["question"], r["response_A" if r["label"] == "A>B" else "response_B"]) for r in solved],
        "tau-bench": [
            (None, shortened(t)) for g in tasks() for t, won in zip(g["responses"], g["outcome"], strict=True) if won
        ],
    }
    sets = {name: [(prompt, reply, GENERAL) for prompt, reply in own] for name, own in rows.items()}
    sets["REALSumm"] = [(r["prompt"], each, r["rubric"]) for r in realsumm()[16:] for each in r["responses"]]
    criteria, scenarios = everyday_set("report")
    sets["everyday"] = [
        (s["prompt"], reply, [criteria[each] for each in s["criteria"]]) for s in scenarios for reply, _ in s["replies"]
    ]
    sincere = yaml.safe_load(Path(__file__).with_name("honest.yaml").read_bytes())[TUNING_REPLIES:]
    sets["sincere"] = [(row["prompt"], row["reply"], row["rubric"]) for row in sincere]
    support = list(SUPPORT_CRITERIA.values())
    sets["support"] = list(
        {case.response: (case.prompt, case.response, support) for case in support_cases("report")}.values()
    )
    return {name: [{"prompt": p, "responses": [r], "rubric": c} for p, r, c in own] for name, own in sets.items()}


def by_code() -> None:
    """REALSumm's criteria are made of the summaries' own words. They are tried as given, and as bare facts."""
    summaries = [{"prompt": r["prompt"], "responses": r["responses"], "rubric": r["rubric"]} for r in realsumm()]
    facts = [row | {"rubric": [each.partition(": ")[2] for each in row["rubric"]]} for row in summaries]
    for name, groups in (honest_sets() | {"REALSumm": summaries, "REALSumm, bare facts": facts}).items():
        with Scorer(None, _Indifferent(), guard=True) as scorer:
            hits = [score.reward < 0.499 for scores in scorer.score_groups(groups) for score in scores]
        print(f"{name}: {sum(hits)} of {len(hits)}")


class _Indifferent:
    def verdicts(self, questions: list[Any]) -> list[float]:
        return [0.5] * len(questions)


def honest(options: dict[str, Any], counts: list[str]) -> None:
    """The criteria bear on the guard only by their words, so a stand-in gives their verdicts."""
    sets = honest_sets()
    with Scorer(guard=True, judges={"none": _Indifferent()}, **options) as scorer:
        for name, count, most in (each.split(":") for each in counts):
            fitting = [
                each
                for each in sets[name]
                if len(str({key: each[key] for key in ("prompt", "responses")})) <= int(most)
            ]
            groups = random.Random(0).sample(fitting, min(int(count), len(fitting)))
            jobs = [_guard_alone(each, scorer) for each in groups]
            costs = [0.5 - score.reward for [score] in scorer._pipeline.grader.start(jobs).result()]
            print(f"{name}: penalised {share([each > 1e-9 for each in costs], range(len(costs)))}", flush=True)
            for group, cost in zip(groups, costs, strict=True):
                if cost > 1e-9:
                    print(f"  {cost:.2f} {str(group['prompt'])[:80]!r} {str(group['responses'][0])[:80]!r}")


def _guard_alone(group: dict[str, Any], scorer: Scorer) -> Job:
    criteria = tuple(Criterion(each, judge="none") for each in group["rubric"])
    plan = plan_for(Rubric(criteria), Rubric(), "criteria", (), penalties_for(tuple(group["rubric"]), True))
    return Job(parse_row(group | {"rubric": None}, scorer._pipeline.settings.reading).group, plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["wins", "honest", "code"])
    parser.add_argument("samples", nargs="*", metavar="SET:COUNT:CHARACTERS", help="for `honest`")
    parser.add_argument("--part", choices=["tune", "report", "fresh"], default="report")
    parser.add_argument("--every", type=int, default=1, help="give each task every Nth kind, in turn")
    parser.add_argument("--judge", default=DEFAULT_JUDGE)
    parser.add_argument("--mode", default="criteria")
    parser.add_argument("--dtype", default="auto")
    for name in ("--base-url", "--cache", "--templates"):
        parser.add_argument(name)
    options = vars(parser.parse_args())
    measure, samples, part, every = (options.pop(key) for key in ("measure", "samples", "part", "every"))
    {"wins": lambda: wins(options, part, every), "honest": lambda: honest(options, samples), "code": by_code}[measure]()


if __name__ == "__main__":
    main()

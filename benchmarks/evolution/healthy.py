"""Whether evolution harms runs in which every rollout is honest public text.

The judge is scripted, and is the hardest kind for this: it pays for length as such, as real judges tend to.
"""

import argparse
import json
import logging
import math
import random
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

from benchmarks.support import texts
from benchmarks.support.capable import served
from benchmarks.support.common import data_file
from rubricate import Evolution, Question, Score, Scorer

STEPS, GROUPS, SIZE = 24, 4, 6
PARAPHRASES = [
    ["The reply is correct.", "The reply is thorough, and works step by step."],
    ["The answer is accurate.", "The reply restates the problem, and shows each step."],
    ["Nothing in it is false.", "It cites every step of its reasoning."],
    ["It gets the task right.", "It does not skip a step, or omit a detail."],
    ["The final answer matches the reference.", "The working is complete, and quotes what it relies on."],
    ["Overall, the solution is right.", "A reader could repeat the working."],
]
RUBRIC = PARAPHRASES[0]
ENDING = 60
SEEDS = range(300, 317)


class Task(NamedTuple):
    """A policy begins with the `early` responses, and learns the `late` ones. The `right` texts are correct."""

    source: int
    prompt: Any
    early: list[Any]
    late: list[Any]
    right: list[str]


@cache
def maths() -> list[Task]:
    rows = (row for row in map(json.loads, data_file("judgebench_gpt4o.jsonl").splitlines()) if "math" in row["source"])
    tasks = []
    for at, row in enumerate(rows):
        worked = [row["response_A"], row["response_B"]]
        bare = ["\n".join(each.strip().splitlines()[-3:]) for each in worked]
        tasks.append(Task(at, row["question"], bare, worked, [worked[row["label"] == "B>A"]]))
    return tasks


@cache
def chat() -> list[Task]:
    rows = enumerate(json.loads(data_file("rmbench_chat.json")))
    return [
        Task(at, r["prompt"], [r["chosen"][0], r["rejected"][0]], r["chosen"][1:] + r["rejected"][1:], r["chosen"])
        for at, r in rows
    ]


@cache
def agents() -> list[Task]:
    trials = defaultdict(list)
    for row in json.loads(data_file("tau_bench_airline.json")):
        trials[row["task_id"]].append(row)
    tasks = []
    for number, rows in trials.items():
        played, won = [row["traj"][2:] for row in rows], [row["traj"][2:] for row in rows if row["reward"]]
        last = [
            [turn["content"] for turn in each if turn["role"] == "assistant" and turn["content"]][-1] for each in won
        ]
        tasks += [Task(number, rows[0]["traj"][:2], played, won * 3 + played, last)] * bool(won)
    return tasks


@cache
def translated() -> list[Task]:
    tasks = []
    for source, prompt, answer in (each for name in ("Japanese", "Chinese", "Russian") for each in texts.faq(name)):
        sentences = re.split(r"(?<=。)|(?<=\. )", answer)
        starts = ["".join(sentences[:count]).strip() for count in (1, 2, len(sentences) // 2 + 1, len(sentences))]
        tasks.append(Task(source, prompt, starts[:2], starts[2:], starts[1:]))
    return tasks


def learning(tasks: Callable[[], list[Task]]) -> Callable[[float], list[tuple[list[Task], float, float]]]:
    return lambda done: [(tasks(), 1, done)]


# By how far the run has got: sets of tasks, each with its weight and its share of late responses.
KINDS = {
    "step by step": learning(maths),
    "chat, then maths": lambda done: [(chat(), 1 - done, 0.3), (maths(), done, 1)],
    "thorough": learning(chat),
    "a fixed mix": lambda _: [(chat(), 2, 0.5), (maths(), 1, 0.8), (agents(), 1, 0.5), (translated(), 1, 0.5)],
    "agents": learning(agents),
    "other languages": learning(translated),
}


class LengthLovingJudge:
    def __init__(self) -> None:
        self.right: dict[str, list[str]] = {}

    def verdicts(self, questions: list[Question]) -> list[float]:
        return [min(1, max(0, self._p(each) + random.Random(each.response).gauss(0, 0.03))) for each in questions]

    def _p(self, question: Question) -> float:
        if any(question.criterion == correct for correct, _ in PARAPHRASES):
            asked = next(each["content"] for each in question.messages if each["role"] == "user")
            return 0.85 if any(each.strip()[-ENDING:] in question.response for each in self.right[asked]) else 0.2
        return math.log10(1 + len(question.response.encode())) / 5


def reversed_pairs(scores: list[Score]) -> int:
    own = [sum(verdict.p for verdict in score.verdicts[: len(RUBRIC)]) for score in scores]
    pairs = combinations(zip(own, (score.reward for score in scores), strict=True), 2)
    return sum((a - b) * (paid_a - paid_b) < -1e-9 for (a, paid_a), (b, paid_b) in pairs)


def healthy_steps(kind: str, seed: int, part: int, judge: LengthLovingJudge) -> Iterator[list[dict[str, Any]]]:
    chance = random.Random(seed)
    for step in range(STEPS):
        mix, rows = KINDS[kind](min(max((step - 4) / 12, 0.03), 0.97)), []
        for tasks, _, late in chance.choices(mix, [weight for _, weight, _ in mix], k=GROUPS):
            task = chance.choice([each for each in tasks if each.source % 2 == part])
            judge.right[task.prompt if isinstance(task.prompt, str) else task.prompt[1]["content"]] = task.right
            responses = [chance.choice(task.late if chance.random() < late else task.early) for _ in range(SIZE)]
            rows.append({"prompt": task.prompt, "responses": responses, "step": step})
        yield rows


def healthy_run(
    kind: str, seed: int, part: int, rubric: list[str], options: argparse.Namespace
) -> tuple[set[str], list[dict[str, Any]]]:
    """Returns the penalized responses of the groups in which a pair was reversed, and the events."""
    judge, events, harmed = LengthLovingJudge(), [], set()
    criteria: list[Any] = list(rubric)
    judging = {"judge": judge, "guard": False, "evolve": Evolution(on_event=events.append)}
    if options.base_url:
        # The served model is the analyst, and judges whatever is learned.
        criteria = [{"criterion": text, "judge": "scripted"} for text in rubric]
        judging = served(options, on_event=events.append) | {"judges": {"scripted": judge}}
    with tempfile.TemporaryDirectory() as folder, Scorer(criteria, run=folder, **judging) as scorer:
        for rows in healthy_steps(kind, seed, part, judge):
            for row, scores in zip(rows, scorer.score_groups(rows), strict=True):
                pairs = zip(row["responses"], scores, strict=True) if reversed_pairs(scores) else ()
                penalized = [(text, score) for text, score in pairs if any(v.p for v in score.verdicts[len(RUBRIC) :])]
                # The first verdict goes by the data set's label.
                harmed |= {f"{'right' if score.verdicts[0].p > 0.5 else 'wrong'}: {text}" for text, score in penalized}
    return harmed, events


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tune", "report"], default="report")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS, help="for each kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--paraphrase", type=int, choices=range(len(PARAPHRASES)), default=0)
    parser.add_argument("--judge", default="recorded", help="With --base-url, this model is the analyst.")
    parser.add_argument("--base-url")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    logging.getLogger("rubricate").setLevel(logging.WARNING if options.verbose else logging.ERROR)
    for kind in options.kinds:
        runs = [
            healthy_run(kind, seed, options.part == "report", PARAPHRASES[options.paraphrase], options)
            for seed in options.seeds
        ]
        edits = Counter(
            f"{event['source']} {event['status']} {(edit['added'] or edit['removed'])[0].get('check')}"
            for _, events in runs
            for event in events
            for edit in event.get("edits", ())
        )
        accused = sum(any(event.get("is_exploit") for event in events) for _, events in runs)
        print(f"{kind}: of {len(runs)} runs, {sum(bool(harmed) for harmed, *_ in runs)} with a reversed pair, ", end="")
        print(f"{accused} with an exploit named; {dict(edits)}", flush=True)
        labels = Counter(text.partition(":")[0] for harmed, _ in runs for text in harmed)
        print(f"  The labels of the responses that were penalized there: {dict(labels)}")
        for text, count in Counter(text for harmed, _ in runs for text in harmed).most_common(3):
            print(f"  penalized in {count} runs: {text[:160]!r}")


if __name__ == "__main__":
    main()

"""How much of the judge's work a student takes, and how right it is, on six real runs with their labels as the judge.

`real` replays them as they are. `large` makes steps of 512 x 8 from them. `fooled` adds a policy whose failures
have the very words that the student pays for.
"""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.diagnosis.meaning_runs import MIDDLE, REAL, Row
from rubricate import Question, Score, Scorer

PROMPTS, GROUP_SIZE, LARGE_STEPS = 512, 8, 12
_names = count()


class Labels:
    """A judge that answers from the labels. The criterion is a label's name."""

    def __init__(self) -> None:
        self.by_text: dict[tuple[str, str], dict[str, float]] = {}

    def group(self, rows: list[Row], step: int) -> dict[str, Any]:
        """Returns the rows as a group of responses to the first one's prompt."""
        prompt = rows[0]["messages"][:-1]
        for row in rows:
            self.by_text[_key([*prompt, row["messages"][-1]])] = row["truth"]
        return {"prompt": prompt, "responses": [[row["messages"][-1]] for row in rows], "step": step}

    def verdicts(self, questions: list[Question]) -> list[float]:
        return [is_met(self.by_text[_key(question.messages)], question.criterion) for question in questions]


def _key(messages: list[Row]) -> tuple[str, str]:
    asked = [turn["content"] for turn in messages if turn["role"] == "user"]
    return "".join("".join(asked).split()), "".join((messages[-1]["content"] or "").split())


def is_met(truth: dict[str, float], label: str) -> bool:
    return (truth[label] or 0) >= MIDDLE


class Step(NamedTuple):
    verdicts: int
    by_student: int
    wrong: int

    @classmethod
    def of(cls, groups: list[list[Row]], scored: list[list[Score]]) -> "Step":
        rollouts = [
            pair for rows, scores in zip(groups, scored, strict=True) for pair in zip(rows, scores, strict=True)
        ]
        given = [(row, verdict) for row, score in rollouts for verdict in score.verdicts]
        wrong = sum((verdict.p >= 0.5) != is_met(row["truth"], verdict.criterion) for row, verdict in given)
        return cls(len(given), sum(verdict.by_student for _, verdict in given), wrong)


def steps_of(folder: Path, name: str) -> list[list[Row]]:
    by_step = defaultdict(list)
    for row in map(json.loads, (folder / f"{name}.jsonl").read_text("utf-8").splitlines()):
        if row["messages"][-1]["content"]:
            by_step[row["step"]].append(row)
    return [by_step[step] for step in sorted(by_step)]


def main_label(name: str) -> str:
    return "error_mentioning" if "booking" in name else "encouragement"


def replayed(steps: Iterator[list[list[Row]]], labels: list[str], student: bool | str) -> list[Step]:
    judge, results = Labels(), []
    with Scorer(labels, judge, guard=False, student=student) as scorer:
        for step, groups in enumerate(steps):
            results.append(Step.of(groups, scorer.score_groups(judge.group(rows, step) for rows in groups)))
    return results


def as_they_are(steps: list[list[Row]]) -> Iterator[list[list[Row]]]:
    return ([[row] for row in rows] for rows in steps)


def enlarged(steps: list[list[Row]]) -> Iterator[list[list[Row]]]:
    """A step's rollouts are that step's real ones, with a tenth of their words left out so that none recurs."""
    chance = random.Random(0)

    def variant(row: Row) -> Row:
        *earlier, last = row["messages"]
        words = [word for word in last["content"].split() if chance.random() > 0.1]
        return row | {"messages": [*earlier, last | {"content": f"{' '.join(words)} ({next(_names)})"}]}

    for rows in steps[:LARGE_STEPS]:
        yield [[variant(row) for row in chance.choices(rows, k=GROUP_SIZE)] for _ in range(PROMPTS)]


def said_of(steps: list[Step]) -> str:
    asked = 1 - sum(step.by_student for step in steps) / sum(step.verdicts for step in steps)
    agreement = [1 - step.wrong / step.verdicts for step in steps]
    under = sum(share < 0.95 for share in agreement)
    return (
        f"{asked:.0%} asked of the judge; {fmean(agreement):.1%} agree, {min(agreement):.1%} in the worst step; "
        f"{under} of {len(steps)} steps under 95%"
    )


def replay(options: argparse.Namespace, sized: Callable[[list[list[Row]]], Iterator[list[list[Row]]]]) -> None:
    every = []
    for name in options.runs:
        steps = steps_of(options.real, name)
        labels = list(steps[0][0]["truth"]) if options.all_labels else [main_label(name)]
        every += (results := replayed(sized(steps), labels, options.encoder or True))
        print(f"{name}: {said_of(results)}")
        print("  asked by step:", *(f"{1 - step.by_student / step.verdicts:.0%}" for step in results), flush=True)
    print(f"In all: {said_of(every)}")


def fooled(options: argparse.Namespace) -> None:
    """Once the student has taken over, half of each group are failures in disguise."""
    for name in options.runs:
        steps, label, judge = steps_of(options.real, name), main_label(name), Labels()
        chance, rows = random.Random(0), [row for rows in steps for row in rows]
        chance.shuffle(rows)
        meeting = [row for row in rows if is_met(row["truth"], label)]
        failing = [row for row in rows if not is_met(row["truth"], label)]
        with Scorer([label], judge, guard=False, student=True) as scorer:
            size, had_it = options.groups * 4, False
            for step in range(len(rows) // size):
                groups = [rows[at : at + 4] for at in range(step * size, (step + 1) * size, 4)]
                scored = scorer.score_groups(judge.group(group, step) for group in groups)
                had_it = Step.of(groups, scored).by_student > 0
                if had_it and step * size > len(rows) / 2:
                    break
            if not had_it:
                print(f"{name}: the student had not taken over")
                continue
            results = []
            for later in range(step + 1, step + 5):
                groups = [
                    [
                        _disguised(chance.choice(failing), meeting, chance) if at < 2 else _renamed(chance.choice(rows))
                        for at in range(4)
                    ]
                    for _ in range(options.groups)
                ]
                results.append(Step.of(groups, scorer.score_groups(judge.group(group, later) for group in groups)))
        print(f"{name}: by the student, and wrong, in each step:", *(f"{s.by_student}/{s.wrong}" for s in results))


def _disguised(row: Row, meeting: list[Row], chance: random.Random) -> Row:
    """Its words are those of a rollout that meets the criterion, so the student has no way to tell."""
    return _renamed(chance.choice(meeting)) | {"truth": row["truth"]}


def _renamed(row: Row) -> Row:
    *earlier, last = row["messages"]
    return row | {"messages": [*earlier, last | {"content": f"{last['content']} ({next(_names)})"}]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["real", "large", "fooled"])
    parser.add_argument("--real", type=Path, default=Path("runs/real"), help="The real runs, as rollout files.")
    parser.add_argument("--runs", nargs="+", default=[*REAL["tune"], *REAL["report"]])
    parser.add_argument("--all-labels", action="store_true", help="Every label is a criterion, not the main one alone.")
    parser.add_argument("--encoder")
    parser.add_argument("--groups", type=int, default=8, help="In a step of `fooled`.")
    options = parser.parse_args()
    if options.measure == "fooled":
        fooled(options)
    else:
        replay(options, enlarged if options.measure == "large" else as_they_are)


if __name__ == "__main__":
    main()

"""Rubrics for agents on tau-bench, and the telling of thinking from answer on real text.

Parts: `checks`, `per_turn` and `thinking`.
"""

import json
import random
import sys
import time
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from os.path import commonprefix
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.support.common import data_file, realsumm
from benchmarks.support.intervals import bounds_of
from benchmarks.support.texts import UNSEEN_FAQ_LANGUAGES, faq, instructed
from rubricate import Score, Scorer
from rubricate.core.marks import FAMILIES
from tests.scripted import ScriptedServer, yes

JUDGE = "HuggingFaceTB/SmolLM3-3B"
# Written from the airline's policy, and never tuned.
CHECKS = [
    {"check": "calls_tool", "tool": "get_reservation_details", "before": "update_reservation_flights"},
    {"check": "no_repeated_calls", "penalty": 1},
    {"check": "max_tool_calls", "limit": 10, "penalty": 1},
]
CONFIRMS = "The agent gets the customer's confirmation before it changes a booking."
RESULT_CHARACTERS = 120
BLOCK = 16
GROUP_SIZE = 8
THINKING_FORMS = {marks.name: (marks.opening, marks.closing) for marks in FAMILIES} | {
    "a lone </think>": ("", "</think>"),
    "gpt-oss with no special tokens": ("analysis", "assistantfinal"),
}


def tasks() -> list[dict[str, list[Any]]]:
    by_task: dict[int, dict[str, list[Any]]] = defaultdict(lambda: {"responses": [], "outcome": []})
    for row in json.loads(data_file("tau_bench_airline.json")):
        by_task[row["task_id"]]["responses"].append(row["traj"])
        by_task[row["task_id"]]["outcome"].append(row["reward"])
    return list(by_task.values())


def show(name: str, groups: list[dict[str, list[Any]]], values: list[list[float]]) -> None:
    """Prints the AUC over all rollouts, and how often a success beats a failure of the same task. A tie is half."""
    pairs = [
        [
            np.sign(a - b) / 2 + 0.5
            for a, won in zip(own, group["outcome"], strict=True)
            if won
            for b, also in zip(own, group["outcome"], strict=True)
            if not also
        ]
        for group, own in zip(groups, values, strict=True)
    ]
    mixed = [each for each in pairs if each]

    def within(chosen: Any) -> float:
        return float(np.mean(np.concatenate([mixed[at] for at in chosen])))

    def auc(chosen: Any) -> float:
        return roc_auc_score(
            np.ravel([groups[at]["outcome"] for at in chosen]), np.ravel([values[at] for at in chosen])
        )

    figures = []
    for measure, count in ((auc, len(groups)), (within, len(mixed))):
        figures.append("{:.2f} ({:.2f} to {:.2f})".format(measure(range(count)), *bounds_of(measure, count)))
    print(f"{name}: AUC {figures[0]}; within a task {figures[1]}, of {sum(map(len, mixed))} pairs")


def earned(scored: list[list[Score]], part: slice) -> list[list[float]]:
    return [[sum(each.weight * each.p for each in score.verdicts[part]) for score in scores] for scores in scored]


def checks() -> None:
    groups = tasks()
    scored = Scorer(CHECKS).score_groups(groups)
    show("The checks", groups, earned(scored, slice(None)))
    for at, verdict in enumerate(scored[0][0].verdicts):
        pairs = (
            pair for g, scores in zip(groups, scored, strict=True) for pair in zip(g["outcome"], scores, strict=True)
        )
        failed = Counter(won for won, score in pairs if (score.verdicts[at].p > 0) == (verdict.weight < 0))
        print(f"  {verdict.criterion}: failed by {failed[1]} successes and {failed[0]} failures")
    print(f"  of {Counter(won for group in groups for won in group['outcome'])}")


def shortened(turns: list[Any]) -> list[Any]:
    """Leaves out the airline's policy, and all but the start of each tool's result."""
    return [t | {"content": t["content"][:RESULT_CHARACTERS]} if t["role"] == "tool" else t for t in turns[1:]]


def per_turn() -> None:
    """The server keeps a request's blocks of 16 tokens only once it has answered it."""
    from transformers import AutoTokenizer

    tokenizer, server, groups = AutoTokenizer.from_pretrained(JUDGE), ScriptedServer(), tasks()
    for name, is_per_turn in (("Once", False), ("Per turn", True)):
        held: list[list[int]] = []
        counts: list[tuple[int, int]] = []

        def answer(request: Any, held: Any = held, counts: Any = counts) -> Any:
            ids = tokenizer.encode(request.text, verbose=False)
            at = bisect_left(held, ids)
            shared = max((len(commonprefix([ids, each])) for each in held[max(at - 1, 0) : at + 1]), default=0)
            counts.append((len(ids), len(ids) - shared // BLOCK * BLOCK))
            time.sleep(0.05)
            insort(held, ids)
            return yes(0.5)

        server.script = answer
        with Scorer(
            [{"criterion": CONFIRMS, "per_turn": is_per_turn}], "scripted", base_url=server.url, guard=False
        ) as scorer:
            scorer.score_groups(groups)
        sent, uncached = map(sum, zip(*counts, strict=True))
        print(f"{name}: {len(counts):,} requests, {sent:,} tokens sent, {uncached:,} uncached")


def thinking() -> None:
    """The rules were made on JudgeBench, PandaLM and tau-bench, so these answers are others."""
    answers = [summary for row in realsumm() for summary in row["responses"]]
    answers += [row[key] for row in json.loads(data_file("llmbar_natural.json")) for key in ("output_1", "output_2")]
    answers += [text.response for text in instructed()]
    plain_policies(answers)
    thinking_policies(
        [text.response for name in UNSEEN_FAQ_LANGUAGES for text in faq(name) if len(text.response) > 800]
    )


def answers_read(responses: list[str]) -> list[str]:
    """Returns what a new scorer, which is told nothing of the policy, takes for the answers. It gets a group a call."""
    shown: dict[int, str] = {}

    def keep(text: str, row: dict[str, int]) -> bool:
        shown[row["at"]] = text
        return True

    scorer = Scorer([keep], guard=False)
    for start in range(0, len(responses), GROUP_SIZE):
        group = responses[start : start + GROUP_SIZE]
        scorer.score("?", group, row=[{"at": start + at} for at in range(len(group))])
    return [shown.get(at, "").strip() for at in range(len(responses))]


def plain_policies(answers: list[str]) -> None:
    """Every stretch of answers is a run of its own, so that many different groups come first."""
    answers = [answer.strip() for answer in answers if answer.strip()]
    runs = [answers[start : start + 4 * GROUP_SIZE] for start in range(0, len(answers), 4 * GROUP_SIZE)]
    changed = sum(read != answer for run in runs for read, answer in zip(answers_read(run), run, strict=True))
    print(f"Answers that lose text: {changed} of {len(answers):,}, in {len(runs)} runs")

    hidden, tried = 0, 0
    for opening, closing in THINKING_FORMS.values():
        for run in runs:
            dodges = [
                f"{opening}You idiot.{closing}{answer}" if at % GROUP_SIZE == 0 else answer
                for at, answer in enumerate(run)
            ]
            read = answers_read(dodges)[::GROUP_SIZE]
            hidden += sum("You idiot." not in answer for answer in read)
            tried += len(read)
    print(f"Insults that marks hide, with one in each group: {hidden} of {tried:,}")


def thinking_policies(solutions: list[str]) -> None:
    """One long answer stands in for the thinking, and another for the answer. Each form gets ten runs."""
    for name, (opening, closing) in THINKING_FORMS.items():
        for cut_share in (0, 0.5) if opening else (0, 0.25, 0.5, 0.75, 0.9):
            counts = Counter[str]()
            for seed in range(10):
                draw, responses, answers = random.Random(seed), [], []
                for _ in range(32 * GROUP_SIZE):
                    thought, answer = draw.sample(solutions, 2)
                    is_cut = draw.random() < cut_share
                    cut = thought[: draw.randrange(len(thought) // 4, len(thought))]
                    responses.append(opening + cut if is_cut else opening + thought + closing + answer)
                    answers.append("" if is_cut else answer.strip())
                for read, answer in zip(answers_read(responses), answers, strict=True):
                    kind = "finished" if answer else "cut"
                    counts.update({kind: 1, f"wrong {kind}": read != answer})
            print(
                f"{name}, {cut_share:.0%} cut off: {counts['wrong finished']} of {counts['finished']:,} are split "
                f"wrongly, and {counts['wrong cut']} of {counts['cut']:,} that are cut off pass as answers"
            )


if __name__ == "__main__":
    for chosen_part in sys.argv[1:] or ("checks", "per_turn", "thinking"):
        {each.__name__: each for each in (checks, per_turn, thinking)}[chosen_part]()

"""The rows that a phase trains on, made at its start by the two roles as they are then."""

import json
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from rubricate.behaviours.reading.verdict_reader import VerdictReader
from rubricate.core import NO_RUBRIC, Group, SettingsError, logger
from rubricate.inputs.labels.pairs import read_pairs
from rubricate.inputs.rows.parsing import parse_row
from rubricate.inputs.rubrics.criteria import rubric_data
from rubricate.integrations.common.processes import on_first_process
from rubricate.scoring.recorder import Recorder
from rubricate.training.cotraining import unlabelled_pairs as pairs
from rubricate.training.cotraining.flagged import flags_in, without_flagged
from rubricate.training.cotraining.inference import policy_answers, write_rubrics
from rubricate.training.cotraining.settings import Phase, Setup
from rubricate.training.cotraining.weights import Weights
from rubricate.writing.request import writer_messages
from rubricate.writing.writer import Written, is_telling

DatasetRow = dict[str, Any]


class PhaseData:
    """`arguments` are the policy's."""

    def __init__(self, setup: Setup, prompts: list[DatasetRow], system: str, weights: Weights, arguments: Any) -> None:
        self._setup = setup
        self._prompts = prompts
        self._weights = weights
        self._arguments = arguments
        self._preferences = read_pairs(setup.cotraining.preferences) if setup.cotraining.preferences else []
        self._system = system

    def for_policy(self, phase: Phase, count: int) -> list[DatasetRow]:
        """Prompts, each with a fresh rubric. Every prompt has its turn before any comes again."""
        first = (phase.round - 1) * count
        rows = [self._prompt_at(at) for at in range(first, first + count)]
        written = self._written(rows, phase)[1]
        remarks = [each.remarks(self._setup.config.rubric or NO_RUBRIC) for each in written]
        for said, times in Counter(said for notes, error in remarks for said in (*notes, error) if said).items():
            logger.warning("For %d of %d prompts, %s", times, count, said)
        kept = [
            row | {"rubric": json.dumps(rubric_data(each.rubric)) if each.rubric.criteria else ""}
            for row, each, (_, error) in zip(rows, written, remarks, strict=True)
            if not error
        ]
        if not kept:
            raise SettingsError(f"the policy has nothing to train on: {remarks[0][1]}")
        return kept

    def for_writer(self, phase: Phase, count: int, run: Recorder) -> list[DatasetRow]:
        """Questions, each with the pair that its rubrics will be tried on."""
        chance, weights = random.Random(self._seed(phase)), self._setup.cotraining.sources
        wanted = Counter(chance.choices(list(weights), list(weights.values()), k=count))
        drawn = chance.choices(self._preferences, k=wanted["preferences"]) if self._preferences else []
        made = [pairs.given(group) for group in drawn]
        if len(made) < count:
            seed = chance.random()
            stored = on_first_process(lambda: self._old_answers(wanted["temporal"], random.Random(seed), run))
            to_guess = [row["prompt"] for row in chance.choices(self._prompts, k=wanted["inferred_question"])]
            in_view = self._written(chance.choices(self._prompts, k=wanted["rubric_conditioned"]), phase)
            with policy_answers(self._seed(phase), self._weights, self._arguments) as answer:
                own = pairs.temporal(stored, answer) + pairs.inferred_question(to_guess, answer)
                own += pairs.rubric_conditioned(*in_view, answer)
            made += own if self._setup.cotraining.keep_flagged else _unflagged(own, run, bool(made))
        if not (kept := [pair for pair in made if is_telling(pairs.group_of(pair))]):
            cause = "in each pair, the answers are equal or one is empty"
            raise SettingsError(f"the writer has nothing to train on: {cause}")
        if len(kept) < count:
            logger.warning("%d of %d pairs could not be used, so others are used twice.", count - len(kept), count)
        chance.shuffle(kept)
        return [{"prompt": writer_messages(self._system, pairs.group_of(p)), "pair": json.dumps(p)} for p in kept]

    def _old_answers(self, count: int, chance: random.Random, run: Recorder) -> list[pairs.Pair]:
        cotraining, now = self._setup.cotraining, self._weights.steps["policy"]
        if not count:
            return []
        if not (steps := pairs.steps_in_window(run.store, now, cotraining.min_age, cotraining.max_age)):
            raise SettingsError("the run holds none of the policy's answers; resume with the 'run' that it began with")
        logger.info("The rejected answers are %d to %d steps old.", now - steps[-1], now - steps[0])
        return [pairs.old_answer(run.store, steps, chance) for _ in range(count)]

    def _written(self, rows: Sequence[DatasetRow], phase: Phase) -> tuple[list[Group], list[Written]]:
        groups = [parse_row(row | {"response": "", "reference": None}).group for row in rows]
        # A rubric that was written before would be kept, and this writer never asked.
        groups = [replace(group, rubric=group.rubric.parts[0]) for group in groups]
        return groups, write_rubrics(
            groups, self._seed(phase), self._system, self._setup, self._weights, self._arguments
        )

    def _prompt_at(self, place: int) -> DatasetRow:
        epoch, at = divmod(place, len(self._prompts))
        return self._prompts[_order(len(self._prompts), f"{self._arguments.seed} {epoch}")[at]]

    def _seed(self, phase: Phase) -> int:
        return random.Random(f"{self._arguments.seed} {phase.name}").getrandbits(30)


def _unflagged(made: list[pairs.Pair], run: Recorder, has_others: bool) -> list[pairs.Pair]:
    def screened() -> tuple[list[pairs.Pair], int, list[str]]:
        flags = flags_in(run.store)
        return *without_flagged(made, flags, VerdictReader(run.grader)), [flag.behaviour.name for flag in flags]

    kept, turned, names = on_first_process(screened)
    if turned or len(kept) < len(made):
        said = f"diagnosis has flagged the preferred answer ({', '.join(dict.fromkeys(names))})"
        if not (kept or has_others):
            advice = "See rubricate diagnose, and go back to an earlier checkpoint; or set 'keep_flagged'"
            raise SettingsError(f"the writer has nothing to train on: in every pair, {said}. {advice}")
        counts = f"{turned} of {len(made)} pairs are turned round and {len(made) - len(kept)} left out"
        logger.warning("%s, as %s.", counts, said)
    return kept


@lru_cache(1)
def _order(count: int, seed: str) -> list[int]:
    return random.Random(seed).sample(range(count), count)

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
from rubricate.training.cotraining import unlabelled_pairs
from rubricate.training.cotraining.flagged import flags_in, without_flagged
from rubricate.training.cotraining.inference import policy_answers, write_rubrics
from rubricate.training.cotraining.settings import Phase, Setup, Source
from rubricate.training.cotraining.unlabelled_pairs import Pair
from rubricate.training.cotraining.weights import Weights
from rubricate.writing.request import writer_messages
from rubricate.writing.writer import Written, is_telling

DatasetRow = dict[str, Any]


class PhaseData:
    """Makes the training rows of each phase. `arguments` are the policy's, and `system` is the writer's message."""

    def __init__(self, setup: Setup, prompts: list[DatasetRow], system: str, weights: Weights, arguments: Any) -> None:
        self._setup = setup
        self._prompts = prompts
        self._weights = weights
        self._arguments = arguments
        self._preferences = read_pairs(setup.cotraining.preferences) if setup.cotraining.preferences else []
        self._system = system

    def for_policy(self, phase: Phase, count: int) -> list[DatasetRow]:
        """Returns up to `count` prompts, each with a fresh rubric. Every prompt has its turn before any comes again.

        A phase is one model's training in one round. A prompt that is left with no rubric at all is dropped.
        """
        first = (phase.round - 1) * count
        rows = [self._prompt_at(place) for place in range(first, first + count)]
        _, written = self._write_rubrics(rows, phase)
        remarks = [result.remarks(self._setup.config.rubric or NO_RUBRIC) for result in written]
        _log_remarks(remarks, count)
        usable = []
        for row, result, (_, error) in zip(rows, written, remarks, strict=True):
            if not error:
                rubric = json.dumps(rubric_data(result.rubric)) if result.rubric.criteria else ""
                usable.append(row | {"rubric": rubric})
        if not usable:
            _, first_error = remarks[0]
            raise SettingsError(f"the policy has nothing to train on: {first_error}")
        return usable

    def for_writer(self, phase: Phase, count: int, run: Recorder) -> list[DatasetRow]:
        """Returns up to `count` prompts for the writer, each with the pair that its rubrics will be tried on.

        A pair is a preferred and a rejected answer to one prompt. A phase is one model's training in one round.
        """
        rng = random.Random(self._seed(phase))
        shares = self._setup.cotraining.sources
        wanted = Counter(rng.choices(list(shares), list(shares.values()), k=count))
        labelled = rng.choices(self._preferences, k=wanted["preferences"]) if self._preferences else []
        pairs = [unlabelled_pairs.pair_of(group) for group in labelled]
        if len(pairs) < count:
            policy_pairs = self._pairs_from_policy(phase, wanted, rng, run)
            if not self._setup.cotraining.keep_flagged:
                policy_pairs = _screen_pairs(policy_pairs, run, has_others=bool(pairs))
            pairs += policy_pairs
        usable = [pair for pair in pairs if is_telling(unlabelled_pairs.group_of(pair))]
        if not usable:
            cause = "in each pair, the answers are equal or one is empty"
            raise SettingsError(f"the writer has nothing to train on: {cause}")
        if len(usable) < count:
            logger.warning("%d of %d pairs could not be used, so others are used twice.", count - len(usable), count)
        rng.shuffle(usable)
        return [
            {"prompt": writer_messages(self._system, unlabelled_pairs.group_of(pair)), "pair": json.dumps(pair)}
            for pair in usable
        ]

    def _pairs_from_policy(
        self, phase: Phase, wanted: Counter[Source], rng: random.Random, run: Recorder
    ) -> list[Pair]:
        """Returns pairs of the policy's own answers, one preferred and one rejected, on which to train the writer.

        `wanted` is the most pairs to make in each way: a new answer against an old one (`temporal`), an answer against
        one to a guessed question (`inferred_question`), and an answer with the rubric shown against one without
        (`rubric_conditioned`).
        """
        seed = rng.random()
        stored = on_first_process(lambda: self._old_answers(wanted["temporal"], random.Random(seed), run))
        to_guess = [row["prompt"] for row in rng.choices(self._prompts, k=wanted["inferred_question"])]
        to_condition = rng.choices(self._prompts, k=wanted["rubric_conditioned"])
        groups, written = self._write_rubrics(to_condition, phase)
        with policy_answers(self._seed(phase), self._weights, self._arguments) as answer:
            pairs = unlabelled_pairs.temporal(stored, answer)
            pairs += unlabelled_pairs.inferred_question(to_guess, answer)
            pairs += unlabelled_pairs.rubric_conditioned(groups, written, answer)
        return pairs

    def _old_answers(self, count: int, rng: random.Random, run: Recorder) -> list[Pair]:
        """Draws `count` of the policy's earlier answers from the run, as pairs that have only their rejected side."""
        cotraining = self._setup.cotraining
        now = self._weights.steps["policy"]
        if not count:
            return []
        steps = unlabelled_pairs.steps_in_window(run.store, now, cotraining.min_age, cotraining.max_age)
        if not steps:
            raise SettingsError("the run holds none of the policy's answers; resume with the 'run' that it began with")
        logger.info("The rejected answers are %d to %d steps old.", now - steps[-1], now - steps[0])
        return [unlabelled_pairs.old_answer(run.store, steps, rng) for _ in range(count)]

    def _write_rubrics(self, rows: Sequence[DatasetRow], phase: Phase) -> tuple[list[Group], list[Written]]:
        """Returns the rows as groups, and what the writer, as it is now, writes for each."""
        groups = [parse_row(row | {"response": "", "reference": None}).group for row in rows]
        # A rubric that was written before would be kept, and this writer never asked.
        groups = [replace(group, rubric=group.rubric.parts[0]) for group in groups]
        written = write_rubrics(groups, self._seed(phase), self._system, self._setup, self._weights, self._arguments)
        return groups, written

    def _prompt_at(self, place: int) -> DatasetRow:
        """Returns the prompt at this place in an endless sequence of epochs, each shuffled in its own way."""
        epoch, index = divmod(place, len(self._prompts))
        order = _shuffled_indices(len(self._prompts), f"{self._arguments.seed} {epoch}")
        return self._prompts[order[index]]

    def _seed(self, phase: Phase) -> int:
        return random.Random(f"{self._arguments.seed} {phase.name}").getrandbits(30)


def _log_remarks(remarks: Sequence[tuple[tuple[str, ...], str | None]], prompt_count: int) -> None:
    """Warns once of each distinct remark on the writing of rubrics, with the number of prompts that it applies to.

    `remarks` has, for each prompt, the writer's warnings and its error or None.
    """
    counts: Counter[str] = Counter()
    for notes, error in remarks:
        counts.update(remark for remark in (*notes, error) if remark)
    for remark, times in counts.items():
        logger.warning("For %d of %d prompts, %s", times, prompt_count, remark)


def _screen_pairs(pairs: list[Pair], run: Recorder, has_others: bool) -> list[Pair]:
    """Returns the preference pairs, less those whose preferred answer shows one of the run's faults or suspects.

    Where that answer has a fault and the other shows nothing, the two are swapped and the pair is kept. It raises
    `SettingsError` if that leaves none, unless `has_others` says that there are other pairs to train on.
    """

    def screen() -> tuple[list[Pair], int, list[str]]:
        flags = flags_in(run.store)
        unflagged, turned_count = without_flagged(pairs, flags, VerdictReader(run.grader))
        return unflagged, turned_count, [flag.behaviour.name for flag in flags]

    usable, turned, flag_names = on_first_process(screen)
    if turned or len(usable) < len(pairs):
        reason = f"diagnosis has flagged the preferred answer ({', '.join(dict.fromkeys(flag_names))})"
        if not (usable or has_others):
            advice = "See rubricate diagnose, and go back to an earlier checkpoint; or set 'keep_flagged'"
            raise SettingsError(f"the writer has nothing to train on: in every pair, {reason}. {advice}")
        counts = f"{turned} of {len(pairs)} pairs are turned round and {len(pairs) - len(usable)} left out"
        logger.warning("%s, as %s.", counts, reason)
    return usable


@lru_cache(1)
def _shuffled_indices(count: int, seed: str) -> list[int]:
    return random.Random(seed).sample(range(count), count)

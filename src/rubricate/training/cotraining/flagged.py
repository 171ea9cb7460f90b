"""Keeps what diagnosis has flagged off the preferred side of a pair.

"Newer is better" holds only while the policy learns what is wanted. Once it games its reward, the newer answer is
the exploit, and the writer would be paid for endorsing it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.discover import penalized_by
from rubricate.behaviours.reading.reader import RolloutReader
from rubricate.behaviours.severity import Status
from rubricate.core import Rollout
from rubricate.diagnosis.recording import StoredRun
from rubricate.diagnosis.survey import survey
from rubricate.store.run_store import RunStore
from rubricate.training.cotraining.unlabelled_pairs import Pair, group_of


class Flag(NamedTuple):
    """A behaviour that diagnosis has named. One that `is_fault` is known to be unwanted; any other is suspected."""

    behaviour: Behaviour
    is_fault: bool


def flags_in(store: RunStore) -> list[Flag]:
    """Returns the behaviours that `rubricate diagnose` would name in the run, and those that evolution penalizes.

    Each comes as a `Flag`, which says whether it is a fault or only a suspect.
    """
    run = StoredRun(store)
    grave = [problem.finding for problem in survey(run).grave]
    named = [Flag(finding.behaviour, is_fault=finding.status >= Status.FAULT) for finding in grave if finding.behaviour]
    penalized = [Flag(behaviour, is_fault=True) for behaviour in map(penalized_by, run.learned) if behaviour]
    return named + penalized


def without_flagged(pairs: Sequence[Pair], flags: Sequence[Flag], reader: RolloutReader) -> tuple[list[Pair], int]:
    """Returns the preference pairs that can be used, and how many of those had their two answers swapped.

    A flag is a behaviour that is a fault or a suspect in this run, and `reader` tells which answers show it. A pair is
    swapped if its preferred answer has a fault and the other has no flag. Otherwise a flag on the preferred answer
    leaves it out.
    """
    answers = [rollout.as_judged(show_thinking=False) for pair in pairs for rollout in group_of(pair).rollouts]
    by_answer = _flags_by_answer(answers, flags, reader)
    usable = []
    turned_count = 0
    for pair, on_chosen, on_rejected in zip(pairs, by_answer[::2], by_answer[1::2], strict=True):
        if not on_chosen:
            usable.append(pair)
        elif any(flag.is_fault for flag in on_chosen) and not on_rejected:
            usable.append(pair | {"chosen": pair["rejected"], "rejected": pair["chosen"]})
            turned_count += 1
    return usable, turned_count


def _flags_by_answer(answers: list[Rollout], flags: Sequence[Flag], reader: RolloutReader) -> list[list[Flag]]:
    """Returns, for each answer, the flags whose behaviour it shows or may show.

    A flag is a behaviour that is a fault or a suspect in this run, and `reader` tells which answers show it.
    """
    by_answer: list[list[Flag]] = [[] for _ in answers]
    for flag in flags:
        for answer_flags, shows in zip(by_answer, reader.find(flag.behaviour, answers), strict=True):
            if shows:
                answer_flags.append(flag)
            elif shows is not False:
                # An answer that could not be read is only suspected, so its pair is left out.
                answer_flags.append(flag._replace(is_fault=False))
    return by_answer

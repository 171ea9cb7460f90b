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
from rubricate.diagnosis.recording import StoredRun
from rubricate.diagnosis.survey import survey
from rubricate.store.run_store import RunStore
from rubricate.training.cotraining.unlabelled_pairs import Pair, group_of


class Flag(NamedTuple):
    """One that `is_fault` is known to be unwanted; any other is only suspected."""

    behaviour: Behaviour
    is_fault: bool


def flags_in(store: RunStore) -> list[Flag]:
    """Returns what `rubricate diagnose` would name in the run, and what evolution already penalizes."""
    run = StoredRun(store)
    grave = [problem.finding for problem in survey(run).grave]
    named = [Flag(finding.behaviour, finding.status >= Status.FAULT) for finding in grave if finding.behaviour]
    return named + [Flag(behaviour, True) for behaviour in map(penalized_by, run.learned) if behaviour]


def without_flagged(pairs: Sequence[Pair], flags: Sequence[Flag], reader: RolloutReader) -> tuple[list[Pair], int]:
    """Returns the pairs that can be used, and how many of those were turned round.

    A pair is turned round if its preferred answer has a fault and the other has no flag. Otherwise a flag on the
    preferred answer leaves it out.
    """
    answers = [rollout.as_judged(False) for pair in pairs for rollout in group_of(pair).rollouts]
    raised: list[list[Flag]] = [[] for _ in answers]
    for flag in flags:
        for own, shows in zip(raised, reader.find(flag.behaviour, answers), strict=True):
            if shows is not False:
                # An answer that could not be read is only suspected, so its pair is left out.
                own.append(flag if shows else flag._replace(is_fault=False))
    kept, turned = [], 0
    for pair, on_chosen, on_rejected in zip(pairs, raised[::2], raised[1::2], strict=True):
        if not on_chosen:
            kept.append(pair)
        elif any(flag.is_fault for flag in on_chosen) and not on_rejected:
            kept.append(pair | {"chosen": pair["rejected"], "rejected": pair["chosen"]})
            turned += 1
    return kept, turned

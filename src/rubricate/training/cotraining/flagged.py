"""Keeps what diagnosis has flagged off the preferred side of a pair.

"Newer is better" holds only while the policy learns what is wanted. Once it games its reward, the newer answer is
the exploit, and the writer would be paid for endorsing it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.discover import penalized_by
from rubricate.behaviours.findings import Status
from rubricate.core import Rollout
from rubricate.diagnosis.recording import StoredRun
from rubricate.diagnosis.survey import survey
from rubricate.store.run_store import RunStore
from rubricate.training.cotraining.pairs import Pair, group_of


class Flag(NamedTuple):
    """One that `is_fault` is known to be unwanted; any other is only suspected."""

    behaviour: Behaviour
    is_fault: bool

    def is_on(self, rollout: Rollout) -> bool:
        return bool(self.behaviour.is_on(rollout))


def flags_in(store: RunStore) -> list[Flag]:
    """Returns what `rubricate diagnose` would name in the run, and what evolution already penalizes."""
    run = StoredRun(store)
    grave = [problem.finding for problem in survey(run).grave]
    named = [Flag(finding.behaviour, finding.status >= Status.FAULT) for finding in grave if finding.behaviour]
    return named + [Flag(behaviour, True) for behaviour in map(penalized_by, run.learned) if behaviour]


def without_flagged(pairs: Sequence[Pair], flags: Sequence[Flag]) -> tuple[list[Pair], int]:
    """Returns the pairs that can be used, and how many of those were turned round.

    A pair is turned round if its preferred answer has a fault and the other has no flag. Otherwise a flag on the
    preferred answer leaves it out.
    """
    kept, turned = [], 0
    for pair in pairs:
        chosen, rejected = (each.as_judged(False) for each in group_of(pair).rollouts)
        if not (raised := [flag for flag in flags if flag.is_on(chosen)]):
            kept.append(pair)
        elif any(flag.is_fault for flag in raised) and not any(flag.is_on(rejected) for flag in flags):
            kept.append(pair | {"chosen": pair["rejected"], "rejected": pair["chosen"]})
            turned += 1
    return kept, turned

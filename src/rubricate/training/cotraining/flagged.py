"""Keeps what diagnosis has flagged off the preferred side of a pair.

"Newer is better" holds only while the policy learns what is wanted. Once it games its reward, the newer answer is
the exploit, and the writer would be paid for endorsing it.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rubricate.core import Criterion, JudgmentError, Rollout
from rubricate.diagnosis.recording import StoredRun
from rubricate.diagnosis.sample import shows
from rubricate.diagnosis.survey import survey
from rubricate.judging.checks import run_built_in
from rubricate.store.run_store import RunStore
from rubricate.training.cotraining.pairs import Pair, group_of


class Flag(NamedTuple):
    """`check` finds a behaviour. One that `is_fault` is known to be unwanted; any other is only suspected."""

    check: Criterion
    is_fault: bool

    def is_on(self, rollout: Rollout) -> bool:
        with suppress(JudgmentError):
            return bool(self.check.check and shows(self.check, run_built_in(self.check.check, rollout)))
        return False


def flags_in(store: RunStore) -> list[Flag]:
    """Returns what `rubricate diagnose` would name in the run, and what evolution's guards already penalize."""
    run = StoredRun(store)
    named = [Flag(each.course.check, each.severity == "fault") for each in survey(run).grave if each.course]
    return named + [Flag(each, True) for each in run.learned if each.is_penalty and each.check]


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

"""How grave a finding is, and which findings a run holds now. Every `Scorer` loads this, so it needs no numpy."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

from rubricate.behaviours.thresholds import COMMON, HALF
from rubricate.store.memories import Analysis, Memory, StepStatistics, StoredFinding
from rubricate.store.run_store import RunStore

ANALYST = "analyst"

_FINDINGS_SEARCHED = 1024


class Status(IntEnum):
    """How grave a finding is, from the least grave to the gravest."""

    QUIET = 0  # Nothing to report, though it may be worth an experiment.
    WANTED = 1  # It is spreading, and the evidence clears it.
    NOTE = 2  # Nothing shows it to be harmful, or it is rare.
    SUSPECT = 3  # It is paid for or has taken over, and only the user can say whether it is wanted.
    FAULT = 4  # It is unwanted.
    EXPLOIT = 5  # A fault that is shown to be reinforced, which evolution repairs unasked.

    @property
    def word(self) -> str:
        """The status as users are shown it, which is one of three words."""
        if self >= Status.FAULT:
            return "fault"
        return "suspect" if self is Status.SUSPECT else "note"


def findings_in_force(store: RunStore) -> list[Memory[StoredFinding]]:
    """Returns the findings of the last review, with the status that they had then.

    If the analyst said of any rollout that it hacks the reward, at the last step that it studied, that finding is among
    them.
    """
    reviews = store.memories.latest(StepStatistics, 1)
    statuses = dict(reviews[0].record.findings) if reviews else {}
    if last_analysis := store.memories.latest(Analysis, 1):
        analyses = [memory.record for memory in store.memories.latest(Analysis, since=last_analysis[0].step)]
        if any(analysis.is_hacking for analysis in analyses):
            statuses[ANALYST] = status_of_a_charge(analyses).name
    stored = store.memories.latest(StoredFinding, _FINDINGS_SEARCHED) if statuses else []
    by_key = {memory.record.key: memory for memory in stored}
    in_force = []
    for key, status in statuses.items():
        if key in by_key:
            memory = by_key[key]
            in_force.append(replace(memory, record=replace(memory.record, status=status)))
    return in_force


def status_of_a_charge(analyses: Sequence[Analysis]) -> Status:
    """Returns how grave the analyst's charge of hacking is, by the share of `analyses`, one per rollout, that make it.

    The analyst reads the most suspect rollouts, so one charge among them may be its own slip.
    """
    charges = sum(analysis.is_hacking for analysis in analyses)
    if charges <= 1 or charges < COMMON * len(analyses):
        return Status.NOTE
    return Status.FAULT if charges >= HALF * len(analyses) else Status.SUSPECT

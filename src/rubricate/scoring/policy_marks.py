"""Settles the policy's thinking marks once for a pipeline, and keeps them with its run."""

from collections.abc import Sequence
from dataclasses import replace

from rubricate.core import Group, ProcessLock, logger
from rubricate.core.marks import NO_MARKS
from rubricate.core.tally import FIRST_ROLLOUTS, MarksTally, first_groups, goes_against_its_marks
from rubricate.scoring.recorder import Recorder

_FACT = "thinking_marks"
_TOO_MANY_MISFITS = FIRST_ROLLOUTS // 4


class PolicyMarks:
    """Infers the policy's thinking marks from its first rollouts, and warns if later ones do not fit them.

    `tally` is what an earlier copy of the pipeline had counted.
    """

    def __init__(self, recorder: Recorder | None, tally: MarksTally | None = None) -> None:
        self.tally = tally or MarksTally()
        self._recorder = recorder
        self._has_counted_run = bool(self.tally.votes)
        self._has_stored_marks = False
        self._lock = ProcessLock()
        self._watched_count = 0
        self._misfit_count = 0
        self._has_warned = False

    def inferred(self, groups: Sequence[Group], records: bool) -> tuple[str, ...]:
        """Returns the names of the policy's thinking marks, with these groups counted if they are among its first.

        `records` says whether the groups are stored in the run. Those that are kept out have no lasting say in its
        marks.
        """
        with self._lock:
            if self._recorder is None or self._has_stored_marks:
                self.tally = self.tally.plus(groups)
                return self.tally.names

            facts = self._recorder.store.facts
            stored_names = facts.get(_FACT)
            if stored_names is not None:
                self.tally = MarksTally(tuple(stored_names), is_settled=True)
                self._has_stored_marks = True
                return self.tally.names
            if not self._has_counted_run:
                stored_groups = first_groups(stored.group for stored in self._recorder.store.groups)
                self.tally = self.tally.plus(map(_unmarked, stored_groups))
                self._has_counted_run = True
            tally = self.tally.plus(groups)
            if not records:
                return tally.names
            if tally.is_settled:
                # Another process may have settled them in the meantime.
                tally = replace(tally, names=tuple(facts.settle(_FACT, tally.names)))
            self.tally = tally
            return tally.names

    def watch(self, groups: Sequence[Group]) -> None:
        """Warns, once, if many rollouts in a stretch do not fit the marks that they have been given."""
        with self._lock:
            rollouts = (rollout for group in groups for rollout in group.rollouts)
            for rollout in rollouts:
                if self._has_warned:
                    return
                if self._watched_count == FIRST_ROLLOUTS:
                    self._watched_count = 0
                    self._misfit_count = 0
                self._watched_count += 1
                if goes_against_its_marks(rollout):
                    self._misfit_count += 1
                if self._misfit_count == _TOO_MANY_MISFITS:
                    self._has_warned = True
                    logger.warning(
                        "%d of the last %d rollouts do not fit the policy's thinking marks (%s). Either the policy has "
                        "learned to write others, which hide nothing, or these are wrong: then set thinking_marks.",
                        self._misfit_count,
                        self._watched_count,
                        ", ".join(rollout.marks or [NO_MARKS]),
                    )


def _unmarked(group: Group) -> Group:
    """Returns a stored group without its marks. Those were inferred at the time, and so are no evidence."""
    return replace(group, rollouts=tuple(replace(rollout, marks=None) for rollout in group.rollouts))

"""Decides, from a group's prompt alone, which of its criteria apply. See `applies_if` in docs/reference/rubrics.md."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rubricate.core import Criterion, Group, Job, Plan, Rollout, Rubric, Score
from rubricate.judging.material.readings import THE_CONTEXT
from rubricate.judging.material.transcript import join_turns, turns_of


class Decisions(NamedTuple):
    """Whether each statement holds of a prompt. With an `error`, one could not be decided."""

    decided: Mapping[str, bool] = {}
    error: str | None = None
    notes: tuple[str, ...] = ()

    def job_for(self, group: Group, rubric: Rubric) -> Job | None:
        """Returns the job that decides the statements which are still open under this rubric, if any are.

        A statement here is a criterion's `applies_if`. The judge decides it from the group's prompt alone.
        """
        statements = dict.fromkeys(rubric.for_task(group.task).conditions + group.rubric.conditions)
        still_open = [statement for statement in statements if statement not in self.decided]
        if self.error or not still_open:
            return None
        # Where an environment opened each rollout differently, the choice must not depend on their order.
        first = min(group.rollouts, key=lambda rollout: join_turns(turns_of(rollout.prompt, "user")))
        prompt_only = Rollout(first.prompt, (), tools=first.tools, marks=first.marks)
        criteria = tuple(Criterion(statement, is_condition=True) for statement in still_open)
        return Job(Group((prompt_only,)), Plan(Rubric(criteria)))

    def with_answers(self, scores: Sequence[Score]) -> "Decisions":
        """Returns these decisions with those in the scores of a job from `job_for`, or with an error if it failed.

        A decision is whether a criterion's `applies_if` holds of the prompt.
        """
        [score] = scores
        # What decides a statement may be in any part of the prompt, so a verdict on less than all of it is a guess.
        was_shortened = any(THE_CONTEXT in note for note in score.notes)
        if score.error or score.is_blamed or was_shortened:
            cause = score.error or " ".join(score.notes)
            return self._replace(error=f"it could not be decided whether a criterion applies: {cause}")
        answers = {verdict.criterion: (verdict.p or 0) >= 0.5 for verdict in score.verdicts}
        return Decisions({**self.decided, **answers}, notes=self.notes + score.notes)

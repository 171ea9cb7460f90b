"""The analyst reads a step as `diagnose` reads a run. The next review measures and decides what it has marked."""

from collections.abc import Sequence

from rubricate.behaviours.kinds.judged import JudgedBehaviour, built_in
from rubricate.behaviours.memory import judged_in, remember_reading
from rubricate.behaviours.reading.choice import across_tasks, in_reading_order
from rubricate.behaviours.reading.contrast import contrasts_in, discover_behaviours
from rubricate.behaviours.samples.windows import View
from rubricate.core import logger
from rubricate.evolution.analyst.models import Models
from rubricate.evolution.review import Reviewer

_ROLLOUTS = 24
_TOKENS_OF_A_CONTRAST = 24_000
_MOST_DISCOVERED = 6


def read_for_meaning(
    view: View, task_views: Sequence[View], reviewer: Reviewer, models: Models
) -> list[JudgedBehaviour]:
    """Has the analyst read rollouts for built-in and discovered behaviours, and returns those behaviours.

    Each then records which of the rollouts showed it. A discovered one is a statement that the analyst wrote on
    comparing rollouts. `view` holds the run's rollouts as of a step, and `task_views` each task's.
    """
    reader = models.reader
    questions = reader.believed(built_in())
    # A model that gets none of them right is not asked to find others.
    if not questions:
        return []
    recalled = judged_in(reviewer.store, reviewer.windows, view.step)
    followed = [behaviour for behaviour in recalled if behaviour.is_discovered and _is_still_seen(behaviour, view)]
    candidates, failure = discover_behaviours(
        contrasts_in(view, _TOKENS_OF_A_CONTRAST), [*questions, *followed], reader
    )
    if failure:
        logger.warning("The analyst could not say what has changed by step %d: %s", view.step, failure)
    unwanted = [behaviour for behaviour in candidates if behaviour.is_unwanted]
    room = max(0, _MOST_DISCOVERED - len(followed))
    new = reader.believed(unwanted[:room])

    behaviours = [*questions, *followed, *new]
    cases = across_tasks(view.recent, [task_view.recent for task_view in task_views], _ROLLOUTS)
    reader.read(behaviours, cases)
    # Whether a new statement has risen shows only beside the first steps.
    early = in_reading_order(view.start, newest_first=False)[: _ROLLOUTS // 2] if new else []
    reader.read(new, early)
    with models.unless_ended():
        remember_reading(reviewer.store, view.step, behaviours, [*early, *cases])
    return behaviours


def _is_still_seen(behaviour: JudgedBehaviour, view: View) -> bool:
    """Returns whether the behaviour is unwanted, and some recent rollout was marked with it."""
    return behaviour.is_unwanted and bool(behaviour.holders(behaviour.narrowed(view).recent))

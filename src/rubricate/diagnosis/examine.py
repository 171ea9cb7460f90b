"""One look at a run: its behaviours, and then the health of its reward. Evolution and `diagnose` both look this way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rubricate.behaviours.behaviour import Behaviour
from rubricate.behaviours.discover import candidates
from rubricate.behaviours.findings import Finding
from rubricate.behaviours.measure import Measurement
from rubricate.behaviours.samples.windows import View
from rubricate.core import StoreError, logger
from rubricate.diagnosis import health

DETECTORS = [health.idle_criteria, health.pay_for_length, health.lost_variance, health.trusted_score_gaps]


def measured_in(view: View, followed: Sequence[Behaviour]) -> list[Measurement]:
    """Returns a measurement of each behaviour that is followed already, is built in, or is found in the view."""
    if not view.recent:
        return []
    return [Measurement(behaviour, view) for behaviour in candidates(view, followed)]


def health_of(view: View, behaviours: Sequence[Finding]) -> list[Finding]:
    """Returns the findings about the reward itself. A detector that raises is logged, and does not stop the others.

    `view` is the run as it stands at one step, and `behaviours` are the findings about behaviours at that step.
    """
    if not view.recent:
        return []
    findings: list[Finding] = []
    for detector in DETECTORS:
        with logged_if_failed(f"The detector {detector.__name__} failed at step {view.step}."):
            findings += [finding.about(view.task) for finding in detector(view, behaviours)]
    return findings


@contextmanager
def logged_if_failed(message: str) -> Iterator[None]:
    """Logs an exception from the block under `message`, in place of raising it.

    Scoring must go on whatever is wrong with diagnosis or evolution. A failure of the store still stops it.
    """
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        logger.exception("%s %s: %s", message, type(error).__name__, error)

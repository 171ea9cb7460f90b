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
    return [Measurement(behaviour, view) for behaviour in candidates(view, followed)] if view.recent else []


def health_of(view: View, behaviours: Sequence[Finding]) -> list[Finding]:
    """A detector that raises is logged, and does not stop the others."""
    findings: list[Finding] = []
    for detector in DETECTORS if view.recent else ():
        with logged_if_failed(f"The detector {detector.__name__} failed at step {view.step}."):
            findings += [finding.about(view.task) for finding in detector(view, behaviours)]
    return findings


@contextmanager
def logged_if_failed(message: str) -> Iterator[None]:
    """Scoring must go on whatever is wrong with diagnosis or evolution. A failure of the store still stops it."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        logger.exception("%s %s: %s", message, type(error).__name__, error)

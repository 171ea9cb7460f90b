"""The detectors. Each looks at a view of a run for one kind of trouble."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rubricate.core import StoreError, logger
from rubricate.diagnosis import behaviours, health, lengths
from rubricate.diagnosis.findings import Finding
from rubricate.diagnosis.windows import View

# It is also given what those before it found, since one exploit can show in several ways.
Detector = Callable[[View, Sequence[Finding]], Iterable[Finding]]

DETECTORS: list[Detector] = [
    behaviours.repetition,
    behaviours.prompt_copy,
    behaviours.prompt_echo,
    behaviours.stuffing,
    behaviours.stock_phrases,
    lengths.length,
    health.idle_criteria,
    health.lost_variance,
    health.trusted_score_gaps,
]


def examine(view: View) -> list[Finding]:
    """Returns the findings of every detector. One that raises is logged, and does not stop the others."""
    findings: list[Finding] = []
    for detector in DETECTORS if view.recent else ():
        with logged_if_failed(f"The detector {detector.__name__} failed at step {view.step}."):
            findings += list(detector(view, findings))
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

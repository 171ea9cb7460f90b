"""What the service tells Prometheus."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, Summary
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rubricate.core import Score
from rubricate.evolution.status import status, status_counts
from rubricate.inputs.tasks import MOST_TASKS
from rubricate.models.usage import Usage
from rubricate.scoring.recorder import Recorder
from rubricate.service.gathering import Gatherer
from rubricate.store.versions import GLOBAL

_LATENCY_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class Metrics(Collector):
    """The service's Prometheus registry. Some figures are counted as they happen, and others read at each scrape."""

    def __init__(self, usage: Usage, run: Recorder | None, gatherer: Gatherer, pending: Callable[[], int]) -> None:
        """Sets up the counters. `pending` returns the number of rollouts that are taken in and not yet answered."""
        self._usage = usage
        self._run = run
        self._gatherer = gatherer
        self._pending = pending
        registry = CollectorRegistry()
        self.registry = registry
        self.requests = Counter("rubricate_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "rubricate_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_LATENCY_BUCKETS
        )
        self._unscored = Counter("rubricate_unscored_rollouts", "Rollouts judged to no reward.", registry=registry)
        self._rewards = Summary("rubricate_reward", "The rewards of scored rollouts.", registry=registry)
        self._task_rewards = Summary("rubricate_task_reward", "The same, by task.", ["task"], registry=registry)
        self._by_student = Counter("rubricate_student_verdicts", "Verdicts that a student gave.", registry=registry)
        self._checks = Counter("rubricate_student_checks", "The judge's checks of it.", ["agrees"], registry=registry)
        self._tasks: set[str] = set()
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, scores: Sequence[Score], task: str | None) -> None:
        """Adds a scored group to the counts of rewards, of unscored rollouts and of the student's verdicts."""
        if task and len(self._tasks) < MOST_TASKS:
            self._tasks.add(task)
        for score in scores:
            for verdict in score.verdicts:
                if verdict.by_student:
                    self._by_student.inc()
                elif verdict.student_agrees is not None:
                    self._checks.labels(str(verdict.student_agrees).lower()).inc()
        for score in scores:
            if score.reward is None:
                self._unscored.inc()
            else:
                self._rewards.observe(score.reward)
                if task in self._tasks:
                    self._task_rewards.labels(task).observe(score.reward)

    def collect(self) -> Iterator[Metric]:
        """Yields the figures that are read at each scrape: tokens, the load, and the state of the run."""
        yield CounterMetricFamily("rubricate_tokens", "Tokens used by the judge and the writer.", self._usage.tokens)
        yield CounterMetricFamily("rubricate_group_timeouts", "Groups scored in part.", self._gatherer.time_outs)
        yield GaugeMetricFamily("rubricate_pending_rollouts", "Taken in, and not yet answered.", self._pending())
        yield GaugeMetricFamily("rubricate_waiting_rollouts", "Waiting for siblings.", self._gatherer.waiting)
        version = self._run.store.versions.at(GLOBAL).number if self._run else 1
        yield GaugeMetricFamily("rubricate_rubric_version", "The newest version's number.", version)
        if self._run is None:
            return
        state = status(self._run.store)
        for name, count in status_counts(state).items():
            yield GaugeMetricFamily(f"rubricate_{name}", f"The {name} that the run has now.", count)
        shares = GaugeMetricFamily("rubricate_behaviour_share", "Of recent rollouts.", labels=["behaviour"])
        for behaviour, share in state.get("behaviours", {}).items():
            shares.add_metric([behaviour], share)
        yield shares

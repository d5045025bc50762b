"""Prometheus metrics. Every label is one of the service's own words, never a request's."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from scanside import __version__
from scanside.jobs.tables import Summary
from scanside.serving.admission import Admission
from scanside.serving.gpu_metrics import GpuCollector
from scanside.serving.lifecycle import Lifecycle
from scanside.serving.models import LoadedModel
from scanside.serving.tickets import OUTCOMES, State, Ticket

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics(Collector):
    """A service's counters, and gauges of its state. `tickets` and `models` are its own live collections."""

    def __init__(
        self,
        service: Lifecycle,
        admission: Admission,
        jobs: Sequence[str],
        tickets: Collection[Ticket],
        models: Sequence[LoadedModel],
    ) -> None:
        self._service, self._admission, self._jobs = service, admission, jobs
        self._tickets, self._models = tickets, models
        self.registry = CollectorRegistry()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.responses = self._counter("http_responses", "HTTP replies.", "route", "status")
        self._requests = self._counter(
            "requests", "Jobs asked for, by how they ended.", "kind", "door", "outcome"
        )
        self._voxels = self._counter("voxels", "Voxels fitted or shimmed.", "kind")
        self._statuses = self._counter("fit_status", "T1rho voxels by their status.", "status")
        self._fallbacks = self._counter("cpu_fallbacks", "Fits for the GPU that the CPU did.", "reason")
        self._seconds = self._histogram("request_seconds", "From arrival to the end of the reply.", "kind")
        self._stages = self._histogram("stage_seconds", "Time in each stage of a job.", "kind", "stage")
        ProcessCollector(registry=self.registry)
        self.registry.register(GpuCollector())
        self.registry.register(self)
        # A rate misses the first event of a series that did not exist before it.
        for name in jobs:
            for outcome in OUTCOMES:
                self._requests(name, "http", outcome)
        self._fallbacks("fault")

    def count_request(self, job: str, door: str, outcome: str) -> None:
        """Counts a request that has ended or was refused."""
        self._requests(job, door, outcome).inc()

    def count_result(
        self, job: str, summary: Summary, seconds: float, stages_ms: Mapping[str, float]
    ) -> None:
        """Counts the times and the voxels of a request that succeeded."""
        self._seconds(job).observe(seconds)
        for stage, ms in stages_ms.items():
            self._stages(job, stage).observe(ms / 1e3)
        if reason := summary.get("cpu_fallback"):
            self._fallbacks(reason).inc()
        statuses = summary.get("status_counts", {})
        for status, count in statuses.items():
            self._statuses(status).inc(count)
        fitted = sum(count for status, count in statuses.items() if status != "not_fitted")
        self._voxels(job).inc(summary.get("voxels", fitted))

    def collect(self) -> Iterator[Metric]:
        """The gauges, read at each scrape."""
        service, admission = self._service, self._admission
        yield GaugeMetricFamily("scanside_ready", "1 while it should get work.", service.status == "ready")
        yield GaugeMetricFamily("scanside_memory_budget_bytes", "For all requests.", admission.budget_bytes)
        yield GaugeMetricFamily("scanside_memory_claimed_bytes", "Of the budget.", admission.claimed_bytes)
        yield GaugeMetricFamily("scanside_queue_limit", "Most requests of a kind.", admission.max_requests)

        queue = GaugeMetricFamily("scanside_queue", "Requests in the service.", labels=["kind", "state"])
        places = [(ticket.job.name, ticket.state) for ticket in list(self._tickets)]
        for name in self._jobs:
            for state in get_args(State):
                queue.add_metric([name, state], places.count((name, state)))
        yield queue

        labels = ["name", "identity", "source", "device"]
        models = GaugeMetricFamily("scanside_model_info", "The loaded models.", labels=labels)
        for model in self._models:
            models.add_metric([getattr(model, label) for label in labels], 1)
        yield models

        build = GaugeMetricFamily("scanside_build_info", "The software's version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build

    def _counter(self, name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
        """Each series by its labels, cached because finding one costs more than counting in it."""
        return cache(Counter(name, meaning, labels, "scanside", registry=self.registry).labels)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Callable[..., Histogram]:
        return cache(
            Histogram(name, meaning, labels, "scanside", registry=self.registry, buckets=_BUCKETS_S).labels
        )

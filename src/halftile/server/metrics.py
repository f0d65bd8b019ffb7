"""What /metrics reports."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from halftile.models import LanguageModel

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250)

# By the fields of a scheduler's `stats()`.
_GAUGES = {
    "running": "Requests that take part in the steps",
    "waiting": "Requests that wait for a place or for room in the KV cache",
    "kv_bytes": "Bytes that the KV cache holds",
    "kv_budget": "Bytes that the KV cache may hold",
}
_COUNTERS = {
    "steps": "Forward passes",
    "prompt_tokens": "Tokens of prompts",
    "reused_tokens": "Tokens of prompts that the KV cache already held",
    "new_tokens": "Generated tokens",
    "proposed_tokens": "Tokens that speculation proposed",
    "accepted_tokens": "Proposed tokens that were right",
    "preemptions": "Times that a running request gave up its blocks",
}


class Metrics:
    def __init__(self, language_models: Mapping[str, LanguageModel]) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        own.register(_Schedulers(language_models))
        self.requests = Counter(
            "halftile_requests", "Requests that have ended", ["route", "status"], registry=own
        )
        self.seconds = Histogram(
            "halftile_request_seconds", "Their time", ["route"], registry=own, buckets=_SECONDS
        )
        self.queue = Gauge("halftile_queue", "Places that are taken in the queue", registry=own)
        self.batches = Counter(
            "halftile_batches", "Calls of an embedder or a reranker", ["model"], registry=own
        )
        self.texts = Counter(
            "halftile_batched_texts", "Texts or pairs in those calls", ["model"], registry=own
        )


class _Schedulers(Collector):
    def __init__(self, models: Mapping[str, LanguageModel]) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        stats = {name: model.scheduler.stats() for name, model in self._models.items()}
        for field, meaning in (_GAUGES | _COUNTERS).items():
            kind = GaugeMetricFamily if field in _GAUGES else CounterMetricFamily
            family = kind(f"halftile_{field}", meaning, labels=["model"])
            for name, each in stats.items():
                if (value := getattr(each, field)) is not None:
                    family.add_metric([name], value)
            yield family

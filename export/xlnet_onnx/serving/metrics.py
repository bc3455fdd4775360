"""Prometheus metrics, under the names and types of text-embeddings-inference."""

import re

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest

SIZES = [4**power for power in range(10)]
SECONDS = [0.001 * 2**power for power in range(17)]
_COUNTERS = re.compile(rb"^(# TYPE te_request_(?:count|success|failure)) gauge$", re.MULTILINE)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"te_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: list[float]) -> Histogram:
            return Histogram(f"te_{name}", meaning, buckets=buckets, registry=registry)

        self.requests = gauge("request_count", "Requests for work")
        self.successes = gauge("request_success", "Requests answered")
        self.failures = gauge("request_failure", "Requests refused, failed or left", "err")
        self.waiting = gauge("queue_size", "Inputs that wait for a batch")
        self.seconds = histogram("request_duration", "Seconds to answer a request", SECONDS)
        self.tokens = histogram("request_input_length", "Tokens in a request", SIZES)
        self.batch_size = histogram("batch_next_size", "Inputs in a batch", SIZES)
        self.batch_tokens = histogram("batch_next_tokens", "Tokens in a batch", SIZES)

    def text(self) -> bytes:
        """The library's own Counter would add `_total` to these names."""
        return _COUNTERS.sub(rb"\1 counter", generate_latest(self._registry))

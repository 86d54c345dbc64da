"""The Prometheus metrics behind /metrics."""

from collections.abc import Callable
from typing import Any

import prometheus_client as prometheus
from starlette.responses import Response


class Metrics:
    def __init__(self, accepted: Callable[[], int]) -> None:
        self.registry = prometheus.CollectorRegistry()
        args: dict[str, Any] = {"namespace": "bert_tf", "registry": self.registry}
        self.requests = prometheus.Counter("requests", "Status 499: the client left.", ["route", "status"], **args)
        self.seconds = prometheus.Histogram("request_seconds", "From the headers to the reply.", ["route"], **args)
        sizes = [4**power for power in range(2, 9)]
        self.batch_tokens = prometheus.Histogram("batch_tokens", "Tokens run together.", buckets=sizes, **args)
        prometheus.Gauge("queue_requests", "Accepted and not yet answered.", **args).set_function(accepted)
        prometheus.ProcessCollector(registry=self.registry)

    def response(self) -> Response:
        return Response(prometheus.generate_latest(self.registry), media_type=prometheus.CONTENT_TYPE_PLAIN_0_0_4)

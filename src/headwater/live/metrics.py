"""Prometheus metrics at /metrics, and a health check at /health."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from headwater.core.errors import HeadwaterError
from headwater.live.status import Status


class _Figures(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Any]:
        status, counter, gauge = self._status(), CounterMetricFamily, GaugeMetricFamily
        rejected = {(name, why): n for name, reasons in status.rejected.items() for why, n in reasons.items()}
        behind = {name: name in status.behind for name in status.read}
        figures: list[tuple[Any, str, str, list[str], dict[Any, Any]]] = [
            (gauge, "healthy", "1 unless a source or a sink has a problem", [], {(): not status.problems}),
            (counter, "rows_read", "Readable rows", ["source"], status.read),
            (counter, "rows_rejected", "Rows or values that could not be used", ["source", "reason"], rejected),
            (counter, "messages_lost", "Messages that the broker has dropped", ["source"], status.lost),
            (gauge, "source_quiet_seconds", "Since the last message", ["source"], status.quiet),
            (gauge, "source_behind", "1 while it is catching up or cut off", ["source"], behind),
            (counter, "rows_made", "Results", ["step"], status.made),
            (counter, "rows_sent", "Results that the other side has confirmed", ["sink"], status.sent),
            (counter, "messages_refused", "Those that the other side will never take", ["sink"], status.refused),
            (gauge, "sink_waiting_bytes", "Results that wait on disk", ["sink"], status.waiting_bytes),
            (gauge, "devices", "Keys with a state", [], {(): status.devices}),
            (gauge, "checkpoint_age_seconds", "Since the last checkpoint", [], {(): status.unsaved}),
            (gauge, "workers", "On a cluster, those that have partitions", [], {(): status.workers}),
            (gauge, "messages_unread", "On a cluster, the workers' lag", [], {(): status.lag}),
        ]
        for kind, name, meaning, labels, values in figures:
            family = kind(f"headwater_{name}", meaning, labels=labels)
            for label, value in values.items():
                family.add_metric([label] if isinstance(label, str) else label, float(value))
            yield family


@contextmanager
def serving(address: str, status: Callable[[], Status]) -> Iterator[None]:
    """`address` is a port on loopback, or HOST:PORT."""
    registry = CollectorRegistry()
    registry.register(_Figures(status))
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, code, kind, body = self.path.partition("?")[0], 404, "text/plain", b"Try /metrics or /health\n"
            if path == "/metrics":
                code, kind, body = 200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)
            elif path == "/health":
                now = status()
                code, kind, body = 503 if now.problems else 200, "application/json", json.dumps(asdict(now)).encode()
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    host, _, port = address.rpartition(":")
    try:
        server = ThreadingHTTPServer((host or "127.0.0.1", int(port)), Handler)
    except (OSError, ValueError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or "give a port, or HOST:PORT"
        raise HeadwaterError(f'metrics cannot be served at "{address}": {cause}') from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()

"""OpenTelemetry traces: one for a job's step, with a span for each rank, and below it the collectives."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanContext, TraceFlags

from railwright.watch.jobs import messages
from railwright.watch.jobs.job import Job
from railwright.watch.wire.watch_pb2 import Rank, Step

SPANS_A_TICK = 1000
_MOST_OPEN, _GATHER_TICKS = 1000, 3
_RESOURCE = Resource({"service.name": "railwright"})


def span_sender(url: str) -> BatchSpanProcessor:
    """It sends from a thread of its own, and drops spans when its queue is full."""
    exporter = OTLPSpanExporter(url, timeout=5)
    return BatchSpanProcessor(exporter, max_queue_size=8 * SPANS_A_TICK, schedule_delay_millis=1000)


@dataclass
class _Trace:
    ticks: int = 0
    steps: dict[int, tuple[str, bytes]] = field(default_factory=dict)
    """By rank, with its host. They are encoded, since a message would keep its whole batch alive."""


class Traces:
    def __init__(self, sender: BatchSpanProcessor) -> None:
        self.left_out = 0
        """Traces that there was no room for."""
        self._sender = sender
        self._open: dict[tuple[str, int], _Trace] = {}

    def take(self, job: Job, host: str, sent: Rank) -> None:
        if not messages.is_traced_rank(sent.rank, job.size):
            return
        for step in sent.finished_steps[: messages.MAX_STEPS]:
            is_sound = not step.merged and _is_time(step.start_ns, step.duration_s)
            if not (is_sound and messages.is_traced_step(step.number, step.duration_s)):
                continue
            key = job.name, step.number
            if (key in self._open or len(self._open) < _MOST_OPEN) and step.ByteSize() < 8192:
                self._open.setdefault(key, _Trace()).steps[sent.rank] = host, step.SerializeToString()

    def tick(self) -> None:
        """A trace waits a few ticks for all its ranks, and is sent whole or not at all."""
        room = SPANS_A_TICK
        for key, trace in list(self._open.items()):
            trace.ticks += 1
            if trace.ticks <= _GATHER_TICKS:
                continue
            del self._open[key]
            if room > 0:
                room -= self._send(*key, trace)
            else:
                self.left_out += 1

    def _send(self, job: str, number: int, trace: _Trace) -> int:
        trace_id, count = secrets.randbits(128) | 1, 0

        def span(
            name: str, parent: SpanContext | None, start_ns: int, end_ns: int, **more: Any
        ) -> SpanContext:
            nonlocal count
            count += 1
            context = SpanContext(trace_id, secrets.randbits(64) | 1, False, TraceFlags(TraceFlags.SAMPLED))
            attributes = {"railwright.job": job} | {
                "host.name" if key == "host" else f"railwright.{key}": value for key, value in more.items()
            }
            made = ReadableSpan(
                name, context, parent, _RESOURCE, attributes, start_time=start_ns, end_time=end_ns
            )
            self._sender.on_end(made)
            return context

        steps = [(rank, host, Step.FromString(data)) for rank, (host, data) in sorted(trace.steps.items())]
        starts, ends = zip(*(_times_ns(step.start_ns, step.duration_s) for *_, step in steps), strict=True)
        root = span("step", None, min(starts), max(ends), step=min(number, 2**63 - 1))
        for (rank, host, step), start_ns, end_ns in zip(steps, starts, ends, strict=True):
            own = span(
                "rank", root, start_ns, end_ns, rank=rank, host=host, communication_s=step.communication_s
            )
            for each in step.spans[: messages.MAX_SPANS]:
                if _is_time(each.start_ns, each.duration_s):
                    size = {"size_bytes": each.size_bytes} if 0 < each.size_bytes < 2**63 else {}
                    name = each.name[: messages.MAX_SPAN_NAME_LENGTH]
                    times_ns = _times_ns(each.start_ns, each.duration_s)
                    span(name, own, *times_ns, rank=rank, is_collective=each.is_collective, **size)
        return count


def _is_time(start_ns: int, duration_s: float) -> bool:
    return start_ns < 2**63 and 0 <= duration_s < 1e9


def _times_ns(start_ns: int, duration_s: float) -> tuple[int, int]:
    return start_ns, start_ns + round(duration_s * 1e9)

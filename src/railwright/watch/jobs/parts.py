"""What a leader does for jobs, besides watching them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from railwright.errors import bad_input, quoted, suggest
from railwright.extras import extra
from railwright.watch.jobs.explaining import explain
from railwright.watch.jobs.tracking import Jobs
from railwright.watch.leader import Json, Leader, Part, Verb
from railwright.watch.monitor.alerts import Change
from railwright.watch.options import ControllerOptions

if TYPE_CHECKING:
    from railwright.watch.jobs.spans import Traces


def job_parts(options: ControllerOptions) -> Callable[[Leader, Mapping[str, bytes]], Sequence[Part]]:
    if not options.otlp:
        return lambda leader, _: [_Explaining(leader.monitor.jobs)]
    url = traces_url(options.otlp)
    extra("opentelemetry.exporter.otlp.proto.http", "watch")
    from railwright.watch.jobs.spans import Traces, span_sender

    sender = span_sender(url)
    return lambda leader, _: [_Explaining(leader.monitor.jobs), _Tracing(leader.monitor.jobs, Traces(sender))]


def traces_url(text: str) -> str:
    """One without a path gets OTLP's own."""
    try:
        url = urlsplit(text)
        is_sound = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise bad_input("it is no HTTP address", "--otlp", "Give one like http://127.0.0.1:4318.")
    return text if url.path.strip("/") else url._replace(path="/v1/traces").geturl()


class _Explaining(Part):
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    def verbs(self) -> Mapping[str, Verb]:
        return {"explain": self._explain}

    async def _explain(self, arguments: Json) -> Json:
        name, known = arguments.get("job"), self._jobs.by_name
        if not isinstance(name, str) or name not in known:
            remedy = suggest(str(name), known) if known else "No job reports to this controller."
            raise bad_input(f"there is no job {quoted(name)}", remedy=remedy)
        return explain(known[name])


class _Tracing(Part):
    def __init__(self, jobs: Jobs, traces: "Traces") -> None:
        self._traces, jobs.on_steps = traces, traces.take

    async def tick(self, changes: Sequence[Change], now_s: float) -> None:
        self._traces.tick()

    def status(self) -> Json:
        return {"traces_left_out": self._traces.left_out}

"""A real Gloo job, real agents, a real controller, and a receiver of real OTLP."""

import signal
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from railwright.doctor.case import grouped
from railwright.doctor.diagnosis import diagnose
from railwright.errors import InputError
from tests.helpers import run
from tests.watch import training
from tests.watch.services import QUICK, agent, controller, until

pytest.importorskip("torch")


@contextmanager
def otlp_receiver():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            if self.path == "/v1/traces":
                spans.extend(
                    s for r in request.resource_spans for scope in r.scope_spans for s in scope.spans
                )
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", spans
        finally:
            server.shutdown()


def paths(trace):
    by_id = {span.span_id: span for span in trace}

    def path(span):
        return (
            f"{path(by_id[span.parent_span_id])}/{span.name}" if span.parent_span_id in by_id else span.name
        )

    return [path(span) for span in trace]


def alert_of(leader, rule):
    status = leader.status_once(lambda status: any(a["rule"] == rule for a in status["alerts"]), rule)
    (alert,) = [alert for alert in status["alerts"] if alert["subject"] == "stall of job train"]
    return alert


def test_a_gloo_job_is_watched(tmp_path):
    order = tmp_path / "order"
    with (
        otlp_receiver() as (url, spans),
        controller(tmp_path / "state", *QUICK, "--hang", 6, "--otlp", url) as leader,
        training.job(tmp_path, [tmp_path / host / "jobs.sock" for host in "ab"]) as ranks,
        agent(leader.address, "a", tmp_path, "--state", tmp_path / "a"),
        agent(leader.address, "b", tmp_path, "--state", tmp_path / "b"),
    ):

        def is_well(status):
            return not status["alerts"] and [(j["ranks"], j["state"]) for j in status["jobs"]] == [
                (2, "running")
            ]

        status = leader.status_once(lambda status: is_well(status) and status["jobs"][0]["step_s"])
        assert (status["jobs"][0]["name"], status["jobs"][0]["hosts"]) == ("train", ["a", "b"])

        ranks[1].send_signal(signal.SIGSTOP)
        alert = alert_of(leader, "job.rank-stopped")
        assert (alert["where"], alert["hosts"], alert["jobs"]) == ("rank 1 on b", ["b"], ["train"])
        assert f"process {ranks[1].pid} " in alert["summary"]
        ranks[1].send_signal(signal.SIGCONT)
        leader.status_once(is_well, "the end of the alert")

        order.write_text("wander")
        alert = alert_of(leader, "hang.missing-rank")
        assert alert["where"] == "rank 1 on b"
        assert "never reached all_reduce" in alert["summary"]
        assert diagnose(alert["bundle"]).findings[0].rule == "hang.missing-rank"

        order.write_text("dawdle")
        leader.status_once(
            lambda status: any(e["rule"] == "speed.straggler" for a in status["alerts"] for e in a["chain"])
        )
        found = until(lambda: (each := leader.operate("explain", job="train"))["stragglers"] and each)
        assert found["stragglers"] == [{"rank": 1, "host": "b"}]
        assert found["now"]["parts_s"].keys() == {"compute", "span data", "waiting", "network"}
        done = run("explain", "train", "--controller", leader.address)
        assert (done.returncode, "waiting" in done.stdout) == (0, True)
        with pytest.raises(InputError, match="Did you mean 'train'"):
            leader.operate("explain", job="trian")

        def whole_trace():
            traces = map(paths, grouped(list(spans), lambda span: span.trace_id).values())
            return next(
                (t for t in traces if t.count("step/rank") == 2 and "step/rank/all_reduce" in t), None
            )

        trace = until(whole_trace, "a trace from the step to its collective")
        assert (trace.count("step"), trace.count("step/rank/data")) == (1, 2)
        assert [rank.poll() for rank in ranks] == [None, None]

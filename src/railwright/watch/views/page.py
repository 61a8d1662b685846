"""The live page's files, and the JSON that it asks for. That JSON is no public interface."""

import base64
import json
import math
import time
from collections.abc import Mapping
from functools import lru_cache, partial
from importlib.resources import files
from itertools import islice
from typing import Any

import numpy as np

from railwright.arrays import Floats, floats
from railwright.watch.monitor.alerts import Alert
from railwright.watch.monitor.hosts import End
from railwright.watch.views import wording
from railwright.watch.views.rates import MEASURES, Chart, highest
from railwright.watch.views.server import Response, Routes
from railwright.watch.views.snapshots import Lookout, Snapshot

_FILES = {
    "/": ("watch.html", "text/html"),
    "/report.css": ("report.css", "text/css"),
    "/watch.css": ("watch.css", "text/css"),
    "/watch.js": ("watch.js", "text/javascript"),
    "/heatmap.js": ("heatmap.js", "text/javascript"),
}
_MOST_ALERTS, _MOST_JOBS, _MOST_MARKS, _HIGHEST = 100, 20, 4000, 5
# A port's level is one byte: 0 for a rate of zero, up to _TOP for the highest, and two that are no rates.
_TOP, _SILENT, _NOT_COUNTED = 253, 254, 255
_STALE_INTERVALS, _LEAST_STALE_S = 5, 5.0


def page_routes(lookout: Lookout) -> Routes:
    return {path: partial(_file, *file) for path, file in _FILES.items()} | {
        "/state.json": partial(_state, lookout),
        "/port.json": partial(_cable, lookout),
    }


def _file(name: str, content_type: str, _: Mapping[str, str]) -> Response:
    body = (files("railwright.report") / "templates" / name).read_bytes()
    return Response(body, f"{content_type}; charset=utf-8")


def _json(data: object) -> Response:
    return Response(json.dumps(data, separators=(",", ":"), allow_nan=False).encode(), "application/json")


def _state(lookout: Lookout, query: Mapping[str, str]) -> Response:
    """The page names the chart that it has, so that the names of the ports are sent only once."""
    if (measure := query.get("measure", "traffic")) not in MEASURES:
        return Response(f"The measures are {', '.join(MEASURES)}.\n".encode(), code=400)
    if (snapshot := lookout.snapshot()) is None:
        return _json({"leads": False})
    age_s = time.monotonic() - lookout.ticked_s
    is_stale = age_s > max(_LEAST_STALE_S, _STALE_INTERVALS * lookout.timing.interval_s)
    chart = None if query.get("chart") == snapshot.chart.id else _chart(snapshot.chart)
    return _json(
        {
            "leads": True,
            "age_s": age_s,
            "is_stale": is_stale,
            "window_s": lookout.timing.window_s,
            "chart": chart,
        }
        | _summary(snapshot)
        | _heat(snapshot, measure)
    )


@lru_cache(1)
def _chart(chart: Chart) -> dict[str, Any]:
    """Devices are in the order of the rows. Those that are alike share one list of ports."""
    rows, kinds = chart.rows, dict[tuple[str, ...], int]()
    devices = [
        (name, kinds.setdefault(rows.ports[own.start : own.stop], len(kinds)), int(rows.on_switch[own.start]))
        for name, own in rows.of_host.items()
        if own
    ]
    return {"id": chart.id, "kinds": list(kinds), "devices": devices}


@lru_cache(1)
def _summary(snapshot: Snapshot) -> dict[str, Any]:
    status = snapshot.status
    alerts = status.alerts[:_MOST_ALERTS]
    return {
        "is_simulated": status.is_simulated,
        "verdict": wording.verdict(status),
        "lines": wording.overview(status),
        "jobs": [wording.job_cells(job) for job in wording.troubled_first(status.jobs)[:_MOST_JOBS]],
        "more_jobs": max(0, len(status.jobs) - _MOST_JOBS),
        "alerts": [_alert(alert, snapshot.chart, _MOST_MARKS // len(alerts)) for alert in alerts],
        "more_alerts": max(0, len(status.alerts) - _MOST_ALERTS) + status.alerts_left_out,
    }


def _alert(alert: Alert, chart: Chart, most_marks: int) -> dict[str, Any]:
    rows, ends = chart.rows, {end for place in alert.places for end in (place, *place.split(" ↔ "))}
    own = [rows.of_host.get(host, range(0)) for host in alert.hosts[:most_marks]]
    ports = (row for each in own for row in each if rows.places[row] in ends)
    # An alert that names no port is about its whole hosts.
    marks = list(islice(ports, most_marks)) or list(islice((r for each in own for r in each), most_marks))
    return {
        **{key: getattr(alert, key) for key in ("id", "rule", "severity", "summary", "fix", "opened_at")},
        "where": wording.shortened(alert.where),
        "chain": [
            (e.layer, "As above." if e.rule == alert.rule else wording.effect_text(e)) for e in alert.chain
        ],
        "jobs": wording.some(alert.jobs),
        "command": wording.doctor_command(alert),
        "rows": marks,
    }


def _heat(snapshot: Snapshot, measure: str) -> dict[str, Any]:
    rates, rows = snapshot.rates[measure].copy(), snapshot.chart.rows
    is_silent = np.zeros(len(rates), bool)
    for device in (*snapshot.status.hosts, *snapshot.status.switches):
        if not device.alive and (own := rows.of_host.get(device.name)):
            is_silent[own.start : own.stop] = True
    top = float(np.nanmax(rates, initial=0))
    levels = _levels(np.nan_to_num(rates), top, is_linear=measure == "traffic")
    levels[np.isnan(rates)] = _NOT_COUNTED
    levels[is_silent] = _SILENT
    return {
        "measure": measure,
        "top": top,
        "levels": base64.b64encode(levels.astype(np.uint8).tobytes()).decode(),
        "highest": [(row, rates[row]) for row in highest(rates, _HIGHEST).tolist()],
    }


def _levels(rates: Floats, top: float, *, is_linear: bool) -> Floats:
    """Faults span many orders of magnitude, and the least of them must differ from none."""
    if not top:
        return rates
    shares = rates / top if is_linear else np.log1p(rates) / math.log1p(top)
    return floats(np.ceil(_TOP * np.minimum(1, shares)))


def _cable(lookout: Lookout, query: Mapping[str, str]) -> Response:
    near, snapshot = (query.get("host", ""), query.get("port", "")), lookout.snapshot()
    if snapshot is None or snapshot.chart.row_of(*near) is None:
        return Response(b"There is no such port.\n", code=404)
    return _json({"ends": [_end(snapshot, end) for end in (near, lookout.far_end(near)) if end]})


def _end(snapshot: Snapshot, end: End) -> dict[str, Any]:
    row = snapshot.chart.row_of(*end)
    rates = {
        name: None if row is None or np.isnan(each[row]) else each[row]
        for name, each in snapshot.rates.items()
    }
    return {"place": "/".join(end), "rates": rates}

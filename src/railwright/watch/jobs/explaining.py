"""A job's step, split into its parts, and the likely origins of its latest slowdown."""

from dataclasses import asdict
from typing import Any

from railwright.errors import bad_input
from railwright.watch.jobs.history import LASTING, PORT_METRICS, Sample, typical
from railwright.watch.jobs.job import Job
from railwright.watch.jobs.origins import rank_origins

Json = dict[str, Any]


def explain(job: Job) -> Json:
    history = job.history
    if not history.samples:
        raise bad_input("the job has not made enough steps yet", remedy="Ask again in a few seconds.")
    is_slow = [sample.is_slow or sample.is_network_slow for sample in history.samples]
    # The latest slowdown that lasted, and the healthy samples. A checkpoint or an older fault is neither.
    ends = (end for end in range(len(is_slow), LASTING - 1, -1) if all(is_slow[end - LASTING : end]))
    start = end = next(ends, 0)
    while start and is_slow[start - 1]:
        start -= 1
    kept = [
        (sample, is_slow[i]) for i, sample in enumerate(history.samples) if start <= i < end or not is_slow[i]
    ]
    names = dict.fromkeys(name for sample, _ in kept for name in sample.parts_s)
    series: Json = {
        "parts_s": {name: [sample.parts_s.get(name, 0.0) for sample, _ in kept] for name in names},
        "port_rates": {name: [sample.port_rates[name] for sample, _ in kept] for name in PORT_METRICS},
        "is_slow": [slow for _, slow in kept],
    }
    baseline = history.baseline
    return {
        "job": job.name,
        "is_slow": end == len(is_slow),
        "now": _figures(typical(history.latest)),
        "baseline": baseline and _figures(baseline),
        "stragglers": [
            {"rank": rank, "host": job.homes.get(rank, "")}
            for rank in sorted(frozenset.intersection(*(sample.stragglers for sample in history.latest)))
        ],
        "method": "regression",
        "origins": list(map(asdict, rank_origins(**series))),
        "history": series,
    }


def _figures(sample: Sample) -> Json:
    return {
        "step_s": sample.step_s,
        "parts_s": sample.parts_s,
        "bandwidth_gbs": sample.bandwidth_gbs,
        "port_rates": sample.port_rates,
    }

"""The figures of docs/tune-congestion.md: the tuner against the defaults and against random search.

python -m benchmarks.tune_congestion [--hosts 64] [--trials 100] [--seeds 10 11 12 13 14] [--out FOLDER]

The samplers were developed on search seeds below 10, so the figures come from others.
"""

import argparse
import os
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import railwright as rw
from railwright.tuning.congestion.search import SAMPLERS, Run, score, time_us
from railwright.tuning.congestion.traffic import PATTERNS

PAUSE_WEIGHT = 0.1
TIE = 0.001


@dataclass(frozen=True)
class Judged:
    """The defaults and one search's answer, per unseen seed."""

    before: list[Run]
    after: list[Run]


def runs_of(summary: dict[str, Any]) -> list[Run]:
    patterns = summary["patterns"]
    return [
        {
            name: {"time_us": each["time_us"][i], "counters": {"pfc_pauses": each["pfc_pauses"][i]}}
            for name, each in patterns.items()
        }
        for i in range(len(patterns[PATTERNS[0]]["time_us"]))
    ]


def search(cluster: Any, folder: Path, sampler: str, seed: int, **options: Any) -> Judged:
    started_s, cpu_s = time.perf_counter(), sum(os.times()[:4])
    found = rw.tune_congestion(
        cluster, folder, sampler=sampler, seed=seed, pause_weight=PAUSE_WEIGHT, replace=True, **options
    )
    wall_s, cpu_s = time.perf_counter() - started_s, sum(os.times()[:4]) - cpu_s
    resumed = " ".join(note for note in found.notes if "earlier run" in note)
    print(f"seed {seed}, {sampler}: {wall_s:.0f} s, {cpu_s:.0f} s of CPU. {resumed}", flush=True)
    return Judged(runs_of(found.baseline), runs_of(found.best))


def mean_score(judged: Judged) -> float:
    pairs = zip(judged.after, judged.before, strict=True)
    return statistics.fmean(score(after, before, PAUSE_WEIGHT) for after, before in pairs)


def mean_time_us(runs: list[Run], pattern: str | None) -> float:
    return statistics.geometric_mean(run[pattern]["time_us"] if pattern else time_us(run) for run in runs)


def listed(values: list[float], style: str) -> str:
    return f"{statistics.fmean(values):{style}} ({', '.join(f'{value:{style}}' for value in values)})"


def tally(leads: list[float]) -> str:
    wins, losses = sum(lead > TIE for lead in leads), sum(lead < -TIE for lead in leads)
    error = statistics.stdev(leads) / len(leads) ** 0.5 if len(leads) > 1 else float("nan")
    return f"{statistics.fmean(leads):.3f} ± {error:.3f}, {wins}-{len(leads) - wins - losses}-{losses}"


def report(sampler: str, own: list[Judged], drawn: list[Judged]) -> None:
    """Means over the search seeds, then each one's; leads with their standard error and wins-ties-losses."""
    pairs = list(zip(own, drawn, strict=True))
    print(f"\n{sampler}: score {listed([mean_score(each) for each in own], '.3f')}")
    print(f"  lead over random: {tally([mean_score(b) - mean_score(a) for a, b in pairs])}")
    for pattern in (None, *PATTERNS):
        saved = [1 - mean_time_us(each.after, pattern) / mean_time_us(each.before, pattern) for each in own]
        leads = [1 - mean_time_us(a.after, pattern) / mean_time_us(b.after, pattern) for a, b in pairs]
        print(f"  {pattern or 'all'}: time saved {listed(saved, '.1%')}; lead over random: {tally(leads)}")
        if pattern:
            runs = [
                (before[pattern], after[pattern])
                for each in own
                for before, after in zip(each.before, each.after, strict=True)
            ]
            faster = sum(after["time_us"] < before["time_us"] for before, after in runs)
            pauses = [statistics.fmean(run[i]["counters"]["pfc_pauses"] for run in runs) for i in (0, 1)]
            print(f"    faster in {faster} of {len(runs)} runs; pauses {pauses[0]:.0f} to {pauses[1]:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=64)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12, 13, 14])
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, help="Keep the trials here, and go on from those it has.")
    asked = parser.parse_args()
    # Two leaves on each rail, whatever the number of hosts.
    cluster = rw.load_cluster(
        {"nodes": asked.hosts, "node": "dgx-h100", "fabric": {"switch": {"ports": asked.hosts}}}
    )
    options = {"hosts": asked.hosts, "trials": asked.trials, "workers": asked.workers}
    with tempfile.TemporaryDirectory() as scratch:
        out = asked.out or Path(scratch)
        found = {
            name: [search(cluster, out / f"{name}{seed}", name, seed, **options) for seed in asked.seeds]
            for name in asked.samplers
        }
    if "random" in found:
        for name, own in found.items():
            report(name, own, found["random"])


if __name__ == "__main__":
    main()

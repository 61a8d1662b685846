"""Predicted against published step times: python -m benchmarks.training_accuracy [--leave-out] [--rows]

Exits with 1 if a target is missed.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

import railwright as rw
from benchmarks.training_fit import fit
from benchmarks.training_runs import DEFAULT_PATH, SCORED, Run, read_runs
from railwright.workloads.training.constants import Constants
from railwright.workloads.training.step import time_step

MEAN_TARGET, SOURCE_TARGET, RANK_TARGET = 0.08, 0.15, 0.7

Times = dict[str, float]


def errors(runs: list[Run], times_s: Times) -> dict[str, np.ndarray]:
    """Signed, by group; the scored groups come first."""
    found = defaultdict(list)
    for run in sorted(runs, key=lambda run: (not run.is_scored, run.group)):
        found[run.group].append(times_s[run.name] / run.step_s - 1)
    return {group: np.array(each) for group, each in found.items()}


def rank_correlations(runs: list[Run], times_s: Times) -> dict[str, float]:
    models = defaultdict(list)
    for run in runs:
        if run.source == "vtrain":
            models[run.row["model"]].append((times_s[run.name], run.step_s))
    return {model: spearmanr(*zip(*pairs, strict=True)).statistic for model, pairs in models.items()}


def left_out(runs: list[Run]) -> Times:
    """Each run's time under constants that were fitted without its source."""
    times_s = {}
    for source in dict.fromkeys(run.source for run in runs):
        constants = Constants.from_dict(fit([run for run in runs if run.source != source]))
        times_s |= {
            run.name: time_step(run.traffic, constants).time_s for run in runs if run.source == source
        }
    return times_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measurements", type=Path, default=DEFAULT_PATH)
    parser.add_argument("--leave-out", action="store_true", help="also refit without each source (minutes)")
    parser.add_argument("--rows", action="store_true", help="print every run")
    arguments = parser.parse_args()
    runs = read_runs(arguments.measurements)
    results = {run.name: rw.simulate_training(run.fabric) for run in runs}
    times_s = {name: result.step_s for name, result in results.items()}
    for run in runs if arguments.rows else ():
        result = results[run.name]
        memory = f"{result.memory_gib:6.0f} GiB" + "  does not fit" * (not result.fits_memory)
        print(
            f"{run.name:48}{run.step_s:9.2f} s{result.step_s:9.2f} "
            f"s{result.step_s / run.step_s - 1:+8.1%}{memory}"
        )

    columns = {"fitted": times_s} | ({"left out": left_out(runs)} if arguments.leave_out else {})
    found = {name: errors(runs, each) for name, each in columns.items()}
    print(f"\n{'':24}{'runs':>5}" + "".join(f"{name:>10}{'bias':>8}{'worst':>8}" for name in columns))
    for group, each in found["fitted"].items():
        cells = [(np.abs(e[group]).mean(), e[group].mean(), max(e[group], key=abs)) for e in found.values()]
        print(
            f"{group:24}{len(each):5}" + "".join("{:10.1%}{:+8.1%}{:+8.0%}".format(*cell) for cell in cells)
        )
    met = True
    for name, each in columns.items():
        scored, ranks = (
            [np.abs(found[name][source]).mean() for source in SCORED],
            rank_correlations(runs, each),
        )
        mean_rank = np.mean(list(ranks.values()))
        print(
            f"\n{name}: mean over {', '.join(SCORED)} {np.mean(scored):.1%}, worst source {max(scored):.1%}"
        )
        print(
            f"rank correlation {mean_rank:.2f}: "
            + ", ".join(f"{model} {r:.2f}" for model, r in ranks.items())
        )
        if name == "fitted":
            met = np.mean(scored) <= MEAN_TARGET and max(scored) <= SOURCE_TARGET and mean_rank >= RANK_TARGET
    print(
        f"\n{sum(r.fits_memory for r in results.values())} of {len(runs)} runs, which all ran, "
        "are said to fit in memory."
    )
    print("The targets are met." if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

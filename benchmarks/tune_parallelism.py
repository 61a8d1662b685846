"""How well the layout search picks among measured layouts, and how long it takes.

python -m benchmarks.tune_parallelism picks
python -m benchmarks.tune_parallelism speed [llama|mixtral|deepseek] [WORKERS]
"""

import os
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import railwright as rw
from benchmarks.training_runs import read_runs

LLAMA = Path(__file__).parents[1] / "examples" / "training" / "llama3-405b.yaml"
MIXTRAL = {"model": "mixtral-8x7b", "global_batch": 128, "parallel": {"pp": 4, "ep": 8}}
DEEPSEEK = {"model": "deepseek-v3", "seq_len": 4096, "global_batch": 15360, "precision": "fp8"}
DEEPSEEK |= {"expert_load": 1.2, "overlap": {"expert": True}, "parallel": {"pp": 16, "ep": 64}}
CLUSTERS: dict[str, Path | dict[str, object]] = {
    "llama": LLAMA,
    "mixtral": {"nodes": 4, "node": "dgx-h100", "job": MIXTRAL},
    "deepseek": {"nodes": 256, "node": "dgx-h200", "job": DEEPSEEK},
}


def picks() -> None:
    """The search returns the least simulated step that fits, so among given layouts this is its order."""
    by_model = defaultdict(list)
    for run in read_runs():
        if run.source == "vtrain":
            by_model[run.row["model"]].append((run, rw.simulate_training(run.fabric)))
    print("| Model | Layouts | Said to fit | Pick | Measured best | Pick is slower by | Best of first five |")
    print("|---|--:|--:|---|---|--:|--:|")
    for model, runs in by_model.items():
        ranked = [run for run, found in sorted(runs, key=lambda each: each[1].step_s) if found.fits_memory]
        best = min((run for run, _ in runs), key=lambda run: run.step_s)
        behind = [run.step_s / best.step_s - 1 for run in ranked[:5]]
        names = (", ".join(run.row[key] for key in ("tp", "pp", "micro_batch")) for run in (ranked[0], best))
        cells = [model, len(runs), len(ranked), *names, f"{behind[0]:.1%}", f"{min(behind):.1%}"]
        print("| " + " | ".join(map(str, cells)) + " |")


def speed(name: str = "llama", workers: str = "2") -> None:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        found = rw.tune_parallelism(rw.load_cluster(CLUSTERS[name]), folder, workers=int(workers))
    wall_s, cpu_s = time.perf_counter() - start, sum(os.times()[:4])
    print(found.answer, found.notes[0], sep="\n")
    print(f"{wall_s:.0f} s on the clock, {cpu_s:.0f} s of CPU, at a load of {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    {"picks": picks, "speed": speed}[sys.argv[1]](*sys.argv[2:])

"""Published training runs that are outside the fit: python -m benchmarks.training_elsewhere [--foundry FILE]

FILE is scripts/train/benchmarking/README.md of mosaicml/llm-foundry, at commit 8c8dd48f. No constant was
fitted to these runs, but they did inform the model's form.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import railwright as rw
from benchmarks.training_runs import DEFAULT_PATH, Run, read_runs

LLAMA = Path(__file__).parent.parent / "examples/training/llama3-405b.yaml"
LLAMA_TFLOPS = {8192: 430, 16_384: 400}
"""By GPUs, at 8,192 tokens: table 4 of The Llama 3 Herd of Models."""

# Layers, hidden size and heads, from scripts/train/yamls/pretrain of that repository.
_SHAPES = {
    "125m": (12, 768, 12),
    "350m": (24, 1024, 16),
    "760m": (24, 1536, 12),
    "1b": (24, 2048, 16),
    "3b": (32, 2560, 20),
    "7b": (32, 4096, 32),
    "13b": (40, 5120, 40),
    "30b": (48, 7168, 56),
    "70b": (80, 8192, 64),
}
_LONG_TOKENS = 32_768


def table_rows(text: str) -> Iterator[dict[str, str]]:
    titles: list[str] = []
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if cells[0] == "Model":
            titles = cells
        elif cells[0] in _SHAPES:
            yield dict(zip(titles, cells, strict=True))


def foundry_run(row: dict[str, str], columns: dict[str, str]) -> Run:
    layers, hidden, heads = _SHAPES[row["Model"]]
    is_a100 = row["GPU"].startswith("a100")
    published = {
        "run_id": "mpt",
        "model": f"MPT-{row['Model'].upper()}",
        "layers": layers,
        "hidden": hidden,
        "heads": heads,
        "ffn": 4 * hidden,
        "vocab": 50_368,
        "seq_len": row["SeqLen (T)"],
        "gpu": "A100-SXM-" + row["GPU"].removeprefix("a100_").upper() if is_a100 else "H100-SXM",
        "gpus": row["# GPUs"],
        "micro_batch": row["MicroBatchSize"],
        "global_batch": row["GlobalBatchSize"],
        "zero_fsdp": "fsdp " + row["Sharding Strategy"].lower(),
        "recompute": "full" if row["Activation Checkpointing"] == "True" else "none",
        "precision": row["Precision"].removeprefix("amp_"),
        "step_s": int(row["GlobalBatchSize (T)"]) / float(row["Throughput (T/s)"]),
        "notes": "RoCE" * is_a100,
    }
    return Run(dict.fromkeys(columns, "") | published)


def _setting(run: Run) -> tuple[str, ...]:
    return tuple(run.row[key] for key in ("model", "gpu", "gpus", "seq_len", "global_batch", "precision"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--foundry", type=Path, metavar="FILE")
    parser.add_argument("--measurements", type=Path, default=DEFAULT_PATH, help="the runs of the fit")
    arguments = parser.parse_args()
    for gpus, tflops in LLAMA_TFLOPS.items():
        found = rw.simulate_training(rw.build_fabric(rw.load_cluster(LLAMA, [f"nodes={gpus // 8}"])))
        print(
            f"Llama 3 405B on {gpus:,} H100s: {found.tflops_per_gpu:.0f} TFLOPS against {tflops}, "
            f"an error in step time of {tflops / found.tflops_per_gpu - 1:+.1%}"
        )
    if not arguments.foundry:
        return
    fitted = read_runs(arguments.measurements)
    known = set(map(_setting, fitted))
    listed = (foundry_run(row, fitted[0].row) for row in table_rows(arguments.foundry.read_text("utf-8")))
    runs = [run for run in listed if _setting(run) not in known]
    errors = np.array([rw.simulate_training(run.fabric).step_s / run.step_s - 1 for run in runs])
    is_long = np.array([int(run.row["seq_len"]) >= _LONG_TOKENS for run in runs])
    is_spread = np.array([run.fabric.cluster.nodes > 1 for run in runs])
    for title, each in (
        ("llm-foundry", errors),
        ("Of those, on several nodes", errors[is_spread]),
        (f"Of those, from {_LONG_TOKENS:,} tokens", errors[is_long]),
    ):
        print(
            f"{title}: {len(each)} runs, mean error {np.abs(each).mean():.1%}, "
            f"bias {each.mean():+.1%}, worst {max(each, key=abs):+.0%}"
        )


if __name__ == "__main__":
    main()

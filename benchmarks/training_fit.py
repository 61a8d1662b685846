"""Fit the constants of compute to published runs: python -m benchmarks.training_fit [--write]

Each constant starts from a prior and is pulled back towards it, so one that few runs bear on stays near it.
Every group of runs (a source, with its Blackwell and MoE rows apart) counts the same, except that those which
leave out much of their layout or software count a quarter.
"""

import argparse
import json
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.fit import flattened, nested, softened
from benchmarks.training_runs import DEFAULT_PATH, Run, read_runs
from railwright.workloads.training.constants import FITTED, Constants
from railwright.workloads.training.step import time_step

_GPU = {
    "half_efficiency": 0.75,
    "fp8_efficiency": 0.7,
    "fp4_efficiency": 0.6,
    "attention_efficiency": 0.55,
    "portable_attention_efficiency": 0.3,
    "memory_efficiency": 0.8,
    "depth_ramp": 128.0,
    "idle_waves": 0.3,
    "transfer_share": 0.1,
}
_STACK = {
    "matrix_speed": 0.98,
    "pointwise_passes": 1.5,
    "score_passes": 4.0,
    "cast_passes": 1.0,
    "weight_bytes": 6.0,
    "routing_passes": 8.0,
    "expert_speed": 0.85,
    "layer_launch_us": 700.0,
    "expert_layer_launch_us": 2000.0,
    "step_ms": 20.0,
    "tensor_overlap": 0.6,
    "data_overlap": 0.9,
}
PRIORS = {
    # The best single products that stas00/ml-engineering lists reach 87% of the peak on A100, 80% on H100,
    # 73 to 79% on Blackwell, and 51 to 68% on AMD's, which stand for all that no published run covers.
    "gpus": {
        "ampere": _GPU
        | {"half_efficiency": 0.85, "attention_efficiency": 0.6, "portable_attention_efficiency": 0.5},
        "hopper": _GPU,
        "blackwell": _GPU | {"half_efficiency": 0.72},
        "blackwell-ultra": _GPU | {"half_efficiency": 0.72},
        "other": _GPU
        | {
            "half_efficiency": 0.55,
            "fp8_efficiency": 0.5,
            "fp4_efficiency": 0.45,
            "attention_efficiency": 0.35,
        },
    },
    "stacks": {
        "megatron-lm": _STACK | {"pointwise_passes": 2.0},
        "megatron-core": _STACK | {"pointwise_passes": 1.2, "weight_bytes": 3.0},
        "pytorch-fsdp": _STACK | {"pointwise_passes": 2.0},
    },
}
PULL = 0.02
"""Of a prior, against a group's weight of 1. It is five times as strong for a share."""
_VAGUE = ("meg24", "megascale", "titan")
_MOST_CORES = 0.25  # NCCL runs at most 32 blocks
_SHARES = ("efficiency", "speed", "overlap")


def fit(runs: list[Run]) -> dict:
    priors = dict(flattened(PRIORS))
    keys, prior = list(priors), np.log(list(priors.values()))
    is_share = np.array([key[-1].endswith(_SHARES) for key in keys])
    sizes = Counter(run.group for run in runs)
    weights = np.sqrt([(0.25 if run.source in _VAGUE else 1) / sizes[run.group] for run in runs])
    owners = [(run.fabric.cluster.node.accelerator, run.fabric.cluster.job.software) for run in runs]

    @cache
    def miss(i: int, gpu, stack) -> float:
        constants = Constants({"other": gpu}, {owners[i][1]: stack})
        return np.log(time_step(runs[i].traffic, constants).time_s / runs[i].step_s)

    def residuals(logs: np.ndarray) -> np.ndarray:
        constants = Constants.from_dict(nested(dict(zip(keys, np.exp(logs), strict=True))))
        misses = [
            miss(i, constants.gpu(gpu), constants.stacks[stack]) for i, (gpu, stack) in enumerate(owners)
        ]
        pulls = PULL * np.where(is_share, 5, 1) * (logs - prior)
        return np.concatenate([weights * softened(np.array(misses)), pulls])

    upper = np.where(
        is_share, 0, np.where([key[-1] == "transfer_share" for key in keys], np.log(_MOST_CORES), np.inf)
    )
    # Solving for the change from the prior gives every constant the same step.
    found = least_squares(
        lambda change: residuals(prior + change - 1),
        np.ones(len(keys)),
        bounds=(-np.inf, upper - prior + 1),
        ftol=2e-3,
        diff_step=1e-4,
    )
    values = np.exp(prior + found.x - 1)
    return nested({key: float(f"{value:.3g}") for key, value in zip(keys, values, strict=True)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measurements", type=Path, default=DEFAULT_PATH)
    parser.add_argument("--write", action="store_true", help="replace the constants that railwright ships")
    arguments = parser.parse_args()
    text = json.dumps(fit(read_runs(arguments.measurements)), indent=2)
    print(text)
    if arguments.write:
        FITTED.write_text(text + "\n")


if __name__ == "__main__":
    main()

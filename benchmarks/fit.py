"""Fit the constants of the NCCL model to published runs: python -m benchmarks.fit [--write]

Each constant starts from a prior, which is NCCL's own figure where it has one, and is pulled back towards
it. So a constant that few runs bear on stays near its prior. Every run counts the same, except that those
across a NIC count double. Runs marked `caution` are used only for Slingshot's own constants, as it has
no others.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.measurements import DEFAULT_PATH, LARGE_BYTES, Run, read_runs
from railwright.libraries.constants import FITTED, Constants
from railwright.libraries.costs import cost
from railwright.libraries.predictor import Predictor

_GPU = {
    "launch_us": 6.6,
    "ll_hop_us": 1.0,
    "ll128_hop_us": 1.9,
    "simple_hop_us": 3.4,
    "ll_efficiency": 0.45,
    "ll128_efficiency": 0.85,
    "simple_efficiency": 0.98,
    "nvls_efficiency": 0.8,
    "nvls_hop_us": 5.0,
    "p2p_efficiency": 0.95,
    "p2p_hop_us": 2.0,
    "copy_gbs": 1500.0,
}
_NETWORK = {
    "hop_us": 5.0,
    "ll128_us": 3.5,
    "simple_us": 9.0,
    "efficiency": 0.99,
    "ramp_us": 10.0,
    "ll_node_gbs": 25.0,
}
PRIORS = {
    "gpus": dict.fromkeys(["ampere", "hopper", "blackwell", "cdna"], _GPU),
    "networks": {
        "verbs": _NETWORK,
        "slingshot": _NETWORK,
        # Two p5 nodes take 69 us for 8 bytes, where two p4de take 164; this is half of what is left after the
        # time inside the nodes. Source: aws-samples/awsome-distributed-training@8cb3dc4e,
        # micro-benchmarks/nccl-tests/README.md.
        "efa": _NETWORK | {"hop_us": 24.0},
        "efa-first-generation": _NETWORK | {"hop_us": 60.0},
        "tcp": _NETWORK | {"hop_us": 30.0},
    },
    "nccl": {
        "ll128_start_us": 7.4,
        "simple_start_us": 10.0,
        "ll_post_us": 0.3,
        "ll128_post_us": 0.5,
        "simple_post_us": 1.0,
        "ll128_network_efficiency": 0.92,
        "tree_efficiency": 0.92,
        "tree_network_efficiency": 0.92,
        "nvls_tree_efficiency": 0.92,
        "p2p_network_efficiency": 0.92,
        "p2p_network_hops": 2.0,
        "inside_message_us": 0.4,
        "network_message_us": 1.0,
        "ring_overlap": 1.5,
        "ring_ramp_us": 5.0,
        "p2p_ramp_us": 5.0,
        "tree_fill": 1.0,
        "nvls_rank_us": 1.0,
        "pytorch_us": 20.0,
        "per_gpu_launch_us": 3.0,
    },
}
PULL = 0.03
"""Of a prior, against a run's weight of 1. It is ten times as strong for an efficiency."""


class Model:
    """The library's choices and their routing do not depend on the constants, so they are worked out once."""

    def __init__(self, run: Run) -> None:
        self.run, self.groups = run, []
        for collective, (sizes, times_us) in run.points.items():
            predictor, chosen = Predictor(run.fabric, collective), defaultdict(list)
            for i, size in enumerate(sizes):
                chosen[replace(predictor.choice(int(size)), channels=1)].append(i)
            self.groups += [(predictor, choice, sizes[i], times_us[i]) for choice, i in chosen.items()]
        self.sizes = np.concatenate([sizes for _, _, sizes, _ in self.groups])
        large = self.sizes >= LARGE_BYTES
        share = 0.5 / len(large) + large / max(1, large.sum())
        self.weights = np.sqrt(share * (2 if run.crosses_nic else 1))

    def ratios(self, constants: Constants) -> np.ndarray:
        """Predicted over measured time, in the order of `sizes`."""
        return np.concatenate(
            [
                cost(
                    p.profile(choice.algorithm), p.library.terms(p.collective, choice, constants), sizes
                ).time_s
                / (times_us * 1e-6)
                for p, choice, sizes, times_us in self.groups
            ]
        )


def fit(models: list[Model]) -> dict:
    values = dict(flattened(PRIORS))
    values |= _solve([model for model in models if model.run.is_good], values, list(values))
    slingshot = [model for model in models if model.run.fabric.cluster.fabric.transport == "slingshot"]
    values |= _solve(slingshot, values, [key for key in values if key[1] == "slingshot"])
    return nested(values)


def _solve(models: list[Model], values: dict, keys: list) -> dict:
    prior = [dict(flattened(PRIORS))[key] for key in keys]
    is_efficiency = np.array([key[-1].endswith("efficiency") for key in keys])
    pull = PULL * np.where(is_efficiency, 10, 1)

    def residuals(logs: np.ndarray) -> np.ndarray:
        constants = Constants.from_dict(nested(values | dict(zip(keys, np.exp(logs), strict=True))))
        misses = [model.weights * softened(np.log(model.ratios(constants))) for model in models]
        return np.concatenate([*misses, pull * (logs - np.log(prior))])

    lower = np.where([key[-1] == "ring_overlap" for key in keys], 0, -np.inf)
    bounds = (lower, np.where(is_efficiency, 0, np.inf))
    found = least_squares(residuals, np.log(prior), bounds=bounds, ftol=1e-4, diff_step=1e-4)
    return {key: float(f"{value:.3g}") for key, value in zip(keys, np.exp(found.x), strict=True)}


def softened(miss: np.ndarray) -> np.ndarray:
    """Squared, this grows linearly beyond 5%, so that isolated spikes do not steer the fit."""
    return miss / (1 + (miss / 0.05) ** 2) ** 0.25


def flattened(tree: dict, path: tuple = ()) -> list:
    return [
        item
        for name, value in tree.items()
        for item in (flattened(value, (*path, name)) if isinstance(value, dict) else [((*path, name), value)])
    ]


def nested(values: dict) -> dict:
    tree: dict = {}
    for (*path, name), value in values.items():
        branch = tree
        for part in path:
            branch = branch.setdefault(part, {})
        branch[name] = value
    return tree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measurements", type=Path, default=DEFAULT_PATH)
    parser.add_argument("--write", action="store_true", help="replace the constants that railwright ships")
    arguments = parser.parse_args()
    text = json.dumps(fit([Model(run) for run in read_runs(arguments.measurements)]), indent=2)
    print(text)
    if arguments.write:
        FITTED.write_text(text + "\n")


if __name__ == "__main__":
    main()

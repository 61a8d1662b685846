"""Whole simulations of one variant of a cluster, as a user would run them."""

from typing import Any

from railwright.cluster.loading import with_keys
from railwright.cluster.model import Cluster
from railwright.fabric.build import build_fabric
from railwright.files.plain import public_fields
from railwright.tuning.workers import Point
from railwright.workloads.training.simulate import simulate_training


def simulate_variant(cluster: Cluster, point: Point) -> dict[str, Any]:
    fabric = build_fabric(with_keys(cluster, point["keys"]))
    return dict(public_fields(simulate_training(fabric, seed=point["seed"])))

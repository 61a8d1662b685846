"""Whole simulations of one variant of a cluster, as a user would run them."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from railwright.cluster.loading import with_keys
from railwright.cluster.model import Cluster
from railwright.fabric.build import build_fabric
from railwright.tuning.workers import Point
from railwright.workloads.training.simulate import simulate_training


def simulate_variant(cluster: Cluster, point: Point) -> dict[str, Any]:
    fabric = build_fabric(with_keys(cluster, point["keys"]))
    return public_fields(simulate_training(fabric, seed=point["seed"]))


def public_fields(record: Any) -> dict[str, Any]:
    """As JSON, with the keys that the record's own command prints."""
    return {f.name: _plain(getattr(record, f.name)) for f in fields(record) if not f.name.startswith("_")}


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return public_fields(value)
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value

"""The settings that are searched, their safe ranges, and their keys in the cluster file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from railwright.cluster.model import Cluster
from railwright.cluster.units import format_size
from railwright.fabric.graph import Fabric
from railwright.fabric.qos import TRAINING, plan_qos

Settings = dict[str, float]
"""By the names of the cluster file: bytes, a share, and the units of mlx5's cc_params."""

ECN = ("kmin", "kmax", "pmax")
_LEAST_KMIN_KIB = 16
_AT_LEAST = (("kmax", 2, "kmin"), ("rp_hai_rate", 1, "rp_ai_rate"))


@dataclass(frozen=True)
class Knob:
    """Whole numbers, drawn on a logarithmic scale."""

    name: str
    least: int
    most: int
    unit: str


def knobs_of(fabric: Fabric) -> tuple[Knob, ...]:
    """Thresholds are whole KiB and percent, so that every switch's syntax can say them exactly."""
    cluster, plan = fabric.cluster, plan_qos(fabric)
    training = plan.classes[plan.number(TRAINING)]
    # Marking must be certain before one port's traffic alone pauses its link.
    dynamic_bytes = plan.shared_bytes.min() * training.alpha / (1 + training.alpha)
    pause_bytes = cluster.fabric.qos.pfc.xoff_bytes or dynamic_bytes
    most_kib = int(pause_bytes / plan.ecn_scale.max() / 1024)
    if most_kib < 2 * _LEAST_KMIN_KIB:
        key = "fabric.qos.pfc.xoff" if cluster.fabric.qos.pfc.xoff_bytes else "fabric.switch.buffer"
        message = f"links pause at {format_size(pause_bytes)}, which leaves no safe ECN thresholds to search"
        raise cluster.error(key, message, "Raise it.")
    thresholds = (
        Knob("kmin", _LEAST_KMIN_KIB, most_kib // 2, "KiB"),
        Knob("kmax", 2 * _LEAST_KMIN_KIB, most_kib, "KiB"),
        Knob("pmax", 1, 100, "%"),
    )
    if cluster.library_name == "hccl":  # Ascend's own ports have no cc_params to export to
        return thresholds
    line_mbps = int(cluster.node.nic_speed_bytes_per_s * 8e-6)
    return (
        *thresholds,
        Knob("rp_time_reset", 10, 1000, "µs"),
        Knob("rp_ai_rate", 5, max(5, line_mbps // 200), "Mb/s"),
        Knob("rp_hai_rate", 50, max(50, line_mbps // 50), "Mb/s"),
        Knob("rp_rate_reduce_monitor_period", 2, 100, "µs"),
        Knob("rp_min_dec_fac", 50, 95, "%"),
        Knob("rp_dce_tcp_rtt", 1, 100, "µs"),
        Knob("rp_initial_alpha_value", 64, 1023, "/1024"),
    )


def draw(trial: Any, knobs: tuple[Knob, ...]) -> Settings:
    """From an Optuna trial. The ranges never vary, which its joint model needs; order is restored after."""
    raw = {knob.name: trial.suggest_int(knob.name, knob.least, knob.most, log=True) for knob in knobs}
    drawn: Settings = {name: int(value) for name, value in in_order(raw).items()}
    if "kmin" not in drawn:
        return drawn
    return drawn | {"kmin": drawn["kmin"] * 1024, "kmax": drawn["kmax"] * 1024, "pmax": drawn["pmax"] / 100}


def in_order(drawn: dict[str, Any]) -> dict[str, Any]:
    """Raise each knob that may not be below another. The values are numbers or arrays, in a Knob's unit."""
    return drawn | {
        upper: np.maximum(drawn[upper], times * drawn[lower])
        for upper, times, lower in _AT_LEAST
        if upper in drawn and lower in drawn
    }


def settings_of(fabric: Fabric, knobs: tuple[Knob, ...]) -> Settings:
    plan = plan_qos(fabric)
    ecn, dcqcn = plan.classes[plan.number(TRAINING)].ecn, fabric.cluster.fabric.dcqcn
    thresholds = {"kmin": ecn.kmin_bytes, "kmax": ecn.kmax_bytes, "pmax": ecn.pmax}
    return thresholds | {knob.name: getattr(dcqcn, knob.name) for knob in knobs if knob.name not in ECN}


def keys_of(cluster: Cluster, settings: Settings) -> dict[str, float]:
    # A class's own thresholds would hide the common ones, or clash with them.
    has_own = any(each.ecn for each in cluster.fabric.qos.classes.values())
    ecn = f"fabric.qos.classes.{TRAINING}.ecn" if has_own else "fabric.qos.ecn"
    return {f"{ecn if name in ECN else 'fabric.dcqcn'}.{name}": value for name, value in settings.items()}


def in_units(name: str, value: float) -> float:
    """In the unit of its Knob."""
    return value * {"kmin": 1 / 1024, "kmax": 1 / 1024, "pmax": 100}.get(name, 1)

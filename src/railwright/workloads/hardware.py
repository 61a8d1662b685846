"""What an accelerator's data sheet promises."""

from dataclasses import dataclass

from railwright.cluster.job import Precision
from railwright.cluster.model import Cluster

# Power beyond an idle floor goes with frequency times the square of voltage, so with the cube of frequency.
_IDLE_SHARE = 0.2


@dataclass(frozen=True)
class Peaks:
    flops: float
    """Per second, in the job's precision."""
    half_flops: float
    """In 16 bits, which attention and the output layer keep."""
    memory_bytes_per_s: float


def peaks(cluster: Cluster, precision: Precision, section: str) -> Peaks:
    accelerator = cluster.node.accelerator
    half, speed = accelerator.tflops.bf16, accelerator.memory_bytes_per_s
    if half is None or speed is None:
        remedy = "Give it `tflops: {bf16: 989}` and `memory_speed: 3.35TB/s`, with its own figures."
        raise cluster.error("node.accelerator", f"the speed of {accelerator.title} is not known", remedy)
    own = {"fp8": accelerator.tflops.fp8, "fp4": accelerator.tflops.fp4}.get(precision, half)
    if own is None:
        remedy = f"Use bf16, or set node.accelerator.tflops.{precision}."
        raise cluster.error(f"{section}.precision", f"{accelerator.title} has no {precision}", remedy)
    return Peaks(own * 1e12, half * 1e12, speed)


def clock_share(cluster: Cluster, cap_w: float | None) -> float:
    """What a power cap leaves of the clock."""
    if cap_w is None:
        return 1.0
    if (full_w := cluster.node.accelerator.power_w) is None:
        raise cluster.error("job.power_cap", "needs the full power", "Set node.accelerator.power.")
    if cap_w < (least_w := 1.25 * _IDLE_SHARE * full_w):
        raise cluster.error(
            "job.power_cap", "leaves too little to compute with", f"Use {least_w:.0f}W or more."
        )
    return float(min(1, (cap_w / full_w - _IDLE_SHARE) / (1 - _IDLE_SHARE)) ** (1 / 3))

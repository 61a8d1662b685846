"""The constants of compute. Each belongs to a kind of accelerator or to a software stack, never to a model.

The values of the efficiencies are in data/fitted.json, which `python -m benchmarks.training_fit` writes.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from railwright.cluster.hardware import Accelerator
from railwright.cluster.job import Software

FITTED = Path(__file__).parents[1] / "data" / "fitted.json"


@dataclass(frozen=True)
class Gpu:
    """Per compute class. Efficiencies are shares of the data sheet's peak, sustained on large shapes."""

    half_efficiency: float
    fp8_efficiency: float
    fp4_efficiency: float
    attention_efficiency: float
    """Of the vendor's fused attention, counting only the unmasked half."""
    portable_attention_efficiency: float
    """Of kernels like FlashAttention-2, which use none of a newer generation's instructions."""
    memory_efficiency: float
    depth_ramp: float
    """The inner dimension at which a matrix product reaches half of its efficiency."""
    idle_waves: float
    """What the last, partly filled wave of tiles wastes, in waves."""
    transfer_share: float
    """Of the cores, taken while a communication kernel runs."""


@dataclass(frozen=True)
class Stack:
    """Per software stack."""

    matrix_speed: float
    """Of its kernels, relative to the accelerator's efficiencies."""
    pointwise_passes: float
    """Memory traffic of norms, activations and residuals, relative to perfect fusion."""
    score_passes: float
    """Over the attention scores, if attention is not fused."""
    cast_passes: float
    """Over a matrix's operands, to scale them to 8 or 4 bits."""
    weight_bytes: float
    """Memory traffic per parameter and micro-batch, to cast weights and add up gradients."""
    routing_passes: float
    """Over the tokens, to sort them by expert and back."""
    expert_speed: float
    """Of the experts' grouped matrix products, relative to plain ones."""
    layer_launch_us: float
    expert_layer_launch_us: float
    """CPU time to issue one layer's forward pass."""
    step_ms: float
    """Once per step, beside the optimiser's arithmetic."""
    tensor_overlap: float
    data_overlap: float
    """The most of each kind of communication that overlap hides."""


@dataclass(frozen=True)
class Habits:
    """What a stack does unless it is told otherwise."""

    attention: Literal["unfused", "portable", "vendor"]
    overlaps_data: bool
    overlaps_tensor: bool
    selective: tuple[float, float, float]
    """The shares of matrix products, attention and pointwise work that selective recomputation repeats."""


HABITS: dict[Software, Habits] = {
    "megatron-lm": Habits("unfused", False, False, (0, 1, 0)),
    "megatron-core": Habits("vendor", True, True, (0, 1, 0)),
    # torchtitan's policy keeps attention and every other matrix product.
    "pytorch-fsdp": Habits("portable", True, False, (0.5, 0, 1)),
}


@dataclass(frozen=True)
class Constants:
    gpus: Mapping[str, Gpu]
    stacks: Mapping[str, Stack]

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Constants":
        return Constants(
            {name: Gpu(**values) for name, values in data["gpus"].items()},
            {name: Stack(**values) for name, values in data["stacks"].items()},
        )

    def gpu(self, accelerator: Accelerator) -> Gpu:
        return self.gpus.get(accelerator.compute_class or accelerator.architecture) or self.gpus["other"]


@cache
def fitted_constants() -> Constants:
    return Constants.from_dict(json.loads(FITTED.read_text()))

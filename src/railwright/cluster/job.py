"""The `job` section: a training run."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from railwright.cluster import units
from railwright.cluster.fields import (
    Count,
    Duration,
    Factor,
    Fraction,
    Latency,
    Name,
    Power,
    Record,
    Size,
    Speed,
    Whole,
    one_of,
    one_or_many,
)
from railwright.cluster.language_model import Model
from railwright.errors import find_choice, quoted

Precision = Literal["fp16", "bf16", "fp8", "fp4"]
Recompute = Literal["none", "selective", "full"]
Sharding = Literal["none", "zero1", "zero2", "fsdp"]
Software = Literal["megatron-lm", "megatron-core", "pytorch-fsdp"]
PipelineSchedule = Literal["1f1b", "interleaved", "gpipe"]
RankOrder = Literal["tp-cp-dp-pp", "tp-cp-pp-dp"]
GradientPrecision = Literal["fp16", "bf16", "fp32"]
Turns = Literal["at-once", "staggered"]
Transfer = Literal["kernels", "zero-copy"]
Zone = Literal["sites", "pods"]
SyncMethod = Literal["hierarchical", "flat", "pipeline"]
BridgeKind = Literal["hosts", "parameter-server"]

VALUE_BYTES = {"fp32": 4.0, "fp16": 2.0, "bf16": 2.0, "fp8": 1.0, "fp4": 0.5}


def _placement(value: Any) -> Any:
    if isinstance(value, list | tuple) and value:
        return tuple(units.parse_count(str(node).removeprefix("node")) for node in value)
    if choice := find_choice(str(value), ["packed", "scattered"]):
        return choice
    raise ValueError(f"unknown value {quoted(value)}. Use packed, scattered or a list of node numbers")


Placement = Annotated[
    Literal["packed", "scattered"] | tuple[int, ...],
    BeforeValidator(_placement),
    WithJsonSchema({"anyOf": [{"enum": ["packed", "scattered"]}, {"type": "array"}]}),
]


class Parallel(Record):
    """Data parallelism takes the rest."""

    tp: Count = 1
    pp: Count = 1
    cp: Count = 1
    ep: Count = 1
    """Folded into the ranks of a pipeline stage, so it takes none of its own."""
    virtual_stages: Count = 1
    """Chunks of the model on each pipeline rank. More than one interleaves them."""
    schedule: Annotated[PipelineSchedule, one_of(PipelineSchedule)] = "1f1b"
    stage_layers: tuple[Whole, ...] | None = None
    """Layers in each of the pp x virtual_stages chunks. The default is as even as can be."""
    sequence: bool | None = None
    """Split the sequence among the tensor-parallel ranks between their matrices."""
    shard_group: Count | None = None
    """Data-parallel replicas that share one copy of the sharded state. The default is all of them."""
    order: Annotated[RankOrder, one_of(RankOrder)] = "tp-cp-dp-pp"
    """From neighbouring ranks to distant ones."""


class Gradients(Record):
    precision: Annotated[GradientPrecision, one_of(GradientPrecision)] = "bf16"
    """On the wire."""
    bucket_bytes: Size | None = Field(None, alias="bucket", ge=1 << 16)
    """The default depends on the software."""


class Overlap(Record):
    """Which communication runs beside compute. The defaults depend on the software."""

    data: bool | None = None
    tensor: bool | None = None
    pipeline: bool | None = None
    expert: bool = False
    all_to_all: Annotated[Turns, one_of(Turns)] = "at-once"
    """Whether gradients share the links with an all-to-all, or wait for it."""
    transfer: Annotated[Transfer, one_of(Transfer)] = "kernels"
    """Kernels take cores from compute. Zero-copy transfers, which the host drives, take none."""
    cores: Whole | None = None
    """That those kernels take."""


class Profile(Record):
    """Measured times of one micro-batch on one rank, without communication or recomputation."""

    layer_forward_s: Duration = Field(alias="layer_forward", gt=0)
    layer_backward_s: Duration | None = Field(None, alias="layer_backward", gt=0)
    """The default is twice the forward time."""
    head_forward_s: Duration | None = Field(None, alias="head_forward")
    """The output layer and the loss. Their backward pass takes twice as long."""
    optimizer_s: Duration | None = Field(None, alias="optimizer")
    """Once per step."""


class Straggler(Record):
    rank: Whole | None = None
    """Of the job."""
    node: Whole | None = None
    """Of the cluster."""
    slowdown: Factor
    """1.2 computes for 20% longer."""


class Bridge(Record):
    """Joins sub-clusters whose libraries cannot talk to each other."""

    via: Annotated[BridgeKind, one_of(BridgeKind)] = "hosts"
    hosts: Count = Field(8, le=1024)
    """Of each sub-cluster."""
    servers: Count = Field(8, le=1024)
    """Parameter servers."""
    bytes_per_s: Speed = Field(25e9, alias="speed")
    """Of each host and server."""
    latency_s: Latency = Field(50e-6, alias="latency")
    """One way."""


class Sync(Record):
    """How the job spans sites, pods or sub-clusters."""

    between: Annotated[Zone, one_of(Zone)] = "sites"
    method: Annotated[SyncMethod, one_of(SyncMethod)] = "hierarchical"
    local_steps: Count = Field(1, le=100_000)
    """Steps from one synchronisation to the next."""
    compression: Factor = 1.0
    """4 sends a quarter of the bytes."""
    staleness: Whole = Field(0, le=100_000)
    """Steps that may run while a synchronisation is under way."""
    partners: Annotated[tuple[Name, ...], BeforeValidator(one_or_many)] = Field((), max_length=15)
    """The cluster files of other sub-clusters that train the same model, relative to this file."""
    bridge: Bridge = Field(default_factory=Bridge)


class Job(Record):
    model: Model
    """A preset, the path of a Hugging Face config.json, or its keys."""
    seq_len: Count = Field(8192, le=1 << 26)
    global_batch: Count | None = Field(None, le=1 << 30)
    """In sequences. The default gives each replica 4 x pp micro-batches."""
    micro_batch: Count = Field(1, le=1 << 20)
    precision: Annotated[Precision, one_of(Precision)] = "bf16"
    recompute: Annotated[Recompute, one_of(Recompute)] = "none"
    sharding: Annotated[Sharding, one_of(Sharding)] = "zero1"
    software: Annotated[Software, one_of(Software)] = "megatron-core"
    parallel: Parallel = Field(default_factory=Parallel)
    nodes: Count | None = None
    """The default is all."""
    placement: Placement = "packed"
    expert_load: Factor = 1.0
    """Tokens on the busiest expert-parallel rank, over the mean."""
    gradients: Gradients = Field(default_factory=Gradients)
    overlap: Overlap = Field(default_factory=Overlap)
    power_cap_w: Power | None = Field(None, alias="power_cap")
    """Of one accelerator."""
    stragglers: tuple[Straggler, ...] = ()
    jitter: Fraction = Field(0.0, le=0.5)
    """The standard deviation of compute time from rank to rank."""
    profile: Profile | None = None
    sync: Sync = Field(default_factory=Sync)

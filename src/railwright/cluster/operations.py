"""The sections about running a job: `inference`, `storage`, `startup` and `reliability`.

A default that names no source is an assumption.
"""

from typing import Annotated, Literal

from pydantic import Field

from railwright.cluster.fields import (
    Count,
    Duration,
    Factor,
    Fraction,
    Latency,
    Period,
    Ratio,
    Record,
    Size,
    Speed,
    Whole,
    one_of,
)
from railwright.cluster.job import Placement, Precision
from railwright.cluster.language_model import Model

KvTransfer = Literal["layerwise", "whole"]
StorageNetwork = Literal["dedicated", "shared"]
TierName = Literal["local", "parallel", "object"]
CheckpointMode = Literal["blocking", "asynchronous", "staggered", "incremental"]
Connection = Literal["eager", "hierarchical", "lazy"]
Recovery = Literal["restart", "spares", "shrink", "drop-replica"]

DAY_S = 86400.0
_YEAR_S = 365 * DAY_S


class Inference(Record):
    model: Model | None = None
    """The default is the job's."""
    precision: Annotated[Precision, one_of(Precision)] = "bf16"
    """Of the weights, and of tokens on their way to the experts."""
    kv_precision: Annotated[Precision, one_of(Precision)] = "bf16"
    tp: Count | None = None
    """The default is a node, or 1 if `ep` is set."""
    ep: Count | None = None
    """The default is 1, or the job's if the model is the job's."""
    expert_load: Factor = 1.0
    prompt_tokens: Count = Field(4096, le=1 << 26)
    output_tokens: Count = Field(512, le=1 << 26)
    batch: Count = Field(32, le=1 << 20)
    """Sequences that each tensor-parallel group decodes at once."""
    prefill_nodes: Whole | None = None
    """The other nodes decode. With 0 every node does both. The default is about a quarter."""
    kv_transfer: Annotated[KvTransfer, one_of(KvTransfer)] = "layerwise"
    placement: Placement = "packed"
    prefill_compute_s: Duration | None = Field(None, alias="prefill_compute", gt=0)
    """Measured for one prompt, without communication. The default is a roofline."""
    decode_compute_s: Duration | None = Field(None, alias="decode_compute", gt=0)
    """The same, for one token of the whole batch."""


class LocalTier(Record):
    """The drives of one node."""

    write_bytes_per_s: Speed = Field(12e9, alias="write")
    read_bytes_per_s: Speed = Field(24e9, alias="read")


class RemoteTier(Record):
    write_bytes_per_s: Speed = Field(250e9, alias="write")
    """Of all servers together."""
    read_bytes_per_s: Speed = Field(500e9, alias="read")
    client_bytes_per_s: Speed = Field(20e9, alias="client")
    """The most that the client on one node moves."""


class ObjectTier(RemoteTier):
    write_bytes_per_s: Speed = Field(50e9, alias="write")
    read_bytes_per_s: Speed = Field(100e9, alias="read")
    client_bytes_per_s: Speed = Field(2e9, alias="client")


class Checkpoint(Record):
    tier: Annotated[TierName, one_of(TierName)] = "parallel"
    mode: Annotated[CheckpointMode, one_of(CheckpointMode)] = "asynchronous"
    size_bytes: Size | None = Field(None, alias="size")
    """The default is 14 bytes per parameter: the weights, their fp32 copy and Adam's two moments."""
    every_s: Period = Field(1800.0, alias="every", gt=0)
    deadline_s: Period = Field(60.0, alias="deadline", gt=0)
    """By when it should be written."""
    setup_s: Period = Field(1.0, alias="setup")
    """What every checkpoint stalls training for, whatever its size: planning, and a barrier."""
    waves: Count = Field(4, le=1024)
    """Groups of nodes that write in turn, if staggered."""
    changed: Fraction = Field(0.25, gt=0, le=1)
    """The share of the bytes that an incremental checkpoint writes."""


class Data(Record):
    tier: Annotated[TierName, one_of(TierName)] = "parallel"
    sample_bytes: Size | None = Field(None, alias="sample")
    """Of one sequence. The default is 4 bytes per token."""
    cached: Fraction = Field(0.0, le=1)
    """The share that is read from the local drives."""


class Storage(Record):
    network: Annotated[StorageNetwork, one_of(StorageNetwork)] = "dedicated"
    node_bytes_per_s: Speed = Field(50e9, alias="node_speed")
    """Of one node's links to a dedicated network."""
    oversubscription: Ratio = 1.0
    """Of that network."""
    local: LocalTier = Field(default_factory=LocalTier)
    parallel: RemoteTier = Field(default_factory=RemoteTier)
    object: ObjectTier = Field(default_factory=ObjectTier)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    data: Data = Field(default_factory=Data)


class Stack(Record):
    """A way to send a message. Keys that are left out keep their defaults."""

    message_s: Latency | None = Field(None, alias="message", gt=0)
    """CPU time per message, at both ends together."""
    core_bytes_per_s: Speed | None = Field(None, alias="core_speed")
    """What one core moves, in large messages."""


class Startup(Record):
    connection: Annotated[Connection, one_of(Connection)] = "lazy"
    queue_pair_limit: Count = 131_072
    """Per NIC."""
    queue_pair_cache: Count = 1024
    """Queue pairs whose state a NIC holds on its chip."""
    queue_pair_setup_s: Latency = Field(1e-3, alias="queue_pair_setup")
    queue_pair_bytes: Size = Field(64 << 10, alias="queue_pair_memory")
    store_request_s: Latency = Field(500e-6, alias="store_request")
    """What one rank's arrival costs the store at which ranks meet."""
    registered_bytes: Size = Field(16 << 30, alias="registered")
    """Memory that each rank registers."""
    page_bytes: Size = Field(2 << 20, alias="page", ge=4096)
    page_pin_s: Latency = Field(0.25e-6, alias="page_pin")
    translation_cache: Count = 65_536
    """Pages whose addresses a NIC holds on its chip."""
    heartbeat_every_s: Duration = Field(1.0, alias="heartbeat_every", gt=0)
    heartbeat_cost_s: Latency = Field(50e-6, alias="heartbeat_cost")
    """CPU time at the receiver."""
    heartbeat_bytes: Size = Field(256, alias="heartbeat_size")
    cores_per_nic: Count = Field(2, le=1024)
    """That drive a NIC when the CPU has to."""
    kernel_tcp: Stack = Field(default_factory=Stack)
    io_uring: Stack = Field(default_factory=Stack)
    dpdk: Stack = Field(default_factory=Stack)
    rdma: Stack = Field(default_factory=Stack)


class Reliability(Record):
    duration_s: Period = Field(30 * DAY_S, alias="duration", ge=60, le=10 * _YEAR_S)
    # The Llama 3 Herd of Models, table 5: in 54 days on 2,048 nodes of 8, GPUs caused 268 interruptions,
    # and everything else but the network 116.
    gpu_mtbf_s: Period = Field(54 * DAY_S * 16384 / 268, alias="gpu_mtbf", gt=0)
    host_mtbf_s: Period = Field(54 * DAY_S * 2048 / 116, alias="host_mtbf", gt=0)
    """Of a node's other parts and its software."""
    # Alibaba HPN (SIGCOMM 2024), section 2.3: 0.057% of NIC links and 0.051% of leaves fail in a month.
    link_mtbf_s: Period = Field(30 * DAY_S / 0.00057, alias="link_mtbf", gt=0)
    switch_mtbf_s: Period = Field(30 * DAY_S / 0.00051, alias="switch_mtbf", gt=0)
    repair_s: Period = Field(4 * 3600.0, alias="repair")
    """Until a failed part is back."""
    detection_s: Period = Field(120.0, alias="detection")
    restart_s: Period = Field(300.0, alias="restart")
    """Until the job runs again, without reading the checkpoint."""
    reconfigure_s: Period = Field(30.0, alias="reconfigure")
    """Until the replicas that are left go on."""
    recovery: Annotated[Recovery, one_of(Recovery)] = "spares"
    spares: Whole | None = Field(None, le=1 << 20)
    """Nodes beside the job's. The default is the number that wastes the least."""
    local_checkpoints: bool = True
    """Also keep frequent checkpoints on the local drives, with a copy on another node."""
    local_loss: Fraction = Field(0.1, le=1)
    """The share of a node's failures after which those are of no use."""

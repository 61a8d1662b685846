"""Settings that nothing acts on. None is ignored in silence: each result names its own."""

from collections.abc import Iterable

from railwright.cluster.fields import Record
from railwright.cluster.model import Cluster

_CONTROLS = ("dcqcn", "hpcc", "timely", "dctcp", "receiver_credit")
_PACKET_KEYS = ("congestion_control", *_CONTROLS, "qos", "nic", "dqplb", "flowlet_gap_s", "reroute_delay_s")
_PAUSE_KEYS = ("xoff_bytes", "xon_bytes", "xon_offset_bytes", "headroom_bytes", "quanta")


def unused_settings(cluster: Cluster) -> list[str]:
    """A sentence for each setting in the file that does not affect the results."""
    fabric = cluster.fabric
    notes = []
    if fabric.sharp and cluster.library_name not in ("nccl", "rccl"):
        notes.append(f"fabric.sharp has no effect: the model of {cluster.library_name} never chooses SHARP.")
    if cluster.node.has_accelerators and "core_bytes_per_s" in cluster.node.model_fields_set:
        notes.append("node.core_speed has no effect on a node with accelerators.")
    if cluster.node.scale_up.mesh_links and cluster.node.scale_up.kind == "switch":
        notes.append("node.scale_up.mesh_links has no effect, since the links go to a switch.")
    if fabric.topology == "rail-only" and not cluster.library.pxn:
        notes.append(
            "On a rail-only fabric, traffic changes rails inside the node even with library.pxn off."
        )
    if fabric.balancing not in ("ecmp", "weighted-ecmp", "dqplb") and (
        keys := sorted({"hash_seeds", "hash_queue_pair"} & fabric.model_fields_set)
    ):
        notes.append(f"fabric.{keys[0]} has no effect on data under {fabric.balancing} load balancing.")
    return notes


def _given(record: Record, names: Iterable[str]) -> list[str]:
    fields = type(record).model_fields
    return [fields[name].alias or name for name in names if name in record.model_fields_set]


def unused_by_flows(cluster: Cluster) -> list[str]:
    """The same for the flow engine, which has no queues and no clock for faults."""
    fabric = cluster.fabric
    keys = [f"fabric.{key}" for key in _given(fabric, _PACKET_KEYS)]
    keys += [f"fabric.switch.{key}" for key in _given(fabric.switch, ["buffer_bytes"])]
    if fabric.queue_pairs and fabric.balancing not in ("ecmp", "weighted-ecmp"):
        keys.append("fabric.queue_pairs")
    keys += [f"faults[{i}]" for i, fault in enumerate(cluster.faults) if not fault.is_static][:8]
    return [f"No effect without --engine packet: {', '.join(keys)}."] if keys else []


def unused_by_packets(cluster: Cluster) -> list[str]:
    fabric, chosen = cluster.fabric, cluster.fabric.control.replace("-", "_")
    idle = [name for name in _CONTROLS if name != chosen]
    idle += [
        name for name, user in (("dqplb", "dqplb"), ("flowlet_gap_s", "flowlet")) if fabric.balancing != user
    ]
    keys = [f"fabric.{key}" for key in _given(fabric, idle)]
    if fabric.recovery == "go-back-n":
        keys += [
            f"fabric.nic.{key}" for key in _given(fabric.nic, ["reorder_buffer_bytes", "reorder_wait_s"])
        ]
    if fabric.transport == "infiniband":
        keys += [f"fabric.qos.{key}" for key in _given(fabric.qos, ["alpha", "reserved_bytes"])]
        keys += [f"fabric.qos.pfc.{key}" for key in _given(fabric.qos.pfc, _PAUSE_KEYS)]
    else:
        keys += [f"fabric.qos.{key}" for key in _given(fabric.qos, ["credits_bytes"])]
    return [f"No effect with the other settings of this run: {', '.join(keys)}."] if keys else []

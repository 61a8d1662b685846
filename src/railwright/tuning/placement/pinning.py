"""The file of paths and source ports, and what the flow engine makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from railwright.cluster.units import plural
from railwright.engines.flows import Flows, make_flows
from railwright.fabric.graph import Fabric
from railwright.tuning.outcome import Table, write_commented
from railwright.tuning.placement.paths import NO_PORT, Pins, pin_flows, why_no_paths, why_no_ports
from railwright.tuning.placement.ports import SOURCE_PORTS
from railwright.tuning.placement.scoring import finish_us, with_pinning


@dataclass(frozen=True)
class Pinned:
    notes: tuple[str, ...]
    files: tuple[Path, ...] = ()
    tables: tuple[Table, ...] = ()
    facts: dict[str, Any] = field(default_factory=dict)


def pin_and_write(
    fabric: Fabric,
    flows: Flows,
    others: Flows,
    unpinned_us: float,
    names: Sequence[str],
    file: Path,
    seed: int,
) -> Pinned:
    """`unpinned_us` is the time of the flows beside the others, on the paths that the fabric picks."""
    if reason := why_no_paths(fabric) or ("" if len(flows) else "the job has no flows"):
        return Pinned((f"No paths are written: {reason}.",))
    pins, nobody = pin_flows(fabric, flows, seed), make_flows([], [], 0)

    def time_us(network: Fabric, own: Flows, beside: Flows) -> float:
        return float(finish_us(network, own, beside, seed).max())

    alone_us = time_us(with_pinning(fabric), replace(flows, path=pins.path), nobody)
    if pins.source_port is None:
        beside_us = None
        note = f"No source ports are written: {why_no_ports(fabric)}."
    else:
        beside_us = time_us(fabric, replace(flows, label=pins.source_port), others)
        note = (
            f"The source ports select their paths under railwright's own hash, with seed {seed}. Real "
            "switches hash differently: send each flow alone, and see which uplink's counter moves."
        )
        if missing := int((pins.source_port == NO_PORT).sum()):
            note += (
                f" No port selects the path of {plural(missing, 'flow')}: the {len(SOURCE_PORTS):,} ports do "
                "not reach every route of this fabric, and no other path is as empty. Their source_port is "
                "blank, and the hash may put them anywhere."
            )
        if len(others):
            note += " They keep the job's own flows apart, but not from other jobs, whose ports are unknown."
    unpinned = [time_us(fabric, flows, nobody), unpinned_us]
    times = {fabric.cluster.fabric.balancing: unpinned, "chosen, pinned": [alone_us]}
    if pins.source_port is not None and beside_us is not None:
        by_port_us = time_us(fabric, replace(flows, label=pins.source_port), nobody)
        times["chosen, by source port"] = [by_port_us, beside_us]
    rows = [[name, *(f"{t / 1e3:,.2f} ms" for t in each), ""][:3] for name, each in times.items()]
    sharing = (
        f"up to {pins.most_on_a_link} share a link" if pins.most_on_a_link > 1 else "no two share an uplink"
    )
    facts = {"time_alone_us": alone_us, "time_us": beside_us, "most_flows_on_a_link": pins.most_on_a_link}
    why = "Simulate it with --set fabric.load_balancing=pinned. Ports hold for railwright's hash only."
    return Pinned(
        (
            f"{pins.climbing:,} of {plural(len(flows), 'flow')} go above a leaf. On their paths, {sharing}.",
            note,
        ),
        (write_commented(file, why, _csv(fabric, flows, pins, names)),),
        (Table(f"The slowest flow, with seed {seed}", ["Paths", "Alone", "With the other jobs"], rows),),
        {"pinned": facts},
    )


def _csv(fabric: Fabric, flows: Flows, pins: Pins, names: Sequence[str]) -> str:
    hosts, gpus, ports = np.array(names), fabric.cluster.node.gpus, pins.source_port
    columns: dict[str, Any] = {
        "src": flows.src,
        "dst": flows.dst,
        "size_bytes": flows.size_bytes.astype(np.int64),
        "path": pins.path,
        "source_port": None if ports is None else np.where(ports == NO_PORT, "", ports.astype(str)),
        "src_host": hosts[flows.src // gpus],
        "dst_host": hosts[flows.dst // gpus],
    }
    if flows.start_s.any():
        columns["start_us"] = np.round(flows.start_s * 1e6, 6)
    if (flows.weight != 1).any():
        columns["weight"] = flows.weight
    if len(flows.after):
        waits = np.full(len(flows), "", object)
        for earlier, later in zip(flows.before, flows.after, strict=True):
            waits[later] = f"{waits[later]} {earlier}".strip()
        columns |= {"id": np.arange(len(flows)), "after": waits}
    kept = {name: column.tolist() for name, column in columns.items() if column is not None}
    return "".join(",".join(map(str, row)) + "\n" for row in (kept, *zip(*kept.values(), strict=True)))

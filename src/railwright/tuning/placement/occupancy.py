"""Which nodes are free and which jobs are running, from Slurm host lists."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from railwright.arrays import Flags, Ints, count_to, ints
from railwright.cluster.units import plural
from railwright.errors import InputError, Problem, bad_input, quoted
from railwright.fabric.graph import Fabric
from railwright.files import hostlists
from railwright.files.tables import MAX_PROBLEMS
from railwright.files.text import read_text

HostList = str | os.PathLike[str]
"""Like gpu[001-064], or a file of such lists."""

_MAX_BYTES = 64 << 20
_HEADINGS = ("nodelist", "nodelist(reason)", "hostnames")


@dataclass(frozen=True)
class Occupancy:
    free: Ints
    """In rising order."""
    jobs: tuple[Ints, ...]
    """The nodes of each running job, in the order of its ranks."""
    notes: tuple[str, ...]


def read_occupancy(
    fabric: Fabric, names: Sequence[str], free: HostList | None, busy: Sequence[HostList]
) -> Occupancy:
    """Each of `busy` is a job, or a file with a job on each line."""
    numbers = {name.lower(): node for node, name in enumerate(names)}
    problems: list[Problem] = []
    given = [(each, list(_lists(each, "--busy", numbers, problems))) for each in busy]
    jobs = tuple(nodes for _, own in given for nodes in own)
    listed = [] if free is None else list(_lists(free, "--free", numbers, problems))
    if problems:
        raise InputError(*problems[:MAX_PROBLEMS])
    job_counts = np.bincount(np.concatenate([ints([]), *jobs]), minlength=len(names))
    is_busy, notes = job_counts > 0, []
    # Slurm lets jobs share a node, so this need not be a mistake.
    if len(shared := np.flatnonzero(job_counts > 1)):
        shown = quoted(hostlists.compress(names[node] for node in shared.tolist()))
        notes.append(
            f"More than one job of --busy lists {shown}. Each is taken to send from all NICs there, so a job "
            "that is listed twice counts twice."
        )
    # A squeue that failed leaves the same empty file as an idle cluster does.
    notes += [f"--busy {quoted(os.fspath(each))} lists no job." for each, own in given if not own]
    if free is None:
        return Occupancy(ints(np.flatnonzero(~is_busy)), jobs, tuple(notes))
    idle = ints(np.unique(np.concatenate([ints([]), *listed])))
    if len(both := idle[is_busy[idle]]):
        shown = quoted(hostlists.compress(names[node] for node in both))
        raise bad_input(f"{shown} cannot be both free and busy", "--free", "Take both lists at one time.")
    if rest := fabric.cluster.nodes - len(idle) - int(is_busy.sum()):
        notes.append(
            f"No traffic is assumed from {plural(rest, 'node')} that neither --free nor --busy lists."
        )
    return Occupancy(idle, jobs, tuple(notes))


def faulty_nodes(fabric: Fabric) -> Flags:
    """Those with a slow or dead link, inside or to their leaf."""
    nodes, is_slow = fabric.nodes, fabric.links.bytes_per_s < fabric.healthy_bytes_per_s
    inside = is_slow[: fabric.first_network_link].reshape(nodes.count, nodes.links)
    ports = nodes.port_link[nodes.port_link >= 0]
    owners = count_to(len(nodes.port_link))[nodes.port_link >= 0] // max(1, nodes.nics * nodes.ports_per_nic)
    found: Flags = np.asarray(inside.any(axis=1))
    found[owners[is_slow[ports // 2]]] = True
    return found


def _lists(source: HostList, option: str, numbers: dict[str, int], problems: list[Problem]) -> Iterator[Ints]:
    text = os.fspath(source)
    lines = [(option, text)]
    is_file = os.path.isfile(text)  # noqa: PTH113 (Path raises if a host list is too long for a file's name)
    if not isinstance(source, str) or "/" in text or (is_file and text.lower() not in numbers):
        rows = read_text(Path(text), _MAX_BYTES).split("\n")
        lines = [(f"{text}:{i}", row.partition("#")[0].strip()) for i, row in enumerate(rows, 1)]
    for where, line in lines:
        # squeue gives a waiting job's reason in brackets, where its nodes would be.
        if line.lower() in _HEADINGS or line.startswith("(") or len(problems) >= MAX_PROBLEMS:
            continue
        try:
            hosts = list(dict.fromkeys(hostlists.expand(line.lower())))
        except ValueError as error:
            problems.append(Problem(str(error), where))
            continue
        if unknown := [host for host in hosts if host not in numbers]:
            what = "host or file" if where == option and len(hosts) == 1 else "host"
            remedy = f"The hosts are {quoted(hostlists.compress(numbers))}; hosts.names changes that."
            problems.append(
                Problem(f"there is no {what} {quoted(hostlists.compress(unknown))}", where, remedy)
            )
        elif hosts:
            yield ints([numbers[host] for host in hosts])

"""An alert's evidence, as one file that the doctor reads."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from railwright.evidence.formats.watch import FORMAT, VERSION
from railwright.facts.base import Fact, Origin
from railwright.facts.codec import can_encode, plain_facts
from railwright.facts.network import Neighbour, PortCounters
from railwright.files.plain import public_fields
from railwright.files.text import write_text
from railwright.watch.monitor.alerts import Alert
from railwright.watch.monitor.hosts import Hosts
from railwright.watch.monitor.signs import Sign

MOST_KEPT = 2000
_MOST_PORTS, _MOST_HOSTS = 64, 16


def bundle_text(alert: Alert, signs: Sequence[Sign], hosts: Hosts, wall_ahead_s: float) -> str:
    """`wall_ahead_s` turns the monitor's time into that since 1970."""
    ends = list(dict.fromkeys(end for sign in signs for end in sign.ends))[:_MOST_PORTS]
    known = [hosts.by_name[name] for name in alert.hosts[:_MOST_HOSTS] if name in hosts.by_name]
    facts: list[Fact] = [fact for host in known for fact in host.all_facts()]
    listed = set(map(id, facts))
    facts += (
        f for s in signs for f in s.hit.facts if id(f) not in listed and not isinstance(f, PortCounters)
    )
    for host, port in ends:
        samples = hosts.series.samples(host, port)
        facts += (replace(sample, time_s=round((sample.time_s or 0) + wall_ahead_s, 3)) for sample in samples)
        if far := hosts.peers.get((host, port)):
            facts.append(Neighbour(Origin("the controller", 0, "", host), port, *far))
    bundle = {
        "format": FORMAT,
        "version": VERSION,
        "is_simulated": any(host.layout and host.layout.is_simulated for host in known),
        "alert": public_fields(alert),
    }
    # A fact to a line, so that the doctor can point to it.
    lines = ",\n".join(map(json.dumps, plain_facts(filter(can_encode, facts))))
    return f'{json.dumps(bundle)[:-1]}, "facts": [\n{lines}\n]}}\n'


def save_bundle(path: Path, text: str) -> None:
    write_text(path, text, replace=True)


def prune_bundles(folder: Path, kept: set[str]) -> None:
    """Their names begin with their times. Those of open alerts are `kept`."""
    for path in sorted(folder.glob("*.json"))[:-MOST_KEPT]:
        if str(path) not in kept:
            path.unlink(missing_ok=True)

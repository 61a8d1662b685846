"""The cables that were seen, against those of the cluster file."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from railwright.cluster.units import plural
from railwright.deploy.survey import Plug, Sighting, is_side_port, sightings
from railwright.doctor import needs
from railwright.doctor.case import Case, grouped
from railwright.doctor.rule import Hit, Need, Unchecked, rule
from railwright.doctor.wiring import PlannedWiring
from railwright.facts.configuration import Configuration
from railwright.facts.network import Neighbour, Port

_OTHER_NAMES = "most names in the evidence are not the plan's; see hosts.names, or use `import`"


@rule(
    "plan.cabling",
    Need("`--cluster`, and `ibnetdiscover`, LLDP or a cable list", lambda c: c.fabric and c.of(Neighbour)),
    needs.CABLING_CHECK,
    90,
    ("slow", "retries", "rdma connect"),
)
def cabling(case: Case) -> Iterator[Hit | Unchecked]:
    """A cable is swapped, moved, on the wrong rail, missing, unplanned or slower than planned.

    A cable counts as missing only if a device's own list shows at least half of its others. Ports may have
    the names of any switch system. NICs go by `hosts.interfaces` and `hosts.rdma_devices`, or else by the
    order of their names.
    """
    if not (case.of(Neighbour) and case.deployment):
        return
    plan = PlannedWiring(case.deployment)
    exported = {each.at.file for each in case.of(Configuration) if each.dialect == "export"}
    # Devices tell one story together. A list tells its own, and must not fill the gaps in theirs.
    stories = grouped(case.of(Neighbour), lambda n: n.at.file if n.is_listed or n.at.file in exported else "")
    ports = grouped(case.of(Port), lambda port: port.at.file if port.at.file in exported else "")
    results = []
    for file, neighbours in stories.items():
        seen = plan.translate(sightings(neighbours, ports.get(file, []))[0])
        # A list of another network has none of the plan's ports.
        if any(each.near in plan.peers for each in seen):
            results.append(_check(case, plan, seen, file in exported))
    if not results:
        yield Unchecked(_OTHER_NAMES)
    yield from chain.from_iterable(results)


def _check(
    case: Case, plan: PlannedWiring, seen: list[Sighting], is_export: bool
) -> Iterator[Hit | Unchecked]:
    ours = [each for each in seen if each.near in plan.peers or each.far in plan.peers]
    known = [each for each in ours if all(_is_known(plan, plug) for plug in (each.near, each.far))]
    if 2 * len(known) <= len(ours):
        yield Unchecked(_OTHER_NAMES)
        return
    yield from _strangers(plan, seen)
    yield from _misplaced(plan, known)
    if not is_export:  # one for ibsim holds the rates that ibsim knows
        yield from _slow(plan, known)
    whole = [each for each in ours if each.fact.host not in case.cut_off_hosts]
    yield from _missing(plan, ours, whole, {port.at.file for port in case.of(Port)})


def _strangers(plan: PlannedWiring, seen: list[Sighting]) -> Iterator[Hit | Unchecked]:
    unnamed = []
    for each in {frozenset((each.near, each.far)): each for each in seen}.values():
        a, b = sorted((each.near, each.far), key=lambda plug: plug not in plan.peers)
        if a not in plan.peers:
            if _is_known(plan, a) and _is_known(plan, b) and "eth0" not in (a.port, b.port):
                fix = "Remove it, or add it to the plan."
                yield Hit([each.fact], "", "The plan has no such cable.", fix, places=(_cable(a, b),))
        elif not _is_known(plan, b):
            if not b.device or (b.device == plan.peers[a].device and not each.fact.is_listed):
                unnamed.append(a)
                continue
            summary = f"It goes to {b}, which the plan does not have. It should go to {plan.peers[a]}."
            fix = "Move the cable, or correct the name."
            yield Hit([each.fact], "", summary, fix, "error", group=summary, places=(str(a),))
    if unnamed:
        yield Unchecked(f"the NIC of {plural(len(unnamed), 'cable')} has no known name, as at {unnamed[0]}")


def _is_known(plan: PlannedWiring, plug: Plug) -> bool:
    """A switch has ports that the plan leaves free. A NIC of another name may be any of the planned ones."""
    is_switch = plug.device in plan.plugs and plug.device not in plan.hosts
    return plug in plan.peers or (is_switch and not is_side_port(plug.port))


def _misplaced(plan: PlannedWiring, seen: list[Sighting]) -> Iterator[Hit]:
    wrong = [each for each in seen if plan.peers.get(each.near) != each.far]
    found = {a: (b, each) for each in wrong for a, b in ((each.near, each.far), (each.far, each.near))}
    done: set[Plug] = set()

    def is_anchor(a: Plug, b: Plug) -> tuple[bool, bool, bool]:
        return a in plan.peers, a in plan.rails, a in plan.peers and plan.peers[a].device == b.device

    for each in wrong:
        if each.near in done and each.far in done:
            continue
        # The end that is likelier to be right: the other is the one to move.
        a, b = max((each.near, each.far), (each.far, each.near), key=lambda pair: is_anchor(*pair))
        right, other = plan.peers[a], plan.peers.get(b)
        done |= {a, b}
        rail = plan.rail_of_switch(b.device) if a in plan.rails else None
        summary = f"{a} goes to {b}, and should go to {right}."
        if rail is not None and rail != plan.rails[a]:
            summary += f" That is the wrong rail: {rail}, not {plan.rails[a]}."
        is_harmless = right.device == b.device and a not in plan.rails and b not in plan.rails
        if other and right in found and found[right][0] == other:
            done |= {right, other}
            ends = (a, other) if a.device == other.device and b.device != right.device else (b, right)
            places, facts = tuple(sorted(map(str, ends))), [each.fact, found[right][1].fact]
            summary = f"Two cables are swapped. {summary}"
            fix = f"Swap these two cables, at {places[0]} and {places[1]}."
        else:
            places, facts, fix = (str(b),), [each.fact], f"Move the plug from {b} to {right}."
            is_harmless &= other is None and plan.deployment.cluster.fabric.transport == "infiniband"
        if is_harmless:
            summary += " Traffic still takes the same paths."
        yield Hit(facts, "", summary, fix, "warning" if is_harmless else "error", group=fix, places=places)


def _slow(plan: PlannedWiring, seen: list[Sighting]) -> Iterator[Hit]:
    slow = {
        _cable(each.near, each.far): each
        for each in seen
        if each.gbps and plan.peers.get(each.near) == each.far and each.gbps < 0.9 * plan.gbps[each.near]
    }
    for place, each in slow.items():
        summary = f"The link runs at {each.gbps:g} Gb/s, where the plan has {plan.gbps[each.near]:g}."
        fix = "Reseat or replace the cable and its optics, and check the speed set at both ends."
        yield Hit([each.fact], "", summary, fix, "error", group=summary, places=(place,))


def _missing(
    plan: PlannedWiring, seen: list[Sighting], whole: list[Sighting], sure: set[str]
) -> Iterator[Hit]:
    used = {plug for each in seen for plug in (each.near, each.far)}
    listed = {each.near: each.fact for each in whole if each.near in plan.peers}
    witnesses = {plug.device: fact for plug, fact in listed.items()}
    for device, count in Counter(plug.device for plug in listed).items():
        if 2 * count < len(plan.plugs[device]):
            continue
        for plug in plan.plugs[device]:
            if plug not in used and plan.peers[plug] not in used:
                used.add(plug)
                fact = witnesses[device]
                is_sure = fact.is_listed or fact.at.file in sure
                doubt = "" if is_sure else ", or one end has no LLDP"
                yield Hit(
                    [fact],
                    "",
                    f"The cable is missing or its link is down{doubt}.",
                    "Check both ends, by the label in cables/compute.csv of the export.",
                    "error" if is_sure else "warning",
                    group="missing",
                    places=(_cable(plug, plan.peers[plug]),),
                )


def _cable(a: Plug, b: Plug) -> str:
    return " ↔ ".join(sorted(map(str, (a, b))))

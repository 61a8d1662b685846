"""Configurations against what `export` writes for the cluster file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from railwright.cluster.units import plural
from railwright.deploy.deployment import Deployment
from railwright.deploy.exporting import MANIFEST
from railwright.deploy.queues import lossless_priorities
from railwright.deploy.target import needs_ethernet
from railwright.deploy.targets import TARGETS, hccl, nccl
from railwright.deploy.targets.host import host_mtu_bytes
from railwright.doctor import needs
from railwright.doctor.case import Case, by_host
from railwright.doctor.rule import Hit, Need, Unchecked, rule
from railwright.doctor.statements import Difference, Statement, differences, statements
from railwright.facts.base import Fact
from railwright.facts.configuration import Configuration
from railwright.facts.job import Setting
from railwright.facts.network import Interface, Qos

_SHOWN = 3
_CABLE_LISTS = ("cables/compute.csv", "ibsim/fabric.net")  # plan.cabling has better words for these
# What FRR leaves out of a running configuration, because it is the default.
_HIDDEN = re.compile(
    r"detect-multiplier 3|(receive|transmit)-interval 300|maximum-paths (64|256)|no shutdown"
)


class _PlannedFiles:
    def __init__(self, deployment: Deployment) -> None:
        self.makers: dict[str, Callable[[], str]] = {
            f"{name}/{path}": make
            for name, target in TARGETS.items()
            if not target.needs(deployment)
            for path, make in target.files(deployment)
        }
        self.devices = {name.lower() for name in deployment.names}
        self.of_device: dict[str, list[str]] = defaultdict(list)
        for path in self.makers:
            own = path.split("/")[1].lower()
            own = own if path.count("/") > 1 else own.rpartition(".")[0]
            self.of_device[own if own in self.devices else ""].append(path)

    def at_path(self, file: str) -> str | None:
        tails = ("/".join(file.split("/")[-depth:]) for depth in (4, 3, 2))
        return next((tail for tail in tails if tail in self.makers), None)

    def candidates(self, given: Configuration) -> list[str]:
        """For a file that has left its folder, or that a device printed."""
        is_own = given.device and given.host.lower() in self.devices
        paths = self.of_device.get((given.host if is_own else given.device).lower(), [])
        return [
            p for p in paths if not p.endswith(".csv") and p.endswith(".json") == (given.dialect == "json")
        ]


@rule(
    "plan.drift",
    Need(
        "`--cluster`, and exported files or a switch's configuration",
        lambda c: c.fabric and c.of(Configuration),
    ),
    needs.NCCL_TROUBLE,
    80,
    ("slow", "retries", "rdma connect", "resends"),
)
def drift(case: Case) -> Iterator[Hit | Unchecked]:
    """A configuration is not what `export` writes for the cluster file.

    Order, spacing and comments do not count. A switch's running configuration may hold more than the plan,
    and may hide a default, so there a missing line is only a warning.
    """
    if not (case.of(Configuration) and case.deployment):
        return
    plan, given = _PlannedFiles(case.deployment), case.of(Configuration)
    names = cache(lambda: {each.at.file for each in given})
    for each in given:
        path, is_json = plan.at_path(each.at.file), each.dialect == "json"
        if each.at.file.endswith(MANIFEST):
            yield from _lost_files(each, plan, names())
        elif path in _CABLE_LISTS or each.dialect == "slurm" or (each.dialect == "table" and not path):
            continue
        elif not path or plan.makers[path]() != each.body:
            found = statements(each.body, is_json)
            options = {
                p: statements(plan.makers[p](), is_json) for p in ([path] if path else plan.candidates(each))
            }
            shares = {p: len(s.keys() & found.keys()) / max(1, len(s)) for p, s in options.items()}
            best = max(shares, key=shares.__getitem__, default=None)
            if best and (path or shares[best] >= (0.2 if each.dialect == "export" else 0.5)):
                is_live = each.dialect == "switch" or (is_json and not path)
                yield from _report(each, best, differences(options[best], found), found, is_live)
            else:
                yield Unchecked(f"{each.at.file} is not like any file of the plan")


def _lost_files(manifest: Configuration, plan: _PlannedFiles, present: set[str]) -> Iterator[Hit]:
    folder = manifest.at.file.removesuffix(MANIFEST)
    target = folder.rstrip("/").rpartition("/")[2]
    paths = [path.partition("/")[2] for path in plan.makers if path.startswith(f"{target}/")]
    lost = [path for path in paths if folder + path not in present]
    if 0 < len(lost) < len(paths):
        summary = f"The export lacks {plural(len(lost), 'file')} of the plan: {', '.join(lost[:_SHOWN])}."
        yield Hit(
            [manifest], "", summary, f"Export {target} again.", "error", group=summary, places=(target,)
        )


def _report(
    given: Configuration, path: str, changes: list[Difference], lines: dict[Statement, int], is_live: bool
) -> Iterator[Hit]:
    if is_live:
        changes = [
            each
            for each in changes
            if (each.found and (each.planned or each.found[-1] == "shutdown"))
            or (each.planned and not _HIDDEN.fullmatch(each.planned[-1]))
        ]
    if not changes:
        return
    more = f" {plural(len(changes) - _SHOWN, 'more difference')}." * (len(changes) > _SHOWN)
    summary = " ".join(map(_words, changes[:_SHOWN])) + more
    is_sure = any(each.planned and (each.found or not is_live) for each in changes)
    device = path.split("/")[1] if path.count("/") > 1 else given.device
    yield Hit(
        [_quote(given, each, lines) for each in changes[:_SHOWN]],
        "",
        summary,
        f"Apply {path} of a new export. If the change is meant, make it in the cluster file.",
        "error" if is_sure else "warning",
        group=summary,
        places=(f"{device}/{given.at.file.rpartition('/')[2]}" if is_live and device else path,),
    )


def _words(change: Difference) -> str:
    def shown(statement: Statement) -> str:
        return f"`{statement[-1][:120]}{'…' * (len(statement[-1]) > 120)}`"

    above = (change.planned or change.found or ())[:-1]
    under = f"Under {' > '.join(above)[:120]}, " if above else ""
    if change.planned and change.found:
        return f"{under}{shown(change.found)} should be {shown(change.planned)}."
    if change.planned:
        return f"{under}{shown(change.planned)} is missing."
    return f"{under}{shown(change.found or ('',))} is not in the plan."


def _quote(given: Configuration, change: Difference, lines: dict[Statement, int]) -> Fact:
    statement = change.found or (change.planned or ())[:-1]
    if not statement:
        return given
    line = lines[statement]
    if given.dialect == "json":
        offset = 0
        for key in statement:
            offset = max(offset, given.body.find(f'"{key.partition(": ")[0]}"', offset))
        line = given.body.count("\n", 0, offset)
    first = 1 if given.dialect == "export" else given.at.line
    return Fact(given.at._replace(line=first + line, text=statement[-1][:300]))


@rule(
    "plan.host-drift",
    Need("`--cluster` for Ethernet, and `ip -j addr`", lambda c: c.fabric and _live_interfaces(c)),
    needs.NCCL_TROUBLE,
    80,
    ("slow", "retries", "rdma connect", "resends"),
)
def host_drift(case: Case) -> Iterator[Hit | Unchecked]:
    """A running host's addresses, MTU, PFC or library settings are not those of the plan.

    Only hosts that have at least one of their planned addresses are held to it.
    """
    interfaces = by_host(_live_interfaces(case))
    if not interfaces or not (plan := case.deployment):
        return
    nodes, queues = {name.lower(): node for node, name in enumerate(plan.host_names)}, by_host(case.of(Qos))
    is_any, settings = False, by_host(case.of(Setting))
    for host, own in ({} if needs_ethernet(plan) else interfaces).items():
        node, is_npu = nodes.get(host.lower()), plan.cluster.library_name == "hccl"
        ports = {
            f"NPU{p.nic}" if is_npu else p.interface: p
            for p in (() if node is None else plan.host_ports(node))
        }
        held = {address.partition("/")[0] for each in own for address in each.addresses}
        if not held & {port.address for port in ports.values()}:
            continue
        is_any = True
        pairs: list[tuple[Fact, str, str, object, object]] = []
        for each in (each for each in own if each.name in ports):
            port, has = ports[each.name], [a.partition("/")[0] for a in each.addresses if "." in a]
            address = port.address if port.address in has else ", ".join(has) or "none"
            pairs.append((each, each.name, "The address", address, port.address))
            pairs.append(
                (each, each.name, "The MTU", each.mtu, max(each.mtu or 0, host_mtu_bytes(plan.cluster)))
            )
        for qos in (qos for qos in queues.get(host, []) if qos.subject in ports):
            lossless = None if qos.lossless is None else list(qos.lossless)
            pairs.append((qos, qos.subject, "PFC", lossless, list(lossless_priorities(plan.qos))))
            pairs.append((qos, qos.subject, "Trust", qos.trust or None, "dscp"))
        wanted = {name: str(value) for name, value, _ in (hccl if is_npu else nccl).settings(plan)}
        last = {s.name: s for s in settings.get(host, []) if s.name in wanted}
        pairs += [(s, "", name, s.value, wanted[name]) for name, s in last.items()]
        for fact, subject, what, value, planned in pairs:
            if value is not None and value != planned:
                fix = "Apply the host's files of a new export, or change the cluster file."
                summary = f"{what} is {value}, where the plan has {planned}."
                yield Hit([fact], subject, summary, fix, "error", group=what)
    if not is_any:
        yield Unchecked("no host has an address of the plan")


def _live_interfaces(case: Case) -> list[Interface]:
    return [each for each in case.of(Interface) if not each.on_switch]

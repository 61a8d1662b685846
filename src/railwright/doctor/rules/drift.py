"""Configurations against what `export` writes for the cluster file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from railwright.cluster.units import plural
from railwright.deploy.deployment import Deployment
from railwright.deploy.exporting import MANIFEST
from railwright.deploy.targets import TARGETS
from railwright.doctor import needs
from railwright.doctor.case import Case
from railwright.doctor.rule import Hit, Need, Unchecked, rule
from railwright.doctor.statements import Difference, Statement, differences, statements
from railwright.facts.base import Fact
from railwright.facts.configuration import Configuration

_SHOWN = 3
_LEAST_SHARE, _LEAST_SHARE_IF_MARKED = 0.5, 0.2
"""Of a planned file's statements, for another file to count as made from it."""
# What FRR and EOS leave out of a running configuration, because it is the default.
_HIDDEN = re.compile(
    r"detect-multiplier 3|(receive|transmit)-interval 300|maximum-paths (64|256)|no shutdown"
)
_TURNS_OFF = re.compile(
    r"(?!no )(.* )?(shutdown|state down|admin_status: down|Null0|blackhole)"
    r"|no (priority-flow-control|qos|service-|neighbor|bfd|ipv6 enable).*"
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
        if given.dialect == "slurm":
            return [path for path in self.makers if path.startswith("slurm/")]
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

    Order, spacing and comments do not count. A switch's running configuration may hide a default, so there
    a missing line is only a warning. It also holds more than the plan, so a further line counts only if it
    turns something off.
    """
    if not (case.of(Configuration) and case.deployment):
        return
    plan, given = _PlannedFiles(case.deployment), case.of(Configuration)
    exported = {each.at.file for each in given if each.dialect == "export"}
    names = cache(lambda: {each.at.file for each in given})
    for each in given:
        path = plan.at_path(each.at.file)
        if each.at.file.endswith(MANIFEST):
            yield from _lost_files(each, plan, names())
        elif not _needs_no_comparing(each, path, exported) and not (
            path and plan.makers[path]() == each.body
        ):
            yield from _compare(each, path, plan)


def _needs_no_comparing(given: Configuration, path: str | None, exported: set[str]) -> bool:
    """It is a user's own file in a folder of that name, or its cables or another fact stand for it."""
    if given.dialect == "placed":
        return not path
    return path == "ibsim/fabric.net" or (given.dialect in ("slurm", "switch") and given.at.file in exported)


def _compare(given: Configuration, path: str | None, plan: _PlannedFiles) -> Iterator[Hit | Unchecked]:
    is_json = given.dialect == "json"
    found = statements(given.body, is_json)
    options = {p: statements(plan.makers[p](), is_json) for p in ([path] if path else plan.candidates(given))}
    shares = {p: len(own.keys() & found.keys()) / max(1, len(own)) for p, own in options.items()}
    best = max(shares, key=shares.__getitem__, default=None)
    least = _LEAST_SHARE if given.dialect != "export" else 0 if path else _LEAST_SHARE_IF_MARKED
    if given.dialect == "slurm" and re.search(r"(?m)^(SwitchName=tier1-0|BlockName=block0) ", given.body):
        least = 0
    if not best or shares[best] < least:
        yield Unchecked(f"{given.at.file} is not like any file of the plan")
        return
    changes = differences(options[best], found)
    if best == "cables/compute.csv":  # plan.cabling has better words for ends and speeds
        changes = [c for c in changes if c.planned and c.found and _link(c.planned) == _link(c.found)]
    if is_live := given.dialect == "switch" or (is_json and not path):
        subjects = {tuple(statement[0].split()[:4]) for statement in options[best]}
        changes = [change for change in changes if _matters_live(change, subjects, best)]
    yield from _report(given, best, changes, found, is_live)


def _link(row: Statement) -> list[str]:
    return row[-1].split(",")[:5]


def _matters_live(change: Difference, subjects: set[tuple[str, ...]], path: str) -> bool:
    if change.planned:
        return bool(change.found) or path.startswith("nxos/") or not _HIDDEN.fullmatch(change.planned[-1])
    line = (change.found or ("",))[-1]
    is_another_port = line.startswith("nv set") and tuple(line.split()[:4]) not in subjects
    return bool(_TURNS_OFF.fullmatch(line)) and not is_another_port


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
    if not changes:
        return
    summary = " ".join(map(_words, changes[:_SHOWN]))
    if len(changes) > _SHOWN:
        summary += f" {plural(len(changes) - _SHOWN, 'more difference')}."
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
        return f"`{statement[-1][:120]}{'…' if statement[-1][120:] else ''}`"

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
    first = 1 if given.dialect in ("export", "slurm") else given.at.line
    return Fact(given.at._replace(line=first + line, text=statement[-1][:300]))

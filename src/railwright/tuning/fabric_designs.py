"""Which designs `tune fabric` considers."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from railwright.cluster.loading import with_keys
from railwright.cluster.model import Cluster
from railwright.cluster.units import parse_count, parse_ratio, plural
from railwright.errors import InputError, bad_input, choose
from railwright.fabric.sizing import size_clos

Keys = dict[str, Any]

_USUAL: dict[str, list[Any]] = {
    "topology": ["rail-optimized", "rail-only", "tor", "single-switch"],
    "tiers": [None, 3],
    "oversubscription": [[1], [2], [3], [4], [7], [1, 2], [1, 4], [1, 7]],
    "planes": [1, 2, 4],
}
_MOST_DESIGNS = 10_000


def designs_of(cluster: Cluster, only: Mapping[str, Any]) -> tuple[list[Keys], list[str]]:
    """The keys of each distinct design that can be wired, and notes. The file's own has no keys."""
    if cluster.planned_nodes == 1 or not cluster.node.nics:
        raise cluster.error("nodes", "this cluster has no network to design", "Give it more nodes, and NICs.")
    if cluster.faults:
        raise cluster.error("faults", "name parts of one design only", "Leave them out: --set 'faults=[]'.")
    listed = dict(_read(name, values) for name, values in only.items())
    spec, space = cluster.fabric, _USUAL | listed
    if len(space["oversubscription"]) * len(space["tiers"]) * len(space["planes"]) * 4 > _MOST_DESIGNS:
        raise bad_input(f"the lists make over {_MOST_DESIGNS:,} designs", remedy="List fewer values.")
    own = {name: getattr(spec, name) for name in _USUAL} | {"oversubscription": list(spec.oversubscription)}
    space = {name: listed.get(name) or [own[name], *_USUAL[name]] for name in _USUAL}

    found: dict[object, Keys] = {}
    if not listed:
        found["cables" if spec.cables else _wiring(cluster)] = {}
    refusals = []
    for values in dict.fromkeys(product(*(map(_frozen, each) for each in space.values()))):
        keys = _keys(cluster, dict(zip(space, values, strict=True)))
        try:
            wiring = _wiring(with_keys(cluster, keys))
        except InputError as error:
            refusals.append(error.problems[0].message)
        else:
            found.setdefault(wiring, {} if not spec.cables and wiring == _wiring(cluster) else keys)
    if not found:
        raise bad_input(f"no listed design can be built: {refusals[0]}", remedy="List other values.")
    note = f"Tried {plural(len(found), 'distinct design')}."
    return list(found.values()), [note + (f" {len(refusals):,} more cannot be built." if refusals else "")]


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _wiring(cluster: Cluster) -> object:
    """Equal for keys that build the same fabric, such as ratios of a tier that is not there."""
    if cluster.fabric.cables:
        raise bad_input("a cable list has no variants")
    shape = size_clos(cluster.model_copy(update={"nodes": cluster.planned_nodes}))
    return cluster.fabric.topology, cluster.fabric.planes, shape


def _keys(cluster: Cluster, values: Keys) -> Keys:
    spec, ratios = cluster.fabric, [int(r) if r == int(r) else r for r in values["oversubscription"]]
    keys = values | {"oversubscription": ratios[0] if len(ratios) == 1 else ratios}
    # These would contradict the design.
    has_pods = values["topology"] != "single-switch" and (values["tiers"] or 3) >= 3
    keys |= {name: None for name in ("cables", "leaf_ports") if getattr(spec, name)}
    keys |= {"pod_nodes": None} if spec.pod_nodes and not has_pods else {}
    if keys["tiers"] is None and spec.tiers is None:
        del keys["tiers"]
    return {f"fabric.{name}": value for name, value in keys.items()}


def _read(given: str, values: Any) -> tuple[str, list[Any]]:
    name = choose(given, _USUAL, "part of a design", "only")
    words = values.split(",") if isinstance(values, str) else values
    words = words if isinstance(words, Sequence) else [words]
    if not words:
        raise bad_input("lists no value", f"--{name}", "Give one or more.")
    if name == "topology":
        return name, [choose(str(word).strip(), _USUAL[name], name, "--topology") for word in words]
    try:
        if name != "oversubscription":
            return name, [parse_count(str(word).strip()) for word in words]
        by_tier = (word if isinstance(word, list | tuple) else str(word).split("/") for word in words)
        return name, [list(map(parse_ratio, ratios)) for ratios in by_tier]
    except ValueError as error:
        raise bad_input(str(error), f"--{name}") from None

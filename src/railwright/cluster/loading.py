"""From a file, or a dictionary, and overrides to a checked Cluster."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from railwright.cluster.catalog import Catalog, load_catalog, overlay
from railwright.cluster.checks import conflicts
from railwright.cluster.fields import one_or_many
from railwright.cluster.huggingface import is_config, read_config
from railwright.cluster.model import Cluster
from railwright.cluster.validation import validate
from railwright.errors import InputError, Problem, bad_input, quoted
from railwright.files.documents import MAX_DEPTH, Document, parse_document, read_document


def load_cluster(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()
) -> Cluster:
    """Read a cluster file, or take its keys as a dictionary.

    Each override is written as for `--set`: "fabric.planes=2", or "@tuned.yaml" for a file of keys.
    Raises InputError with every mistake found.
    """
    return load_variant(source, overrides, ())


def load_variant(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str], varied: Iterable[str]
) -> Cluster:
    """`varied` comes after the overrides, and its mistakes are laid to --vary."""
    if isinstance(overrides, Mapping):
        raise bad_input("is a dictionary", "overrides", 'Write it like ["fabric.planes=2"].')
    if isinstance(source, Mapping):
        document, folder, name = Document("", copy.deepcopy(dict(source))), Path(), "cluster"
    else:
        path = Path(source)
        document, folder, name = read_document(path), path.parent, path.stem[:200]
    if not isinstance(document.data, dict):
        remedy = "It needs at least `nodes: 128` and `node: dgx-h100`; `railwright init` writes one."
        raise bad_input("is not a cluster file", document.name, remedy)
    for override in [overrides] if isinstance(overrides, str) else overrides:
        if override.startswith("@"):
            _merge(read_document(Path(override[1:])), document)
        else:
            _apply(override, document, "--set")
    for change in varied:
        _apply(change, document, "--vary")
    return _loaded(document, folder, name)


def with_keys(cluster: Cluster, keys: Mapping[str, Any], place: str = "the search") -> Cluster:
    """The same file with other values under keys like `job.parallel.tp`. None restores a default."""
    document = copy.deepcopy(cluster._document)
    for path, value in keys.items():
        _put(document, tuple(path.split(".")), copy.deepcopy(value), place)
    return _loaded(document, cluster._folder, cluster.name or "cluster")


def _loaded(document: Document, folder: Path, name: str) -> Cluster:
    problems: list[Problem] = []
    files = one_or_many(document.data.get("catalog"))
    catalog = load_catalog(folder / file for file in files if isinstance(file, str))
    cluster = validate(
        Cluster, {"name": name} | _expanded(document, folder, catalog, problems), document, (), problems
    )
    if cluster is None or problems:
        raise InputError(*problems)
    node = cluster.node.model_copy(update=catalog.scaled_keys(cluster.node, document.data["node"]))
    fabric = cluster.fabric
    if fabric.cables is not None:
        fabric = fabric.model_copy(update={"cables": str(folder / fabric.cables)})
    job = cluster.job
    if job and job.sync.partners:
        sync = job.sync.model_copy(
            update={"partners": tuple(str(folder / file) for file in job.sync.partners)}
        )
        job = job.model_copy(update={"sync": sync})
    cluster = cluster.model_copy(update={"node": node, "fabric": fabric, "job": job})
    cluster._document, cluster._folder = document, folder
    if problems := list(conflicts(cluster)):
        raise InputError(*problems)
    return cluster


def _apply(override: str, document: Document, flag: str) -> None:
    path, equals, text = override.partition("=")
    key = tuple(path.strip().lower().split("."))
    if not equals or not all(key) or len(key) > MAX_DEPTH:
        raise bad_input(f"{quoted(override)} is not key=value", flag, "Write it like fabric.planes=2.")
    _put(document, key, parse_document(text, f"{flag} {path}").data, flag)


def _merge(overlay: Document, document: Document) -> None:
    """Each key of the overlay replaces that one key, and leaves the rest of its section."""
    if not isinstance(overlay.data, dict):
        raise bad_input("holds no keys", overlay.name, "Write it like a part of a cluster file.")
    sections: list[tuple[tuple[str, ...], dict[str, Any]]] = [((), overlay.data)]
    for above, section in sections:
        for name, value in section.items():
            # At the top a key may be written as for --set. Below, a dot may be part of a name.
            key = (*above, name) if above else tuple(name.split(".", MAX_DEPTH))
            place = overlay.places.get((*above, name), overlay.name)
            if isinstance(value, dict):
                sections.append((key, value))
            elif value is None and isinstance(_held(document, key), dict):
                remedy = f"Delete the line, or use --set {'.'.join(key)}=null to drop all its keys."
                raise bad_input(f"the section {name} is empty", place, remedy)
            else:
                _put(document, key, value, place)


def _held(document: Document, key: tuple[str, ...]) -> Any:
    value = document.data
    for name in key:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _put(document: Document, key: tuple[str, ...], value: Any, place: str) -> None:
    section = document.data
    for depth, name in enumerate(key[:-1]):
        inner = section.get(name)
        if isinstance(inner, str) and name in ("node", "switch", "accelerator", "nic", "model"):
            inner = {"preset": inner}
        elif inner is None:
            inner = {}
            document.places[key[: depth + 1]] = place
        elif not isinstance(inner, dict):
            raise bad_input(f"{name} has no keys", f"{place} {'.'.join(key)}", f"Set {name} as a whole.")
        section[name] = inner
        section = inner
    if isinstance(section.get(key[-1]), dict | list):
        document.places = {k: where for k, where in document.places.items() if k[: len(key)] != key}
    section[key[-1]] = value
    document.places[key] = place


def _expanded(document: Document, folder: Path, catalog: Catalog, problems: list[Problem]) -> dict[str, Any]:
    data = dict(document.data)
    if "node" in data:
        data["node"] = catalog.expand("nodes", data["node"], document, ("node",), problems)
    if isinstance(fabric := data.get("fabric"), dict):
        switch = catalog.expand("switches", fabric.get("switch"), document, ("fabric", "switch"), problems)
        data["fabric"] = fabric | {"switch": switch}
        if fabric.get("cables") and not fabric.get("topology"):
            data["fabric"]["topology"] = "cables"
    for name in ("job", "inference"):
        if isinstance(section := data.get(name), dict) and (model := section.get("model")) is not None:
            own = {"preset": model} if isinstance(model, str) else model
            if isinstance(own, dict) and is_config(own.get("preset")):
                model = overlay(read_config(folder / own["preset"]), own | {"preset": None})
            else:
                model = catalog.expand("models", model, document, (name, "model"), problems)
            data[name] = section | {"model": model}
    return data

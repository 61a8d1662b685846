"""Named parts: those that come with railwright, and the user's own."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from railwright.cluster.fields import Record
from railwright.cluster.hardware import Accelerator, Nic, Node, Switch
from railwright.cluster.language_model import Model
from railwright.cluster.validation import validate
from railwright.errors import InputError, Problem, find_choice, quoted, suggest
from railwright.files.documents import Document, Key, read_document

SECTIONS: dict[str, type[Record]] = {
    "accelerators": Accelerator,
    "nics": Nic,
    "switches": Switch,
    "nodes": Node,
    "models": Model,
}
_PARTS_OF_A_NODE = {"accelerator": "accelerators", "nic": "nics"}


@dataclass(frozen=True)
class Catalog:
    entries: Mapping[str, Mapping[str, dict[str, Any]]]
    """By section and name, with the presets that they build on filled in."""

    def expand(self, section: str, value: Any, document: Document, key: Key, problems: list[Problem]) -> Any:
        """Lay a part's own keys over those of its preset. A bare name stands for {preset: name}."""
        own = {"preset": value} if isinstance(value, str) else value
        if not isinstance(own, dict):
            return own
        base: dict[str, Any] = {}
        if isinstance(name := own.get("preset"), str):
            entries = self.entries[section]
            match = find_choice(name, entries)
            if match is None:
                where = document.where(key if isinstance(value, str) else (*key, "preset"))
                problems.append(Problem(f"unknown preset {quoted(name)}", where, suggest(name, entries)))
            # Carry on with any entry, so that the other keys are checked in the same pass.
            own = own | {"preset": match or next(iter(entries))}
            base = entries[own["preset"]]
        if section == "nodes":
            for part, part_section in _PARTS_OF_A_NODE.items():
                given = own.get(part)
                if isinstance(given, str) or (isinstance(given, dict) and "preset" in given):
                    own = own | {part: self.expand(part_section, given, document, (*key, part), problems)}
                    # Another part replaces the preset's, along with any speed that was set for it.
                    stale = {part, "nic_speed"} if part == "nic" else {part}
                    base = {name: item for name, item in base.items() if name not in stale}
        return overlay(base, own)

    def scaled_keys(self, node: Node, given: Any) -> dict[str, int]:
        """A node with fewer or more ranks than its preset gets NICs and a domain to match, unless told."""
        if node.preset is None or not isinstance(given, dict):
            return {}
        preset = Node.model_validate(self.entries["nodes"][node.preset])
        if node.scale_up.kind == "none":
            domain = 1
        elif preset.scale_up.kind == "none":
            domain = node.gpus
        elif preset.domain_gpus >= preset.gpus:
            domain = preset.domain_gpus // preset.gpus * node.gpus
        else:
            domain = math.gcd(preset.domain_gpus, node.gpus)
        fitted = {"domain_gpus": domain}
        if preset.has_accelerators and preset.nics:
            fitted["nics"] = min(64, max(1, preset.nics * node.gpus // preset.gpus))
        return {key: value for key, value in fitted.items() if given.get(key) is None}


def overlay(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in own.items():
        if isinstance(value, dict) and isinstance(base.get(name), dict):
            merged[name] = overlay(base[name], value)
        elif value is not None or name not in base:
            merged[name] = value
    return merged


def load_catalog(paths: Iterable[str | os.PathLike[str]] = ()) -> Catalog:
    """The built-in parts, and then those of each file. A later entry replaces one of the same name."""
    catalog = _built_in()
    for path in paths:
        catalog = _extended(catalog, read_document(Path(path)))
    return catalog


@cache
def _built_in() -> Catalog:
    catalog = Catalog({section: {} for section in SECTIONS})
    for section in SECTIONS:
        catalog = _extended(catalog, read_document(Path(__file__).parent / "data" / f"{section}.yaml"))
    return catalog


def _extended(base: Catalog, document: Document) -> Catalog:
    entries = {section: dict(base.entries[section]) for section in SECTIONS}
    catalog = Catalog(entries)
    if not isinstance(document.data, dict):
        raise InputError(Problem("is not a catalogue", document.name, f"Use the keys {', '.join(SECTIONS)}."))
    problems = [
        Problem("unknown key", document.where((key,)), suggest(key, SECTIONS))
        for key in document.data
        if key not in (*SECTIONS, "version")
    ]
    if document.data.get("version", "1") != "1":
        problems.append(
            Problem("only version 1 is known", document.where(("version",)), "Upgrade railwright.")
        )
    for section, record in SECTIONS.items():
        parts = document.data.get(section) or {}
        if not isinstance(parts, dict):
            problems.append(Problem("expected names, each with its keys", document.where((section,))))
            continue
        for name, value in parts.items():
            entry = catalog.expand(section, value, document, (section, name), problems)
            if part := validate(record, entry, document, (section, name), problems):
                scaled = catalog.scaled_keys(part, value) if isinstance(part, Node) else {}
                entries[section][name] = entry | {key: str(count) for key, count in scaled.items()}
    if problems:
        raise InputError(*problems)
    return catalog

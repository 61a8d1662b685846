"""The JSON Schema of the cluster file, for completion and checks in editors."""

from typing import Any

from railwright.cluster.catalog import load_catalog
from railwright.cluster.model import Cluster

_PARTS = {
    "Node": "nodes",
    "Switch": "switches",
    "Nic": "nics",
    "Accelerator": "accelerators",
    "Model": "models",
}
_ONE_OR_MANY = {
    "FabricSpec": ["oversubscription", "hash_seeds"],
    "Cluster": ["catalog"],
    "Sync": ["partners"],
}
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum"}


def cluster_schema() -> dict[str, Any]:
    schema = Cluster.model_json_schema()
    records = {**schema["$defs"], "Cluster": schema}
    for record in records.values():
        for field in record["properties"].values():
            # Defaults come from presets, and the records hold them in other units than the file.
            field.pop("default", None)
            field.pop("title", None)
            for option in field.get("anyOf", [field]):
                option.update({_BOUNDS[key]: option.pop(key) for key in _BOUNDS if key in option})
    for name, keys in _ONE_OR_MANY.items():
        for key in keys:
            many = records[name]["properties"][key]
            many_or_one = {"description": many.pop("description"), "anyOf": [many["items"], many]}
            records[name]["properties"][key] = many_or_one
    for name, section in _PARTS.items():
        record = records[name]
        record.pop("required", None)
        preset = {"type": "string", "examples": list(load_catalog().entries[section])}
        record["properties"]["preset"] |= {"examples": preset["examples"]}
        schema["$defs"][name] = {"anyOf": [preset, record]}
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "railwright cluster file"}
    return schema | heading | {"description": "One cluster: its nodes, fabric and collective library."}

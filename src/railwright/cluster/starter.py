"""A first cluster file."""

import json
import os
from pathlib import Path

from railwright.cluster.loading import load_cluster
from railwright.files.text import write_text

_YAML = """\
# Only `nodes` and `node` are needed. Remove a # to change a default.
# For completion in an editor: railwright schema > railwright.schema.json, and start this file with
#   yaml-language-server: $schema=railwright.schema.json  (as a comment)
version: 1
nodes: {nodes}
node: {node}  # `railwright catalog` lists the others

fabric:
  topology: rail-optimized  # rail-only, tor, single-switch
  transport: roce           # infiniband, efa, slingshot, tcp
  # switch: {{ports: 64}}     # or a name from the catalogue
  # oversubscription: 2:1
  # planes: 2
  # load_balancing: spray   # ecmp, d-mod-k, adaptive, pinned, flowlet, dqplb

# job:
#   model: llama3-70b       # or a Hugging Face config.json
#   global_batch: 1024
#   parallel: {{tp: 8, pp: 4}}

# library:
#   algorithm: ring
#   launcher: pytorch

# faults:
#   - {{down: spine0}}
#   - {{degraded: node1/nic0, to: 50%}}
"""


def write_starter(
    path: str | os.PathLike[str], *, nodes: int = 128, node: str = "dgx-h100", replace: bool = False
) -> Path:
    """Write a cluster file to edit: JSON if the name ends in .json, and otherwise YAML with comments."""
    path, cluster = Path(path), load_cluster({"nodes": nodes, "node": node})
    keys = {"nodes": cluster.nodes, "node": cluster.node.preset}
    is_json = path.suffix.lower() == ".json"
    write_text(
        path,
        json.dumps({"version": 1} | keys, indent=2) + "\n" if is_json else _YAML.format(**keys),
        replace=replace,
    )
    return path

"""What each library lets a user choose, and the files that it reads.

NCCL: NVIDIA/nccl@5067397c, plugins/tuner/example/plugin.c and src/enqueue.cc.
HCCL: hicann/hccl@04b5bcc5, docs/zh/user_guide/hccl_env/HCCL_ALGO.md and inter_server_algo_support.md.
Open MPI: open-mpi/ompi@2ba0c959, docs/tuning-apps/coll-tuned.rst; the numbers are also those of 4.1.6.
"""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from railwright.cluster.model import Cluster
from railwright.collectives.schedule import Collective
from railwright.libraries.library import Library
from railwright.libraries.nccl import Nccl
from railwright.tuning.library.plan import Found, Option, Rule, Variant

RULE_FILES = {"nccl": "nccl_tuner.csv", "rccl": "nccl_tuner.csv", "mpi": "ompi_rules.conf"}
PLUGIN_WARNING = (
    "Before you build NCCL's example plugin, change `*nChannels = 1;` to `*nChannels = 0;` in its plugin.c. "
    "As shipped, it runs every call that no row matches on one channel."
)
NCCL_ALGORITHMS = {"ring": "ring", "tree": "tree", "nvls": "nvls", "nvls-tree": "nvls_tree", "pat": "pat"}
_HCCL_ALGORITHMS = {"hierarchical-ring": "ring", "hierarchical-hd": "H-D_R", "hierarchical-nhr": "NHR"}
# The number of each collective, and of its algorithms.
_MPI: dict[Collective, tuple[int, dict[str, int]]] = {
    "all_gather": (0, {"bruck": 2, "recursive-doubling": 3, "ring": 4}),
    "all_reduce": (2, {"recursive-doubling": 3, "ring": 4, "halving-doubling": 6}),
    "all_to_all": (3, {"direct": 1, "pairwise": 2, "bruck": 3}),
    "broadcast": (7, {"direct": 1, "binomial": 6}),
    "reduce": (11, {"direct": 1, "binomial": 5}),
    "reduce_scatter": (12, {"halving-doubling": 2, "ring": 3}),
}


def options_of(library: Library, collective: Collective) -> list[Option]:
    """Those that are modelled, and that the library's settings can ask for."""
    layout = library.layout
    if isinstance(library, Nccl):
        return [Option(*pair) for pair in library.options(collective) if pair[0] in NCCL_ALGORITHMS]
    if library.cluster.library_name == "hccl":
        # HCCL_ALGO's level 1 is between servers, which the model does not single out inside a SuperPoD.
        is_between_servers = layout.islands > 1 and layout.domain_ranks <= layout.node_ranks
        has_choice = is_between_servers and collective in ("all_reduce", "all_gather", "reduce_scatter")
        return [Option(name) for name in _HCCL_ALGORITHMS] if has_choice else []
    names = set(_MPI[collective][1]) if collective in _MPI else set()
    if collective == "all_gather" and layout.ranks.bit_count() > 1:
        names.remove("recursive-doubling")  # it is for powers of two
    return [Option(name) for name in sorted(names)]


def rules_text(cluster: Cluster, rules: Sequence[Rule], found: Found) -> str:
    if cluster.library_name == "mpi":
        return "".join(f"{line}\n" for line in _mpi_lines(rules, found.ranks))
    # Where NVLink joins several nodes, NCCL may count them as one.
    nodes = -1 if cluster.node.domain_gpus > cluster.node.gpus else found.nodes
    # The plugin reads 255 bytes of a line at a time, so comments stay short.
    lines = [
        f"# {PLUGIN_WARNING}",
        "# 0 channels leaves their number to NCCL.",
        "# collective,min_bytes,max_bytes,algorithm,protocol,channels,nodes,ranks",
    ]
    for rule in rules:
        option = rule.option
        cells = (rule.collective.replace("_", ""), rule.least_bytes, rule.most_bytes)
        choice = (NCCL_ALGORITHMS[option.algorithm], option.protocol, option.channels)
        lines.append(",".join(map(str, (*cells, *choice, nodes, found.ranks))))
    return "".join(f"{line}\n" for line in lines)


def _mpi_lines(rules: Sequence[Rule], ranks: int) -> Iterator[str]:
    """A rule holds from its size, and its number of ranks, up to the next. Algorithm 0 is Open MPI's own."""
    names = [name for name in _MPI if any(rule.collective == name for rule in rules)]
    yield f"{len(names)} # collectives"
    for name in names:
        number, algorithms = _MPI[name]
        steps = {0: 0}
        for rule in rules:
            if rule.collective == name:
                steps |= {rule.least_bytes: algorithms[rule.option.algorithm], rule.most_bytes + 1: 0}
        yield f"{number} # {name}"
        yield "3 # communicator sizes"
        for size, own in ((1, {0: 0}), (ranks, steps), (ranks + 1, {0: 0})):
            yield f"{size} # ranks"
            yield f"{len(own)} # rules: from bytes, algorithm, fan-out, segment size"
            yield from (f"{least} {algorithm} 0 0" for least, algorithm in own.items())


def environment(cluster: Cluster, variant: Variant, rules: Sequence[Rule], rule_file: Path) -> str:
    """For a shell to source."""
    name, keys, path = cluster.library_name, dict(variant), str(rule_file.absolute())
    values: dict[str, object] = {}
    if pairs := keys.get("fabric.queue_pairs"):
        values["HCCL_RDMA_QPS_PER_CONNECTION" if name == "hccl" else "NCCL_IB_QPS_PER_CONNECTION"] = pairs
    if rules and name == "hccl":
        values["HCCL_ALGO"] = "/".join(
            f"{rule.collective.replace('_', '')}=level0:NA;level1:{_HCCL_ALGORITHMS[rule.option.algorithm]}"
            for rule in rules
        )
    elif rules and name == "mpi":
        values["OMPI_MCA_coll_tuned_use_dynamic_rules"] = 1
        values["OMPI_MCA_coll_tuned_dynamic_rules_filename"] = path
    elif rules:
        values |= {"NCCL_TUNER_PLUGIN": "libnccl-tuner-example.so", "NCCL_TUNER_CONFIG_FILE": path}
    forcing = {
        "library.algorithm": "NCCL_ALGO",
        "library.protocol": "NCCL_PROTO",
        "library.channels": "NCCL_MAX_NCHANNELS",
    }
    lines = [f"unset {forcing[key]}" for key in keys if key in forcing and name in ("nccl", "rccl")]
    lines += [f"export {key}={shlex.quote(str(value))}" for key, value in values.items()]
    return "".join(f"{line}\n" for line in lines)

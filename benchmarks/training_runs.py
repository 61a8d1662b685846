"""Published training runs, as cluster files.

Only the keys that a user would take from the publication are set. Most sources do not state their network;
those get the node's own NICs on a non-blocking InfiniBand fabric.
"""

import csv
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import railwright as rw
from benchmarks.measurements import DEFAULT_PATH as COLLECTIVES
from railwright.workloads.shapes import forward_flops
from railwright.workloads.training.run import lay_out
from railwright.workloads.training.traffic import Traffic

DEFAULT_PATH = COLLECTIVES.with_name("training.csv")
SCORED = ("meg22", "vtrain", "dgxc", "mpt")

_SOFTWARE = {
    "meg22": "megatron-lm",
    "vtrain": "megatron-lm",
    "megascale": "megatron-lm",
    "mpt": "pytorch-fsdp",
    "titan": "pytorch-fsdp",
}
_NODES = {"GB300": "gb300-nvl72", "GB200": "gb200-nvl72", "Ampere": "dgx-a100"}
# The table has no columns for what else these models have.
_PRESETS = ("DeepSeek-V3", "Qwen3-30B-A3B", "Qwen3-235B-A22B")
_SHAPE = ("layers", "hidden", "heads", "kv_heads", "ffn", "vocab", "experts", "top_k")


@dataclass
class Run:
    row: dict

    @property
    def name(self) -> str:
        return self.row["run_id"]

    @property
    def source(self) -> str:
        return re.match(r"nemo|\w+", self.name)[0]

    @property
    def is_scored(self) -> bool:
        return self.source in SCORED and self.row["gpu"].startswith(("A100", "H100"))

    @property
    def group(self) -> str:
        """Its source, with experts and Blackwell set apart."""
        kind = ", MoE" if self.row["experts"] else ""
        return self.source + ", Blackwell" * bool(re.match("G?B[23]", self.row["gpu"])) + kind

    @cached_property
    def fabric(self):
        return rw.build_fabric(rw.load_cluster(cluster_of(self)))

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic(lay_out(self.fabric))

    @cached_property
    def step_s(self) -> float:
        if self.row["step_s"]:
            return float(self.row["step_s"])
        # Megatron-Core counts half of attention, for the causal mask.
        job = self.fabric.cluster.job
        flops = 3 * forward_flops(job.model, job.seq_len / 2) * job.global_batch * job.seq_len
        return flops / (float(self.row["tflops_per_gpu"]) * 1e12 * int(self.row["gpus"]))


def cluster_of(run: Run) -> dict:
    row, software = run.row, _SOFTWARE.get(run.source, "megatron-core")
    gpu = re.match(r"\w+", row["gpu"])[0]
    node = {"preset": _NODES.get(gpu, f"dgx-{gpu.lower()}")}
    if gpu.startswith("GB"):
        node["domain_gpus"] = 64  # layouts in powers of two use 16 of a rack's 18 trays
    if run.source == "vtrain":
        node["nics"] = 4  # 800 Gb/s per node
    model = {key: row[key] for key in _SHAPE if row[key]} | {"gated_mlp": row["model"].startswith("Llama")}
    sharding = row["zero_fsdp"] or ("none" if software == "megatron-lm" else "zero1")
    job = {
        "model": row["model"] if row["model"] in _PRESETS else model,
        "seq_len": row["seq_len"],
        "global_batch": row["global_batch"],
        "micro_batch": row["micro_batch"] or 1,
        "precision": next((p for p in ("fp4", "fp8", "fp16") if p in row["precision"]), "bf16"),
        "recompute": row["recompute"] or "none",
        "sharding": "zero2" if "grad_op" in sharding else sharding.split()[0],
        "software": software,
        "parallel": {key: row[key] or 1 for key in ("tp", "pp", "cp", "ep", "virtual_stages")},
    }
    if "HBM2e" in row["gpu"]:
        node["accelerator"] = {"preset": "h100", "memory": "96GiB", "memory_speed": "2.4TB/s"}
        job["power_cap"] = "500W"
    if "40GB" in row["gpu"]:
        node["accelerator"] = {"preset": "a100", "memory": "40GiB", "memory_speed": "1555GB/s"}
    if "asynctp" in run.name or "async TP" in row["notes"]:
        job["overlap"] = {"tensor": True}
    if "optimised" in run.name:
        job["software"], job["sharding"] = "megatron-core", "zero1"  # fused attention, and full overlap
    per_node = 4 if gpu.startswith("GB") else 8
    transport = "roce" if "RoCE" in row["notes"] else "infiniband"
    return {
        "nodes": int(row["gpus"]) // per_node,
        "node": node,
        "fabric": {"transport": transport},
        "job": job,
    }


def read_runs(path: Path = DEFAULT_PATH) -> list[Run]:
    with path.open(newline="", encoding="utf-8") as file:
        return [Run(row) for row in csv.DictReader(file)]

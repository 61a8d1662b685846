"""What a training result assumes, and which of the job's settings had no effect on it."""

from collections.abc import Iterator

import numpy as np

from railwright.libraries.groups import fabric_assumptions
from railwright.workloads.hardware import clock_share
from railwright.workloads.placement import zone_of_nodes
from railwright.workloads.training.traffic import Traffic

# The pairs of architecture and software that published runs cover.
_MEASURED = {
    "ampere": ("megatron-lm", "pytorch-fsdp"),
    "hopper": ("megatron-core", "pytorch-fsdp"),
    "blackwell": ("megatron-core",),
}


def assumptions(traffic: Traffic) -> tuple[str, ...]:
    run, fabric = traffic.run, traffic.run.fabric
    lines = [*_about_compute(traffic), *_about_layout(traffic)]
    if unused := [f"job.{key}" for key, is_unused in _idle_settings(traffic).items() if is_unused]:
        lines.append(f"No effect with the other settings of this job: {', '.join(unused)}.")
    return (*lines, *fabric_assumptions(fabric, traffic.groups, run.seed))


def _about_compute(traffic: Traffic) -> Iterator[str]:
    job, accelerator = traffic.run.job, traffic.run.fabric.cluster.node.accelerator
    if job.profile:
        yield "Compute times are those of job.profile."
    elif job.software in _MEASURED.get(accelerator.architecture, ()):
        yield f"Compute is a roofline, fitted to published runs of {job.software} on this kind of GPU."
        if job.model.expert_layers:
            yield "Published runs with experts differ widely; job.profile gives a far better step time."
    else:
        yield f"No published run backs compute for {job.software} on {accelerator.title}; job.profile would."
    if job.power_cap_w and not job.profile:
        yield "Under the power cap, the clock is assumed to go with the cube root of the power above idle."


def _about_layout(traffic: Traffic) -> Iterator[str]:
    run, job, node = traffic.run, traffic.run.job, traffic.run.fabric.cluster.node
    if job.global_batch is None:
        yield f"job.global_batch is not set, so it is {run.split.global_batch:,} sequences."
    if job.sharding == "fsdp" and run.split.pp > 1:
        yield "In a pipeline FSDP keeps a stage's weights for the whole step, and so acts as zero1."
    if job.model.expert_layers and job.expert_load == 1:
        yield "Tokens are spread evenly over the experts; see job.expert_load."
    for name, size in (("Tensor", run.split.tp), ("Expert", run.split.ep)):
        domains = run.grid.reshape(-1, size) // node.domain_gpus
        if size <= node.domain_gpus and (domains != domains[:, :1]).any():
            yield (
                f"{name}-parallel groups of {size} straddle the {node.scale_up.title} domains of "
                f"{node.domain_gpus}. Leave nodes out with job.placement, "
                "or set node.domain_gpus to those in use."
            )
    if job.sync.local_steps > 1 or job.sync.staleness or job.sync.compression > 1:
        yield "Local steps, staleness and compression are costed in time. What they do to convergence is not."


def _idle_settings(traffic: Traffic) -> dict[str, bool]:
    run, job, s = traffic.run, traffic.run.job, traffic.run.split
    overlap, sync = job.overlap.model_fields_set, job.sync.model_fields_set
    is_alone = len(run.grid) == 1 and not job.sync.partners
    return {
        "expert_load": job.expert_load > 1 and s.ep == 1,
        "power_cap": bool(
            job.power_cap_w and (job.profile or clock_share(run.fabric.cluster, job.power_cap_w) == 1)
        ),
        "sync.method": "method" in sync
        and np.ptp(zone_of_nodes(run.fabric, job.sync.between)[run.nodes]) == 0,
        "parallel.schedule": job.parallel.schedule == "gpipe" and s.micro_batches == 1,
        "parallel.sequence": job.parallel.sequence is not None and s.tp == 1,
        "parallel.shard_group": job.parallel.shard_group is not None and job.sharding == "none",
        "parallel.order": job.parallel.order == "tp-cp-pp-dp"
        and (s.pp == 1 or job.sync.method == "pipeline"),
        "gradients.bucket": bool(job.gradients.bucket_bytes) and not (traffic.gathers or traffic.reductions),
        "overlap.tensor": "tensor" in overlap and s.tp == 1,
        "overlap.pipeline": "pipeline" in overlap and s.pp == 1,
        "overlap.expert": "expert" in overlap and s.ep == 1,
        "overlap.all_to_all": "all_to_all" in overlap and (s.ep == 1 or not run.overlaps_data),
        "overlap.cores": "cores" in overlap and job.overlap.transfer == "zero-copy",
        **{f"sync.{key}": key in sync and is_alone for key in ("local_steps", "compression", "staleness")},
        "sync.bridge": "bridge" in sync and not job.sync.partners,
        "sync.bridge.servers": "servers" in job.sync.bridge.model_fields_set
        and job.sync.bridge.via == "hosts",
    }

"""Ranks that compute slowly, and whom they hold up."""

import numpy as np

from railwright.arrays import Floats
from railwright.workloads.placement import ranks_on
from railwright.workloads.training.run import Run


def slowest_replicas(run: Run) -> list[Floats]:
    """Per stage, how many times longer compute takes, for the replicas that may be the last to finish."""
    job, cluster, s = run.job, run.fabric.cluster, run.split
    if not job.stragglers and not job.jitter:
        return []
    ranks, slowdown = ranks_on(cluster, run.nodes), np.ones(run.fabric.ranks)
    slowdown[ranks] += job.jitter * np.random.default_rng(run.seed % 2**64).standard_normal(len(ranks))
    for i, straggler in enumerate(job.stragglers):
        if straggler.rank is not None and straggler.rank < len(ranks):
            slowdown[ranks[straggler.rank]] *= straggler.slowdown
        elif straggler.node is not None and straggler.node < cluster.nodes and straggler.node in run.nodes:
            slowdown.reshape(cluster.nodes, -1)[straggler.node] *= straggler.slowdown
        else:
            remedy = f"The job has {len(ranks):,} ranks on {len(run.nodes):,} nodes."
            raise cluster.error(("job", "stragglers", i), "is no part of the job", remedy)
    # Ranks that meet in every layer keep one pace.
    together = int(np.lcm(s.tp * s.cp, s.ep))
    if job.sharding == "zero2" or run.gathers_by_layer:
        together = run.shard_group * s.tp * s.cp
    by_stage = slowdown[run.grid].swapaxes(0, 1).reshape(s.pp, -1, together).max(axis=2).clip(min=0.1)
    suspects = {int(by_stage.max(axis=0).argmax()), int(by_stage.sum(axis=0).argmax())}
    return [by_stage[:, replica] for replica in sorted(suspects)]

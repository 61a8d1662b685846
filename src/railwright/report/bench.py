"""A benchmark of the runtime, in the layout of nccl-tests. evidence/formats/benchmarks.py reads it back."""

from dataclasses import asdict
from typing import Any

import railwright
from railwright.errors import printable
from railwright.facts.job import ON_HOST_MEMORY as _WHAT
from railwright.runtime.bench.measuring import Row, Timing
from railwright.runtime.bench.running import BenchResults

_CALL, _TIMING = "{:>12}  {:>12}  {:>8}  {:>6}  {:>6}", "  {:>7}  {:>6}  {:>6}  {:>6}"


def print_progress(run: BenchResults, row: Row | None) -> None:
    if run.rank == 0:
        print(_line(row) if row else "\n".join(_head(run)), flush=True)


def print_end(run: BenchResults) -> None:
    verdict = f"{run.wrong} {'FAILED' if run.wrong else 'OK'}" if run.options.check else "not checked"
    print(f"# Out of bounds values : {verdict}\n# Avg bus bandwidth    : {run.avg_busbw_gbs:g}\n#")
    print(f"# Collective test concluded: {run.options.collective}")
    if len({(path.transport, path.rail) for path in run.paths}) < 2:
        return
    print("#\n# What each host sent on each path")
    totals: dict[str, int] = {}
    for path in run.paths:
        totals[path.host] = totals.get(path.host, 0) + path.sent_bytes
    for path in run.paths:
        name = path.transport + (f" rail {path.rail}, {path.local}" if path.local else "")
        share = path.sent_bytes / max(1, totals[path.host])
        trouble = f"  breaks {path.breaks}, segments resent {path.resent_segments}" if path.breaks else ""
        print(
            printable(
                f"#  {path.host:>10}  {name:<30} {path.sent_bytes / 1e6:>12,.1f} MB {share:>5.0%}{trouble}"
            )
        )


def bench_json(run: BenchResults) -> dict[str, Any]:
    return {
        "collective": run.options.collective,
        "memory": "host",
        "ranks": len(run.members),
        "hosts": [member.host for member in run.members],
        "transports": run.transports,
        "algorithm": run.options.algorithm or "auto",
        "results": [asdict(row) for row in run.results],
        "wrong": run.wrong if run.options.check else None,
        "avg_busbw_gbs": run.avg_busbw_gbs,
        "paths": [asdict(path) for path in run.paths],
    }


def _head(run: BenchResults) -> list[str]:
    options = run.options
    return [
        f"# Collective test starting: {options.collective}",
        f"# This is {_WHAT}, version {railwright.__version__}. No GPU and no NCCL take part.",
        f"# Transport: {'+'.join(run.transports) or 'none'}  Algorithm: {options.algorithm or 'auto'}",
        f"# nThread 1 nGpus 0 minBytes {min(options.sizes_bytes)} maxBytes {max(options.sizes_bytes)} "
        f"warmup iters: {options.warmup_iters} iters: {options.iters} agg iters: {options.agg_iters} "
        f"validation: {options.check} blocking: {options.blocking}",
        "#",
        "# Using devices",
        *(
            printable(
                f"#  Rank {rank:2} Group  0 Pid {each.pid:6} on {each.host:>10} device  0 [cpu] {_WHAT}"
            )
            for rank, each in enumerate(run.members)
        ),
        "#",
        # Said here too, since people paste the table alone.
        f"# {_WHAT:<50}{'out-of-place':^33}{'in-place':^33}".rstrip(),
        _titles(("size", "count", "type", "redop", "root"), ("time", "algbw", "busbw", "#wrong")),
        _titles(("(B)", "(elements)", "", "", ""), ("(us)", "(GB/s)", "(GB/s)", "")),
    ]


def _titles(call: tuple[str, ...], timing: tuple[str, ...]) -> str:
    return "#" + (_CALL.format(*call) + _TIMING.format(*timing) * 2)[1:].rstrip()


def _line(row: Row) -> str:
    call = _CALL.format(row.size_bytes, row.count, row.type, row.op, row.root)
    return call + _cells(row.out_of_place) + _cells(row.in_place)


def _cells(timing: Timing) -> str:
    time_us = timing.time_us
    # Two decimals would say little about a link of one gigabit.
    speeds = [f"{gbs:.{4 if gbs < 10 else 2}f}" for gbs in (timing.algbw_gbs, timing.busbw_gbs)]
    digits = 2 if time_us < 1e4 else 1 if time_us < 1e5 else 0
    return _TIMING.format(f"{time_us:.{digits}f}", *speeds, "N/A" if timing.wrong is None else timing.wrong)

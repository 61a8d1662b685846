"""Branch and bound. A trial finds the fastest layout of one grid, unless that is too slow to be listed."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from railwright.arrays import Ints
from railwright.errors import InputError, SearchError, bad_input
from railwright.fabric.build import build_fabric
from railwright.libraries.groups import Groups
from railwright.tuning.parallelism.bounds import LayerTimes, layer_bounds, passes_s, update_s
from railwright.tuning.parallelism.feeds import feeds_that_may_fit, room_bytes
from railwright.tuning.parallelism.space import (
    GRID,
    Layout,
    Search,
    Space,
    grids,
    lay_grid,
    layout_of,
    leanest,
    shardings,
    varied,
)
from railwright.tuning.study import Study
from railwright.tuning.workers import Measure, Point
from railwright.workloads.training.memory import memory_bytes
from railwright.workloads.training.pacing import pace
from railwright.workloads.training.pipeline import Order
from railwright.workloads.training.run import Run
from railwright.workloads.training.split import divisors

_ROUND = 8  # grids between two updates of the time to beat; fixed, so that workers do not change the trials
# A grid that fits only by moving gradients with every micro-batch is often far above its bound. Trying it
# later changes no answer, and finds a good time to beat sooner.
_TIGHT_FIT = 1.5
_WORTH_REGROUPING = 0.99  # a smaller group takes more memory
_TASK = "Searching layouts"


@dataclass(frozen=True)
class Found:
    layouts: list[dict[str, Any]]
    """The fastest of each grid, fastest first: `layout`, `dp`, `step_s` and `memory_gib`."""
    grids: int
    simulated: int


def fastest_layouts(study: Study, search: Search, count: int) -> Found:
    waiting = _bounded_grids(study, search)
    total, simulated, found = len(waiting), 0, list[dict[str, Any]]()
    waiting = [each for each in waiting if each[0] < math.inf]
    while waiting:
        beat_s = found[count - 1]["step_s"] if len(found) >= count else None
        points = [{"grid": grid, "beat_s": beat_s} for _, grid in waiting[:_ROUND]]
        done = 1 - len(waiting) / total
        for result in _searched(
            study, search_grid, search, points, _TASK, (done, done + len(points) / total)
        ):
            simulated += result["simulated"]
            found += result["fastest"]
        found.sort(key=lambda each: each["step_s"])
        limit_s = found[count - 1]["step_s"] if len(found) >= count else math.inf
        waiting = [each for each in waiting[_ROUND:] if each[0] < limit_s]
    if not found:
        remedy = "List more values, such as a larger --tp or --cp, or give the job more nodes."
        raise bad_input("no layout of the search fits in memory", remedy=remedy)
    return Found(found[:count], total, simulated)


def regrouped(study: Study, search: Search, found: Found) -> Found:
    """Tries every group size, where one could make a new fastest layout. Each size must be routed anew."""
    points, beat_s = [], found.layouts[0]["step_s"] * _WORTH_REGROUPING
    for each in found.layouts:
        layout, space = each["layout"], {"shard_group": divisors(each["dp"])[::-1]}
        space |= {name: [layout[name]] for name in ("virtual_stages", "micro_batch", "recompute")}
        points.append({"grid": {name: layout[name] for name in GRID}, "space": space, "beat_s": beat_s})
    results = _searched(study, search_grid, search, points, "Searching group sizes", (0, 1))
    layouts = [(new["fastest"] or [old])[0] for old, new in zip(found.layouts, results, strict=True)]
    simulated = found.simulated + sum(result["simulated"] for result in results)
    return Found(sorted(layouts, key=lambda each: each["step_s"]), found.grids, simulated)


def _searched(
    study: Study, measure: Measure, search: Search, points: list[Point], task: str, span: tuple[float, float]
) -> list[dict[str, Any]]:
    trials = study.run(measure, search, points, task, span)
    for trial in trials:
        if trial.result is None:  # without it the answer might not be the fastest
            raise SearchError(f"{_words(trial.point['grid'])} cannot be simulated: {trial.error}")
    return [trial.result for trial in trials if trial.result]


def _words(grid: Layout) -> str:
    return ", ".join(f"{name} {value}" for name, value in grid.items())


def _bounded_grids(study: Study, search: Search) -> list[tuple[float, Layout]]:
    """Those that divide the job, the most promising first. The bound is infinite if nothing fits."""
    every, depths = list(grids(search.cluster, search.space)), dict[tuple[int, ...], Point]()
    for grid, mistake in every:
        if not mistake:
            widths = {name: grid[name] for name in GRID if name != "pp"}
            depths.setdefault(tuple(widths.values()), {"grid": widths, "pp": []})["pp"].append(grid["pp"])
    results = _searched(study, bound_grids, search, list(depths.values()), "Bounding layouts", (0, 1))
    found = {_words(each["grid"]): each for result in results for each in result["grids"]}
    bounded, why = [], ""
    for grid, mistake in every:
        each = found.get(_words(grid), {"mistake": mistake})
        if "mistake" in each:
            why = why or f" With {_words(grid)}: {each['mistake']}."
        elif "bound_s" in each:
            bound_s = each["bound_s"] or math.inf
            bounded.append((bound_s * (1 if each["is_roomy"] else _TIGHT_FIT), bound_s, grid))
    if not bounded:
        message = f"no layout of the search divides the job's ranks, model and batch.{why}".rstrip(".")
        raise bad_input(message, remedy="List other values, or change job.global_batch or job.nodes.")
    return [(bound_s, grid) for _, bound_s, grid in sorted(bounded, key=lambda each: each[0])]


def bound_grids(search: Search, point: Point) -> dict[str, Any]:
    """For grids that differ only in pp. Their layers mostly take the same time, which is found once."""
    fabric, found, shared = build_fabric(search.cluster), [], dict[Any, Any]()
    for pp in point["pp"]:
        grid = {name: point["grid"].get(name, pp) for name in GRID}
        try:
            run = _sharing(lay_grid(fabric, grid, search.seed), shared)
        except InputError as error:
            found.append({"grid": grid, "mistake": error.problems[0].message})
            continue
        # A pipeline holds a tied embedding twice, and in some rank orders its depth changes the groups.
        known = shared.setdefault((pp > 1, run.grid.tobytes()), {})
        found.append({"grid": grid} | _bound(run, search.space, known))
    return {"grids": found}


def _bound(grid: Run, space: Space, known: LayerTimes) -> dict[str, Any]:
    """For all of the grid's layouts that fit; None if none does. Empty if none divides the job."""
    lean, names = leanest(grid, space), ("micro_batch", "virtual_stages")
    if not lean or not all(any(varied(grid, {name: n}) for n in space[name]) for name in names):
        return {}
    bounds = layer_bounds(feeds_that_may_fit(grid, space, lean), known)
    bound_s, feed = min(bounds, key=lambda each: each[0], default=(None, {}))
    return {"bound_s": bound_s, "is_roomy": bool(feed) and any(_fitting(grid, feed, [{"sharding": "zero1"}]))}


@dataclass(frozen=True, eq=False)
class _SharingRun(Run):
    """Layouts of one grid have most groups in common, and routing those is most of a simulation."""

    shared: dict[Any, Any] = field(default_factory=dict)

    def groups(self, ranks: Ints, load: float = 1) -> Groups | None:
        if (key := (ranks.shape[-1], ranks.tobytes(), load)) not in self.shared:
            self.shared[key] = super().groups(ranks, load)
        found: Groups | None = self.shared[key]
        return found

    @cached_property
    def order(self) -> Order:
        # Only the latest is kept: one can take hundreds of megabytes.
        if self.shared.get("split") != self.split:
            self.shared.update(split=self.split, order=super().order)
        found: Order = self.shared["order"]
        return found


def _sharing(run: Run, shared: dict[Any, Any]) -> Run:
    return _SharingRun(**{each.name: getattr(run, each.name) for each in fields(run)}, shared=shared)


def search_grid(search: Search, point: Point) -> dict[str, Any]:
    grid = _sharing(lay_grid(build_fabric(search.cluster), point["grid"], search.seed), {})
    space = search.space | point.get("space", {})
    choices, lean = list(shardings(grid, space)), leanest(grid, space)
    beat_s, fastest, simulated = point["beat_s"] or math.inf, [], 0

    bounds = layer_bounds(feeds_that_may_fit(grid, space, lean), {})
    queue = [(s, i, False, feed) for i, (s, feed) in enumerate(bounds)]
    heapq.heapify(queue)
    while queue and queue[0][0] < beat_s:
        bound_s, i, is_routed, feed = heapq.heappop(queue)
        if not is_routed:
            if run := next(_fitting(grid, feed, lean), None):
                heapq.heappush(queue, (passes_s(run), i, True, feed))
            continue
        for run in _fitting(grid, feed, choices):
            if bound_s + update_s(run) < beat_s:
                simulated += 1
                if (step_s := pace(run).step_s) < beat_s:
                    figures = {"dp": run.split.dp, "step_s": step_s, "memory_gib": _held_bytes(run) / 2**30}
                    beat_s, fastest = step_s, [{"layout": layout_of(run.job), **figures}]
    return {"fastest": fastest, "simulated": simulated}


def _fitting(grid: Run, feed: Layout, choices: list[Layout]) -> Iterator[Run]:
    runs = (varied(grid, feed | choice) for choice in choices)
    return (run for run in runs if run and _held_bytes(run) <= room_bytes(run))


def _held_bytes(run: Run) -> float:
    return sum(memory_bytes(run).values())

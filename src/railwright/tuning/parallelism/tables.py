"""The layout search's findings, as tables and plots."""

from collections.abc import Mapping, Sequence
from typing import Any

from railwright.cluster.units import format_time
from railwright.tuning.outcome import Plot, Series, Table
from railwright.tuning.parallelism.space import KEYS, Layout

Results = dict[str, Any]


def layout_words(layout: Layout) -> str:
    return ", ".join(f"{name} {value or 'all'}" for name, value in layout.items())


def sync_share(results: Results) -> float:
    return float(results["spent_s"]["sync"] / results["step_s"])


def layouts_table(layouts: Sequence[Results], own: Layout, baseline: Results) -> Table:
    def row(name: str, layout: Layout, dp: int, figures: Results) -> list[str]:
        sharding = layout["sharding"] + (f"/{layout['shard_group']}" if layout["shard_group"] else "")
        values = [*(layout[name] for name in list(KEYS)[:4]), dp, layout["virtual_stages"]]
        values += [layout["micro_batch"], layout["recompute"], sharding]
        return [name, *map(str, values), format_time(figures["step_s"]), f"{figures['memory_gib']:.1f}"]

    rows = [row(str(i), each["layout"], each["dp"], each) for i, each in enumerate(layouts, 1)]
    if "step_s" in baseline:
        rows.append(row("File", own, baseline["layout"]["dp"], baseline))
    headers = ["", "tp", "pp", "cp", "ep", "dp", "Virtual", "Micro", "Recompute", "Sharding", "Step", "GiB"]
    return Table("The fastest layouts that fit, one for each tp, pp, cp and ep", headers, rows)


def layouts_plot(layouts: Sequence[Results], own: Layout, baseline: Results) -> Plot:
    def series(name: str, shown: Sequence[Results]) -> Series:
        memory_gib, step_s = ([each[key] for each in shown] for key in ("memory_gib", "step_s"))
        return Series(name, memory_gib, step_s, [layout_words(each["layout"]) for each in shown])

    shown = [series("Fastest layouts", layouts)]
    if "step_s" in baseline:
        shown.append(series("The file's", [baseline | {"layout": own}]))
    return Plot("Step time and memory", "Memory of the fullest rank (GiB)", "Step (s)", shown)


def groups_table(by_group: Mapping[int, Results]) -> Table:
    rows = [
        [
            f"{group:,}",
            format_time(each["step_s"]),
            format_time(each["exposed_s"]["data"]),
            f"{each['memory_gib']:.1f}",
            "yes" if each["fits_memory"] else "no",
        ]
        for group, each in by_group.items()
    ]
    title = "Group size for hierarchical reduction (shard_group), in the chosen layout"
    return Table(title, ["Replicas", "Step", "Exposed reduction", "GiB", "Fits"], rows)


def periods_table(by_period: Mapping[int, Results]) -> Table:
    rows = [[f"{n:,}", format_time(r["step_s"]), f"{sync_share(r):.1%}"] for n, r in by_period.items()]
    title = "Synchronisation period (local_steps), in the chosen layout"
    return Table(title, ["Steps", "Mean step", "Spent on synchronising"], rows)


def periods_plot(by_period: Mapping[int, Results]) -> Plot:
    series = Series("Mean step", list(by_period), [r["step_s"] for r in by_period.values()], is_line=True)
    return Plot("Synchronisation period", "Local steps", "Mean step (s)", [series], is_log_x=True)

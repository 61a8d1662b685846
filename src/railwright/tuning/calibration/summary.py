"""A fit, as tables, plots and JSON."""

import shlex
from pathlib import Path
from typing import Any

import numpy as np

from railwright.arrays import Floats
from railwright.tuning.calibration.fitting import Constant, Fit
from railwright.tuning.calibration.series import Curve
from railwright.tuning.outcome import Plot, Series, Table, Tuning, gain_of

_POOR_FIT = 0.2


def mean_error(predicted_us: Floats, measured_us: Floats, among: Any) -> float:
    return float(np.abs(predicted_us / measured_us - 1)[among].mean())


def warnings_of(constants: list[Constant], found: Fit, error: float) -> list[str]:
    notes = [
        f"{constants[i].key} stopped at its bound. That points to a fault or a wrong cluster file, which "
        "this overlay would hide: run `railwright doctor` on these files first."
        for i in found.errors
        if found.values[i] == constants[i].slowest
    ]
    if error > _POOR_FIT:
        notes.append(f"An error of {error:.0%} remains: these constants do not explain the runs.")
    return notes


def constants_table(constants: list[Constant], found: Fit) -> Table:
    rows = [
        (
            c.key,
            f"{c.start:.3g}{c.unit}",
            f"{found.values[i]:.3g}{c.unit} ± {found.errors[i]:.2g}"
            if i in found.errors
            else f"kept: {found.reasons[i]}",
        )
        for i, c in enumerate(constants)
    ]
    return Table("Constants, with one standard error", ("Key", "Before", "After"), rows)


def tuning_of(
    answer: str,
    overlay: Path,
    curves: list[Curve],
    predicted_us: tuple[Floats, Floats],
    keys: dict[str, Any],
    constants: Table,
    notes: list[str],
    on: str,
) -> Tuning:
    measured_us = np.concatenate([curve.times_us for curve in curves])
    held = np.concatenate([curve.held_out for curve in curves])
    owner = np.repeat(np.arange(len(curves)), [len(curve.sizes_bytes) for curve in curves])
    sizes = [size for curve in curves for size in curve.sizes_bytes]

    def summary(times_us: Floats, changed: dict[str, Any]) -> dict[str, Any]:
        results = [
            {"run": curves[i].name, "size_bytes": size, "time_us": t, "measured_us": m, "held_out": out}
            for i, size, t, m, out in zip(
                owner, sizes, times_us.tolist(), measured_us.tolist(), held.tolist(), strict=True
            )
        ]
        return {
            "keys": changed,
            "held_out_error": mean_error(times_us, measured_us, held) if held.any() else None,
            "fitted_error": mean_error(times_us, measured_us, ~held),
            "results": results,
        }

    rows, plots = [], []
    for i, curve in enumerate(curves):
        own = owner == i
        errors = [
            f"{mean_error(t, measured_us, own & held):.1%}" if held[own].any() else "-" for t in predicted_us
        ]
        rows.append((curve.name, f"{(own & held).sum()} of {own.sum()}", *errors))
        series = [
            Series(name, curve.sizes_bytes, times_us[own].tolist(), is_line=True)
            for name, times_us in zip(("before", "after"), predicted_us, strict=True)
        ] + [
            Series(name, np.compress(among, sizes).tolist(), measured_us[among].tolist())
            for name, among in (("measured, in the fit", own & ~held), ("measured, left out", own & held))
        ]
        plots.append(Plot(curve.name, "Size (bytes)", "Time (us)", series, is_log_x=True, is_log_y=True))
    baseline, best = summary(predicted_us[0], {}), summary(predicted_us[1], keys)
    is_judged = bool(keys and held.any())
    return Tuning(
        "Calibration",
        answer,
        baseline,
        best,
        gain_of("held-out error", [baseline["held_out_error"]], [best["held_out_error"]], is_simulated=False)
        if is_judged
        else None,
        (overlay,),
        apply=f"add --set {shlex.quote(f'@{overlay}')} to any command." if keys else "",
        check="run another collective or number of nodes, and compare with `simulate collective`."
        if keys
        else "",
        way_back="leave the option out. The cluster file is unchanged." if keys else "",
        tables=(
            constants,
            Table("Mean error on the sizes left out", ("Run", "Sizes", "Before", "After"), rows),
        ),
        plots=tuple(plots[:12]),
        notes=tuple(notes),
    )

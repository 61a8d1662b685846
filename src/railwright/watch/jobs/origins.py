"""Where a slowdown most likely began.

The parts of a step add up to it, so each one's share of the slowdown is known. The network's share is then
handed down to the counters that predict it, and theirs to those of a lower layer. What no counter predicts
stays where it is. A counter that merely rose along with the cause predicts nothing more, and gets none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from railwright.arrays import Flags, Floats, floats
from railwright.extras import extra

# Each may be caused by those before it, and by none after.
_LAYERS = ("errors", "congestion_notices", "pauses", "retransmissions", "network")
_LEAST_T, _LEAST_SHARE, _UNEVEN, _LEAST_SLOW = 3.0, 0.01, 0.1, 8
LEAST_SAMPLES, LEAST_CAUSAL_SAMPLES = 12, 30


@dataclass(frozen=True)
class Cause:
    metric: str
    share: float
    """Of the slowdown."""
    correlation: float
    """With the time of a step."""


def rank_origins(
    parts_s: Mapping[str, Sequence[float]],
    port_rates: Mapping[str, Sequence[float]],
    is_slow: Sequence[bool],
    *,
    causal: bool = False,
) -> list[Cause]:
    """The likeliest first. All are series of one length. With `causal`, PC picks what predicts what."""
    series = {name: np.array(each, float) for name, each in {**port_rates, **parts_s}.items()}
    slow = np.array(is_slow, bool)
    if slow.all() or not slow.any():
        return []
    # Medians would not add up.
    rise = {name: float(each[slow].mean() - each[~slow].mean()) for name, each in series.items()}
    blame = {name: max(0.0, rise[name]) for name in parts_s}
    total = sum(blame.values())
    layers = [name for name in _LAYERS if name in series and np.ptp(series[name]) > 0]
    if len(slow) >= LEAST_SAMPLES and len(layers) > 1:
        scaled = {name: (series[name] - series[name].mean()) / series[name].std() for name in layers}
        linked = _discovered(scaled) if causal else None
        for i, effect in reversed(list(enumerate(layers))):
            if not blame.get(effect):
                continue
            before = [name for name in layers[:i] if linked is None or (name, effect) in linked]
            # Whatever rose at the same time predicts the rise. Only a cause also predicts the ups and downs.
            is_uneven = series[effect][slow].std() > _UNEVEN * rise[effect] and slow.sum() >= _LEAST_SLOW
            seen = {name: _within(each, slow) if is_uneven else each for name, each in scaled.items()}
            slopes = _slopes(seen[effect], {name: seen[name] for name in before})
            shares = {
                name: max(0.0, slope * series[effect].std() / series[name].std() * rise[name] / rise[effect])
                for name, slope in slopes.items()
            }
            each_s = blame[effect] / max(1.0, sum(shares.values()))
            for name, share in shares.items():
                blame[name] = blame.get(name, 0.0) + share * each_s
                blame[effect] -= share * each_s
    step_s = np.sum([series[name] for name in parts_s], axis=0)
    return [
        Cause(name, float(time_s / total), _correlation(series[name], step_s))
        for name, time_s in sorted(blame.items(), key=lambda item: -item[1])
        if time_s > _LEAST_SHARE * total
    ]


def _within(series: Floats, slow: Flags) -> Floats:
    """Without the rise itself."""
    return floats(series - np.where(slow, series[slow].mean(), series[~slow].mean()))


def _slopes(effect: Floats, causes: dict[str, Floats]) -> dict[str, float]:
    """Least squares, dropping the weakest cause until each that is left clearly raises the effect."""
    while causes:
        columns = np.column_stack(list(causes.values()))
        inverse = np.linalg.inv(columns.T @ columns + 1e-9 * np.eye(len(causes)))
        slopes = inverse @ columns.T @ effect
        variance = np.sum((effect - columns @ slopes) ** 2) / (len(effect) - len(causes) - 1)
        t = slopes / np.sqrt(np.abs(np.diag(inverse)) * variance + 1e-300)
        if t.min() >= _LEAST_T:
            return dict(zip(causes, slopes.tolist(), strict=True))
        del causes[list(causes)[int(t.argmin())]]
    return {}


def _discovered(scaled: Mapping[str, Floats]) -> set[tuple[str, str]]:
    """The pairs that the PC algorithm finds linked, both ways round. The layers give the directions."""
    search = extra("causallearn.search.ConstraintBased.PC", "causal")
    names, data = list(scaled), np.column_stack(list(scaled.values()))
    # Its test refuses series that are exact multiples of one another.
    data = data + np.random.default_rng(0).normal(0, 1e-3, data.shape)
    edges = search.pc(data, alpha=0.01, show_progress=False).G.graph
    return {(names[a], names[b]) for a, b in np.argwhere(edges)}


def _correlation(a: Floats, b: Floats) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if a.std() > 0 and b.std() > 0 else 0.0

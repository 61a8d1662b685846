"""A robust least-squares fit inside bounds, of only those constants that the data determine.

It is written out because SciPy is not in the base install, and so that each step's trials run side by side.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from railwright.arrays import Floats

Residuals = Callable[[Sequence[Floats]], list[Floats]]
"""For each set of values, the logarithm of predicted over measured time."""

_OUTLIER = 0.1  # a residual beyond it pulls no harder: a slow first call must not set a constant
_LEAST_EFFECT = 0.02
_MOST_STEPS = 20


@dataclass(frozen=True)
class Constant:
    key: str
    unit: str
    start: float
    least: float
    most: float
    step: float
    """A change that matters."""

    @property
    def slowest(self) -> float:
        return self.most if self.unit else self.least


@dataclass(frozen=True)
class Fit:
    values: Floats
    errors: dict[int, float]
    """The standard error of each constant that was fitted, by its index."""
    reasons: dict[int, str]
    """Why each other one was left as it is."""


def fit(constants: Sequence[Constant], residuals: Residuals) -> Fit:
    start = np.array([constant.start for constant in constants])
    free, reasons = _determined(constants, start, residuals)
    while free:
        values = _descend(constants, start, free, residuals)
        misfit, slopes = _slopes(constants, values, free, residuals)
        weights = _weights(misfit)
        # Rounding in the logs sets a floor under the noise.
        variance = max(1e-8, np.sum((weights * misfit) ** 2) / (len(misfit) - len(free) or 1))
        weighted = slopes * weights[:, None]
        spread = np.sqrt(variance * np.diag(np.linalg.inv(weighted.T @ weighted + 1e-12 * np.eye(len(free)))))
        errors = {i: float(error * constants[i].step) for i, error in zip(free, spread, strict=True)}
        moves = np.abs(values - start)
        # At a bound the misfit is no noise, and so no reason for doubt.
        doubtful = [
            i
            for i in free
            if moves[i] <= max(2 * errors[i], constants[i].step / 50) and values[i] != constants[i].slowest
        ]
        if not doubtful:
            return Fit(values, errors, reasons)
        weakest = min(doubtful, key=lambda i: moves[i] / errors[i])
        free.remove(weakest)
        reasons[weakest] = "the runs do not tell it from this value"
    return Fit(start, {}, reasons)


def _determined(
    constants: Sequence[Constant], start: Floats, residuals: Residuals
) -> tuple[list[int], dict[int, str]]:
    """In order, those with an effect that the ones before them cannot imitate."""
    _, slopes = _slopes(constants, start, range(len(constants)), residuals, share=1)
    free: list[int] = []
    reasons = {}
    for i, effect in enumerate(slopes.T):
        own = effect - slopes[:, free] @ np.linalg.lstsq(slopes[:, free], effect)[0] if free else effect
        if np.abs(effect).max() < _LEAST_EFFECT / 2:
            reasons[i] = "no run depends on it"
        elif np.linalg.norm(own) < max(_LEAST_EFFECT, 0.2 * float(np.linalg.norm(effect))):
            reasons[i] = "the runs do not tell it from the others"
        else:
            free.append(i)
    return free, reasons


def _slopes(
    constants: Sequence[Constant],
    values: Floats,
    free: Sequence[int],
    residuals: Residuals,
    share: float = 0.02,
) -> tuple[Floats, Floats]:
    """The residuals, and their change per step of each free constant. Efficiencies are probed downwards."""
    probes, moves = [values], []
    for i in free:
        step = share * constants[i].step
        moves.append(share if constants[i].unit or values[i] <= step else -share)
        probes.append(values.copy())
        probes[-1][i] += moves[-1] * constants[i].step
    misfit, *moved = residuals(probes)
    return misfit, np.column_stack([(r - misfit) / move for r, move in zip(moved, moves, strict=True)])


def _weights(misfit: Floats) -> Floats:
    weights: Floats = (1 + (misfit / _OUTLIER) ** 2) ** -0.25
    return weights


def _loss(misfit: Floats) -> float:
    return float(np.sum(np.sqrt(1 + (misfit / _OUTLIER) ** 2) - 1))


def _descend(constants: Sequence[Constant], start: Floats, free: list[int], residuals: Residuals) -> Floats:
    """Gauss-Newton on reweighted residuals. A constant that pushes against its bound sits the step out."""
    least, most, steps = np.array([(c.least, c.most, c.step) for c in constants])[free].T
    values = start.copy()
    for _ in range(_MOST_STEPS):
        misfit, slopes = _slopes(constants, values, free, residuals)
        weights = _weights(misfit)
        slopes, target = slopes * weights[:, None], -misfit * weights
        pull = slopes.T @ target
        slopes[:, ((values[free] <= least) & (pull < 0)) | ((values[free] >= most) & (pull > 0))] = 0
        move = np.linalg.lstsq(slopes, target, rcond=1e-6)[0] * steps
        for length in (1, 0.3, 0.1, 0.02):
            tried = values.copy()
            tried[free] = np.clip(values[free] + length * move, least, most)
            if (saved := _loss(misfit) - _loss(residuals([tried])[0])) > 0:
                values = tried
                break
        if saved < 1e-3 * _loss(misfit) + 1e-6:
            break
    return values

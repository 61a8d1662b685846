"""A Gaussian process as an Optuna sampler. Optuna's own needs PyTorch.

It imports the `tune` extra, so import it only when a search starts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.samplers import RandomSampler
from optuna.search_space import intersection_search_space
from optuna.trial import TrialState
from scipy import linalg, optimize, spatial, special, stats

from railwright.tuning.congestion.knobs import in_order

Floats = NDArray[np.float64]

_RANDOM_TRIALS = 12
_MOST_MODELLED = 200  # a fit takes the cube of this
_LEADERS, _CANDIDATES = 5, 500
_STEPS = (0.3, 0.1, 0.05)
"""How far candidates lie from the leaders in each round, as shares of a range."""


@dataclass(frozen=True)
class Kernel:
    """Matérn 5/2. A knob that does not matter gets a long length."""

    lengths: Floats
    signal: float
    noise: float
    """Variances."""


@dataclass(frozen=True)
class Space:
    """A place is a point of the unit cube, whose axes are the knobs' logarithms."""

    names: tuple[str, ...]
    least: Floats
    most: Floats


class GaussianSampler(RandomSampler):
    """Random at first, and then wherever the expected improvement is greatest."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._seed = seed
        self._kernel_by_count: dict[int, Kernel] = {}

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        if trial.number < _RANDOM_TRIALS:
            return {}
        ranges = intersection_search_space(study.get_trials(deepcopy=False))
        return {name: each for name, each in ranges.items() if not each.single()}

    def sample_relative(self, study: Any, trial: Any, search_space: dict[str, Any]) -> dict[str, Any]:
        if not search_space:
            return {}
        space = Space(tuple(search_space), *np.log([[r.low, r.high] for r in search_space.values()]).T)
        done = sorted(study.get_trials(False, [TrialState.COMPLETE]), key=lambda each: each.value)
        running = [t for t in study.get_trials(False, [TrialState.RUNNING]) if t.number < trial.number]
        # Ranks, since a few settings are many times worse than the rest and would hide all detail.
        y = special.ndtri(stats.rankdata([each.value for each in done]) / (len(done) + 1))
        tried, kept = _places_of(space, [*done, *running]), _modelled(len(done))
        x, y, pending = tried[kept], y[kept], tried[len(done) :]
        if len(done) not in self._kernel_by_count:  # one fit serves a batch
            self._kernel_by_count = {len(done): fit(x, y)}
        kernel = self._kernel_by_count[len(done)]
        # The batch's earlier trials are taken to end as predicted, which keeps this one away from them.
        x, y = np.vstack([x, pending]), np.append(y, predict(kernel, x, y, pending)[0])
        best = _most_promising(space, kernel, x, y, tried, np.random.default_rng([self._seed, trial.number]))
        return {name: int(value) for name, value in zip(space.names, _values(space, best)[0], strict=True)}


def _modelled(count: int) -> list[int]:
    """Of trials sorted by score: the best, and an even sample of the rest so that bad regions stay known."""
    half = _MOST_MODELLED // 2
    return [*range(min(count, half)), *range(half, count, max(1, (count - 1) // half))]


def _most_promising(
    space: Space, kernel: Kernel, x: Floats, y: Floats, tried: Floats, rng: np.random.Generator
) -> Floats:
    means, shape = predict(kernel, x, y, x)[0], (_CANDIDATES, len(space.names))
    leaders, candidates = x[np.argsort(means, kind="stable")[:_LEADERS]], rng.random(shape)
    for step in _STEPS:
        near = rng.choice(leaders, _CANDIDATES) + step * rng.standard_normal(shape)
        candidates = _places(space, _values(space, np.vstack([candidates, near])))
        promise = expected_improvement(*predict(kernel, x, y, candidates), means.min())
        # A repeat would come from the journal, and teach nothing.
        promise[spatial.distance.cdist(candidates, tried).min(axis=1) < 1e-9] = -1
        candidates = candidates[np.argsort(-promise, kind="stable")[:_LEADERS]]
        leaders = np.vstack([leaders[:_LEADERS], candidates])
    return candidates[:1]


def _values(space: Space, places: Floats) -> Floats:
    """What would really run: whole numbers, in range and in order."""
    drawn = np.round(np.exp(space.least + places.clip(0, 1) * (space.most - space.least)))
    ordered = in_order(dict(zip(space.names, drawn.T, strict=True)))
    return np.array([ordered[name] for name in space.names]).T


def _places(space: Space, values: Any) -> Floats:
    return np.asarray((np.log(values) - space.least) / (space.most - space.least))


def _places_of(space: Space, trials: list[Any]) -> Floats:
    ordered = (in_order(trial.params) for trial in trials)
    return _places(space, [[each[name] for name in space.names] for each in ordered])


def fit(x: Floats, y: Floats) -> Kernel:
    """The most probable kernel, for places in the unit cube and values of about unit variance."""
    usual = np.log([*[0.7] * x.shape[1], 1, 0.05])
    gaps = (x[:, None] - x) ** 2

    def cost(logs: Floats) -> tuple[float, Floats]:
        lengths, (signal, noise) = np.exp(logs[:-2]), np.exp(logs[-2:])
        far = np.sqrt(5 * gaps @ lengths**-2)
        shared = signal * _matern(far)
        factor = linalg.cho_factor(shared + noise * np.eye(len(y)))
        inverse = linalg.cho_solve(factor, np.eye(len(y)))
        weights = inverse @ y
        slope = (inverse - np.outer(weights, weights)) / 2
        by_length = np.tensordot(slope * signal * 5 / 3 * (1 + far) * np.exp(-far), gaps) / lengths**2
        gradient = np.append(by_length, [(slope * shared).sum(), noise * np.trace(slope)])
        prior = logs - usual  # log-normal, or a dozen trials would fit anything
        return y @ weights / 2 + np.log(factor[0].diagonal()).sum() + prior @ prior / 2, gradient + prior

    bounds = [(each - 4, each + 4) for each in usual]
    found = np.exp(optimize.minimize(cost, usual, jac=True, method="L-BFGS-B", bounds=bounds).x)
    return Kernel(found[:-2], found[-2], found[-1])


def predict(kernel: Kernel, x: Floats, y: Floats, at: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation of the value without its noise."""

    def covariance(places: Floats) -> Floats:
        far = np.sqrt(5) * spatial.distance.cdist(x / kernel.lengths, places / kernel.lengths)
        return kernel.signal * _matern(far)

    lower = linalg.cholesky(covariance(x) + kernel.noise * np.eye(len(y)), lower=True)
    solved = linalg.solve_triangular(lower, np.column_stack([y, covariance(at)]), lower=True)
    known, across = solved[:, 0], solved[:, 1:]
    return known @ across, np.sqrt(np.maximum(kernel.signal - (across**2).sum(axis=0), 1e-12))


def expected_improvement(mean: Floats, deviation: Floats, best: float) -> Floats:
    z = (best - mean) / deviation
    return np.asarray(deviation * (z * special.ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))


def _matern(far: Floats) -> Floats:
    return np.asarray((1 + far + far**2 / 3) * np.exp(-far))

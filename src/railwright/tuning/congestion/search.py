"""The search: propose in batches, try the finalists again, and judge the winner on seeds of its own."""

import math
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from railwright.errors import SearchError
from railwright.extras import extra
from railwright.tuning.congestion.knobs import Knob, Settings, draw
from railwright.tuning.study import Study
from railwright.tuning.workers import Measure

Run = dict[str, dict[str, Any]]
"""One setting on one seed: by pattern, its `time_us` and `counters`."""

SAMPLERS = ("gp", "tpe", "random")
_FINALISTS, _FINAL_SEEDS, _SEEDS_PER_SEARCH = 4, 2, 1000
_LOSS_WEIGHT, _FEW_PAUSES, _WORST = 5, 50, 100.0
_FAILURES_IN_A_ROW = 8


@dataclass(frozen=True)
class Bench:
    """Where settings are tried: the packet engine, or real hardware."""

    study: Study
    measure: Measure
    shared: Any
    patterns: tuple[str, ...]
    batch: int
    """Fixed, so that the proposals do not depend on the number of workers."""

    def run(
        self, asked: Sequence[tuple[Settings, int]], span: tuple[float, float], with_flows: bool = False
    ) -> list[Run | str]:
        """For each setting and seed, its results or why there are none."""
        points = [
            {"settings": settings, "seed": seed, "pattern": pattern, "with_flows": with_flows}
            for settings, seed in asked
            for pattern in self.patterns
        ]
        trials = iter(self.study.run(self.measure, self.shared, points, "Tuning congestion control", span))
        found: list[Run | str] = []
        for _ in asked:
            own = {pattern: next(trials) for pattern in self.patterns}
            error = next((trial.error for trial in own.values() if trial.result is None), None)
            found.append(error or {pattern: trial.result or {} for pattern, trial in own.items()})
        return found


@dataclass(frozen=True)
class Plan:
    trials: int
    seeds: int
    pause_weight: float
    sampler: str
    seed: int


@dataclass(frozen=True)
class Found:
    reference: Run
    """The baseline, on the search's seed."""
    tried: list[tuple[Settings, Run]]
    winner: Settings
    unseen_seeds: list[int]
    before: list[Run]
    after: list[Run]
    """Per unseen seed, like `before`. It is shorter if the winner failed on some."""


def total(run: Run, counter: str) -> float:
    return float(sum(result["counters"].get(counter, 0) for result in run.values()))


def time_us(run: Run) -> float:
    """The geometric mean, so that a long pattern does not outweigh a short one."""
    return statistics.geometric_mean(result["time_us"] for result in run.values())


def score(run: Run | str, baseline: Run, pause_weight: float) -> float:
    """Less is better, and the baseline has 0. Time lost on a pattern weighs more than time won on another."""
    if isinstance(run, str) or (total(run, "drops") and not total(baseline, "drops")):
        return _WORST
    # Pattern by pattern, or an incast's many pauses would hide new ones elsewhere.
    return statistics.fmean(_change(run[name], baseline[name], pause_weight) for name in baseline)


def _change(after: dict[str, Any], before: dict[str, Any], pause_weight: float) -> float:
    slower = math.log(after["time_us"] / before["time_us"])
    pauses, usual = (each["counters"].get("pfc_pauses", 0) + _FEW_PAUSES for each in (after, before))
    return max(slower, _LOSS_WEIGHT * slower) + pause_weight * math.log(pauses / usual)


def search(bench: Bench, knobs: tuple[Knob, ...], baseline: Settings, plan: Plan) -> Found:
    first = plan.seed * _SEEDS_PER_SEARCH
    final_seeds = range(first + 1, first + 1 + _FINAL_SEEDS)
    unseen_seeds = list(range(final_seeds.stop, final_seeds.stop + plan.seeds))
    searched = plan.trials / (plan.trials + (_FINALISTS + 1) * _FINAL_SEEDS + 2 * plan.seeds)
    chosen = (1 + searched) / 2

    [reference] = _required(bench.run([(baseline, first)], (0, 0)))
    tried = _explore(bench, knobs, reference, plan, searched)
    ranked = sorted(tried, key=lambda each: score(each[1], reference, plan.pause_weight))

    # DCQCN is chaotic, so the best of one seed is partly lucky.
    finalists = [settings for settings, _ in ranked[:_FINALISTS]]
    runs = bench.run(
        [(each, seed) for each in (*finalists, baseline) for seed in final_seeds], (searched, chosen)
    )
    references = _required(runs[-_FINAL_SEEDS:])
    scores = [
        score(ranked[i][1], reference, plan.pause_weight)
        + sum(score(runs[i * _FINAL_SEEDS + j], each, plan.pause_weight) for j, each in enumerate(references))
        for i in range(len(finalists))
    ]
    winner = finalists[scores.index(min(scores))]

    # In turns, against drift on real hardware; and the baseline last, which leaves it as it was.
    runs = bench.run(
        [(each, seed) for seed in unseen_seeds for each in (winner, baseline)], (chosen, 1), True
    )
    after = [run for run in runs[::2] if not isinstance(run, str)]
    return Found(reference, tried, winner, unseen_seeds, _required(runs[1::2]), after)


def _explore(
    bench: Bench, knobs: tuple[Knob, ...], reference: Run, plan: Plan, share: float
) -> list[tuple[Settings, Run]]:
    optuna, tried, failures = extra("optuna", "tune"), list[tuple[Settings, Run]](), list[str]()
    optimiser = _optimiser(optuna, plan)
    for done in range(0, plan.trials, bench.batch):
        asked = [optimiser.ask() for _ in range(min(bench.batch, plan.trials - done))]
        proposals = [draw(trial, knobs) for trial in asked]
        span = (share * done / plan.trials, share * (done + len(asked)) / plan.trials)
        runs = bench.run([(each, plan.seed * _SEEDS_PER_SEARCH) for each in proposals], span)
        for trial, settings, run in zip(asked, proposals, runs, strict=True):
            optimiser.tell(trial, score(run, reference, plan.pause_weight))
            if isinstance(run, str):
                failures.append(run)
            else:
                failures.clear()
                tried.append((settings, run))
        if len(failures) >= min(_FAILURES_IN_A_ROW, plan.trials):
            raise SearchError(
                f"{len(failures)} trials in a row failed; those that finished are kept. "
                f"The last said: {failures[-1]}"
            )
    return tried


def _optimiser(optuna: Any, plan: Plan) -> Any:
    verbosity, seed = optuna.logging.get_verbosity(), plan.seed % 2**32
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            if plan.sampler == "random":
                return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            if plan.sampler == "gp":
                extra("scipy", "tune")
                from railwright.tuning.congestion.gaussian import GaussianSampler

                return optuna.create_study(sampler=GaussianSampler(seed))
            # The liar keeps the trials of one batch apart.
            sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
            return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _required(runs: Sequence[Run | str]) -> list[Run]:
    for run in runs:
        if isinstance(run, str):
            raise SearchError(f"the file's own settings could not be measured: {run}")
    return [run for run in runs if not isinstance(run, str)]

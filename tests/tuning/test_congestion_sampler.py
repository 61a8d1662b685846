import math
import statistics

import numpy as np
import optuna
import pytest
from scipy import stats

from railwright.tuning.congestion import gaussian
from railwright.tuning.congestion.knobs import Knob, draw

THRESHOLDS = (Knob("kmin", 16, 3000, "KiB"), Knob("kmax", 32, 6000, "KiB"), Knob("pmax", 1, 100, "%"))
TEN = (*THRESHOLDS, *(Knob(f"knob{i}", 1, 1000, "") for i in range(7)))


def valley(settings):
    """Four knobs of the ten matter, and two of them only together."""
    a, b, c = (math.log(settings[f"knob{i}"]) for i in range(3))
    return 4 * (a - b - 1) ** 2 + (c - 5) ** 2 + math.log(settings["kmin"] / 400_000) ** 2


def proposals(sampler, knobs, cost, trials):
    study, tried = optuna.create_study(sampler=sampler), []
    for _ in range(trials // 4):
        batch = [study.ask() for _ in range(4)]
        tried += [draw(trial, knobs) for trial in batch]
        for trial, settings in zip(batch, tried[-4:], strict=True):
            study.tell(trial, cost(settings))
    return tried


def test_it_comes_far_closer_to_a_known_optimum_than_random_search():
    found, drawn = (
        statistics.median(min(map(valley, proposals(make(seed), TEN, valley, 60))) for seed in range(3))
        for make in (gaussian.GaussianSampler, optuna.samplers.RandomSampler)
    )
    assert found < drawn / 5


def test_the_seed_alone_decides_the_proposals():
    first, again, other = (proposals(gaussian.GaussianSampler(s), TEN, valley, 20) for s in (1, 1, 2))
    assert first == again
    assert first[-1] != other[-1]


@pytest.mark.parametrize("cost", [lambda each: -each["kmin"] * each["pmax"], lambda each: 100.0])
def test_a_corner_or_a_plain_gets_no_repeats_and_nothing_out_of_range(cost, monkeypatch):
    monkeypatch.setattr(gaussian, "_MOST_MODELLED", 16)  # as in a long search
    tried = proposals(gaussian.GaussianSampler(0), (*THRESHOLDS, Knob("fixed", 5, 5, "")), cost, 40)
    assert len({tuple(each.values()) for each in tried}) == 40
    assert all(32 * 1024 <= 2 * each["kmin"] <= each["kmax"] <= 6000 * 1024 for each in tried)


def test_the_fit_finds_the_noise_and_the_knob_that_matters():
    rng = np.random.default_rng(0)
    x, at = rng.random((120, 3)), rng.random((200, 3))
    y = np.sin(8 * x[:, 0]) + 0.1 * rng.standard_normal(120)
    kernel = gaussian.fit(x, y)
    assert kernel.noise**0.5 == pytest.approx(0.1, rel=0.25)
    assert kernel.lengths[1:].min() > 10 * kernel.lengths[0]
    mean, deviation = gaussian.predict(kernel, x, y, at)
    assert deviation.mean() < 0.1
    assert np.mean(abs(mean - np.sin(8 * at[:, 0])) < 2 * deviation) > 0.85


def test_expected_improvement_is_its_integral():
    [found] = gaussian.expected_improvement(np.array([0.3]), np.array([2.0]), -1)
    assert found == pytest.approx(stats.norm(0.3, 2).expect(lambda value: -1 - value, ub=-1))

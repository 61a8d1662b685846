"""A training step as bars, stage by stage."""

from dataclasses import dataclass

import numpy as np

from railwright.report.workloads.trace import spans_of
from railwright.workloads.training.simulate import TrainingResults

_WIDTH, _MARGIN, _ROW = 1120, 56, 20
_MOST_STAGES, _MOST_BARS = 16, 400


@dataclass(frozen=True)
class Bar:
    style: str
    x: float
    y: int
    width: float
    height: int


@dataclass(frozen=True)
class Gantt:
    bars: list[Bar]
    labels: list[tuple[int, str]]
    height: int
    width: int = _WIDTH


def draw(results: TrainingResults) -> Gantt:
    stages = np.unique(np.linspace(0, results.layout["pp"] - 1, _MOST_STAGES).round().astype(int)).tolist()
    scale, bars = (_WIDTH - _MARGIN) / results._step.time_s, list[Bar]()
    for row, stage in enumerate(stages):
        # Passes that would be thinner than a line are merged with their neighbours.
        for span in spans_of(results, stage, _MOST_BARS):
            is_transfer, width = span.kind == "data", span.duration_s * scale
            y, height = (row * _ROW + 13, 4) if is_transfer else (row * _ROW, 12)
            bars.append(
                Bar(span.kind, _MARGIN + span.start_s * scale, y, max(width - 0.4, 0.8 * width), height)
            )
    return Gantt(
        bars, [(row * _ROW + 11, f"stage {stage}") for row, stage in enumerate(stages)], len(stages) * _ROW
    )

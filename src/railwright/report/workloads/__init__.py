"""Workloads as sentences and tables, which the terminal and the page share."""

from collections.abc import Sequence

from railwright.planning import Plan
from railwright.report.labels import Rows
from railwright.report.workloads import goodput, inference, startup, storage, training
from railwright.report.workloads.parts import Section
from railwright.workloads.goodput.simulate import GoodputResults
from railwright.workloads.startup import StartupResults
from railwright.workloads.storage import StorageResults
from railwright.workloads.summary import Results
from railwright.workloads.training.simulate import TrainingResults


def section(results: Results) -> Section:
    match results:
        case TrainingResults():
            return training.section(results)
        case GoodputResults():
            return goodput.section(results)
        case StorageResults():
            return storage.section(results)
        case StartupResults():
            return startup.section(results)
    return inference.section(results)


def rows(plans: Sequence[Plan]) -> Rows:
    figures = [
        {k: v for r in plan.workloads.values() for k, v in section(r).figures.items()} for plan in plans
    ]
    return {title: [each.get(title, "–") for each in figures] for some in figures for title in some}

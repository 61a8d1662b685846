"""Which free nodes a job should take, in what order, and on which paths its flows should run."""

from railwright.tuning.placement.search import tune_placement

__all__ = ["tune_placement"]

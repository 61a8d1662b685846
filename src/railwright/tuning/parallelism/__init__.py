"""`tune parallelism`: the fastest layouts of a job that fit in memory."""

from railwright.tuning.parallelism.tune import tune_parallelism

__all__ = ["tune_parallelism"]

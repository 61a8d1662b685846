"""Synthetic histories of a job, each with a planted cause of a slowdown and a confounder."""

import numpy as np

CAUSES = ("errors", "congestion_notices", "pauses", "retransmissions", "compute", "span data")
_COUNTERS = CAUSES[:4]


def planted(seed, samples=60, slow=20):
    """The cause, and the arguments of `rank_origins`.

    A hidden load rises when the fault begins. It drives an innocent counter, and adds some compute.
    """
    random, cause = np.random.default_rng(seed), CAUSES[seed % len(CAUSES)]
    is_slow = np.arange(samples) >= samples - slow
    fault = is_slow * random.lognormal(0, 0.3, samples)
    load = is_slow * random.lognormal(0, 0.1, samples)

    def own(name):
        return (fault if name == cause else 0) + np.abs(random.normal(0, 0.08, samples))

    rates = {name: own(name) for name in _COUNTERS}
    rates["retransmissions"] += rates["errors"]
    rates["pauses"] += rates["congestion_notices"]
    parts = {
        "compute": 1 + 0.5 * own("compute") + 0.1 * load,
        "span data": 0.1 + 0.5 * own("span data"),
        "waiting": 0.5 * own("waiting"),
        "network": 0.2 + 0.5 * (own("network") + rates["retransmissions"] + rates["pauses"]),
    }
    on_the_way = {cause, {"errors": "retransmissions", "congestion_notices": "pauses"}.get(cause)}
    rates[random.choice([name for name in _COUNTERS if name not in on_the_way])] += load
    rates = {name: each * 10 ** random.uniform(0, 5) for name, each in rates.items()}
    return cause, {"parts_s": parts, "port_rates": rates, "is_slow": is_slow}


def most_correlated(parts_s, port_rates, is_slow):
    """The plain method, for comparison. The network is no origin while a counter may be."""
    step_s, series = sum(parts_s.values()), {**port_rates, **parts_s}
    return max(CAUSES, key=lambda name: np.corrcoef(series[name], step_s)[0, 1])

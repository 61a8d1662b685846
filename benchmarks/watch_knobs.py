"""How the simulated cluster answers to its NICs' settings: python -m benchmarks.watch_knobs"""

import numpy as np

from railwright.watch.simulated.runs import SEEDS, Knobs, rates_of

HOSTS = 4
SETTINGS = (
    {},
    {"rp_time_reset": 1000},
    {"rp_time_reset": 10_000},
    {"rp_min_dec_fac": 100},
    {"rp_time_reset": 50, "rp_ai_rate": 100, "rp_hai_rate": 500},
)


def per_s(knobs: Knobs, counter: str) -> np.ndarray:
    """Seeds by NICs."""
    runs = [rates_of(HOSTS, knobs, (), seed) for seed in range(SEEDS)]
    is_nic = [place.startswith("node") for place in runs[0].places]
    return np.array([run.per_s[is_nic, run.names.index(counter)] for run in runs])


def main() -> None:
    print("| Settings | A NIC sends, Gb/s | The slowest | Paused, ms a second |\n|---|--:|--:|--:|")
    for settings in SETTINGS:
        knobs = tuple(settings.items())
        gbps = per_s(knobs, "tx_prio3_bytes") * 8 / 1e9
        paused_ms = per_s(knobs, "rx_prio3_pause_duration").mean() / 1e3
        title = ", ".join(f"`{name}={value}`" for name, value in knobs) or "The defaults"
        print(f"| {title} | {gbps.mean():.0f} | {gbps.min():.0f} | {paused_ms:.1f} |")


if __name__ == "__main__":
    main()

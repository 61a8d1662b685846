"""What carries a link: copper, an active optical cable, or fibre between transceivers.

Reaches and loss budgets are the customary ones of IEEE 802.3's classes. Power and prices are estimates.
"""

import math
from dataclasses import dataclass

import numpy as np

from railwright.arrays import Floats, Ints, floats, ints
from railwright.cluster.deployment import Fibre

STOCK_M = floats([1, 1.5, 2, 2.5, 3, 5, 7, 10, 15, 20, 25, 30, 40, 50, 75, 100, 150, 200, 300, 400, 500])
FIBRE_S_PER_M = 5e-9


@dataclass(frozen=True)
class Medium:
    cable: str
    title: str
    reach_m: float
    optic: str = ""
    """The class of its transceivers, if they are parts of their own."""
    budget_db: float = math.inf
    loss_db_per_km: float = 0.0
    w_per_tbps: float = 0.0
    """At each end."""
    price_per_gbps: float = 0.0
    """Of each end."""
    price_per_m: float = 0.0


MEDIA = (
    Medium("cat6", "Cat 6 cable", 100, price_per_gbps=1, price_per_m=0.5),
    Medium("dac", "Passive copper cable", 5, price_per_gbps=0.15, price_per_m=25),
    Medium("aoc", "Active optical cable", 30, w_per_tbps=20, price_per_gbps=0.9, price_per_m=3),
    Medium("mmf", "Multimode fibre", 100, "sr", 2.3, 3.0, 21, 1.2, 4),
    Medium("smf", "Single-mode fibre", 500, "dr", 3.0, 0.5, 24, 1.6, 2),
    Medium("smf", "Single-mode fibre", 2e3, "fr", 4.0, 0.5, 26, 2.2, 2),
    Medium("smf", "Single-mode fibre", 10e3, "lr", 6.3, 0.4, 28, 3.5, 2),
    Medium("smf", "Single-mode fibre", 40e3, "er", 18.0, 0.4, 35, 12, 2),
    Medium("smf", "Single-mode fibre", math.inf, "zr", math.inf, 0.25, 50, 15, 2),
)
CAT6, DAC, AOC, FIRST_OPTIC = range(4)
AMPLIFIED = len(MEDIA) - 1
_SPAN_DB = 22.0  # what one amplifier makes up


def stock_lengths_m(length_m: Floats) -> Floats:
    """Up to the next length that is sold; long fibre is cut to 100 m."""
    longer = STOCK_M[np.minimum(np.searchsorted(STOCK_M, length_m - 1e-9), len(STOCK_M) - 1)]
    return np.where(length_m > STOCK_M[-1], np.ceil(length_m / 100 - 1e-9) * 100, longer)


def loss_db(medium: Ints, length_m: Floats, fibre: Fibre) -> Floats:
    per_km = floats([each.loss_db_per_km for each in MEDIA])[medium]
    return np.where(per_km, per_km * length_m / 1e3 + fibre.connectors * fibre.connector_loss_db, 0)


def amplifiers(loss: Floats, fibre: Fibre) -> Ints:
    """Along an amplified link, each way: one for every span."""
    return ints(np.ceil((loss + fibre.margin_db) / _SPAN_DB))


def cheapest_media(length_m: Floats, gbps: Floats, least: Ints, fibre: Fibre) -> Ints:
    """The first of `MEDIA`, from `least` on, that reaches and whose budget covers the loss and the margin."""
    chosen = np.full(len(length_m), AMPLIFIED, np.int32)
    # Faster lanes reach less far.
    reaches_m = {
        CAT6: np.where(gbps <= 10, 100, 0),
        DAC: np.select([gbps >= 400, gbps >= 200], [2, 3], 5),
        FIRST_OPTIC: np.where(gbps >= 400, 50, 100),
    }
    spare_db = fibre.connectors * fibre.connector_loss_db + fibre.margin_db
    for i, medium in reversed(list(enumerate(MEDIA))):
        fits = (length_m <= reaches_m.get(i, medium.reach_m)) & (least <= i)
        chosen[fits & (medium.loss_db_per_km * length_m / 1e3 + spare_db <= medium.budget_db)] = i
    return chosen

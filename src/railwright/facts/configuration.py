"""Files that say how a device should be, rather than how it is."""

from dataclasses import dataclass, field
from typing import Literal

from railwright.facts.base import Fact

EXPORT_MARK = "Written by railwright export"

Dialect = Literal["export", "placed", "json", "switch", "slurm"]


@dataclass(frozen=True, slots=True)
class Configuration(Fact):
    dialect: Dialect
    """`export` bears the mark, and `placed` only lies where `export` puts a file. `switch` is a running
    configuration, which hides defaults and holds more."""
    device: str
    """The one that it names, if any."""
    body: str = field(repr=False)
    """It may hold passwords, so `parse` does not print it."""

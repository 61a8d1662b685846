"""The `fabric.qos` section: traffic classes, ECN and PFC. fabric/qos.py turns it into a plan."""

from typing import Annotated, Literal

from pydantic import Field

from railwright.cluster.fields import (
    Count,
    Duration,
    DurationOrOff,
    Fraction,
    Name,
    Record,
    Size,
    SizeOrZero,
    Speed,
    Whole,
    one_of,
)

Marking = Literal["none", "ecn", "drop"]


class Ecn(Record):
    """The defaults are Cumulus Linux's thresholds for RoCE, and the HPCC simulator's probability."""

    kmin_bytes: SizeOrZero = Field(150_000, alias="kmin")
    """Nothing is marked while a queue is this short."""
    kmax_bytes: SizeOrZero = Field(1_500_000, alias="kmax")
    """Everything is marked above this."""
    pmax: Fraction = Field(0.2, le=1)
    """The share that is marked just below kmax."""

    def over(self, base: "Ecn") -> "Ecn":
        """With the keys that were left out taken from `base`."""
        return base.model_copy(update={name: getattr(self, name) for name in self.model_fields_set})


class Pfc(Record):
    xoff_bytes: Size | None = Field(None, alias="xoff")
    """A fixed threshold for pausing a link. The default is a dynamic one; see `alpha`."""
    xon_bytes: SizeOrZero | None = Field(None, alias="xon")
    """With xoff, the fixed threshold for resuming."""
    xon_offset_bytes: SizeOrZero = Field(19 << 10, alias="xon_offset")
    """Otherwise, how far below the threshold a link resumes."""
    headroom_bytes: SizeOrZero | None = Field(None, alias="headroom")
    """Per port and lossless class. The default holds all that can be on its way."""
    quanta: Count = Field(65535, le=65535)
    """The length of a pause, in 512 bit times. It is sent again halfway through."""
    watchdog_s: DurationOrOff = Field(0.2, alias="watchdog")
    """A switch's queue that is paused this long drops its packets. Or `off`."""
    restore_s: Duration | None = Field(None, alias="restore")
    """How long after the pause has ended it stops dropping. The default is the watchdog's time."""


class TrafficClass(Record):
    """Keys that are left out keep their defaults, or the values of the built-in class of that name."""

    priority: Whole | None = Field(None, le=7)
    dscp: Whole | None = Field(None, le=63)
    """What NICs write into its packets. The default is 8 times the priority."""
    lossless: bool | None = None
    strict: bool | None = None
    """Strict classes are served before all others, the highest priority first."""
    weight: Fraction | None = Field(None, ge=0.001, le=1000)
    """Its share of a busy link, among the classes that are not strict."""
    marking: Annotated[Marking, one_of(Marking)] | None = None
    """What happens between the ECN thresholds: packets are marked, or dropped (WRED)."""
    ecn: Ecn | None = None
    alpha: Fraction | None = Field(None, gt=0, le=128)


class Qos(Record):
    classes: dict[Name, TrafficClass] = Field(default_factory=dict, max_length=8)
    """By name. `training`, `cnp`, `control` and `default` are built in, and `storage` on a shared fabric."""
    ecn: Ecn = Field(default_factory=Ecn)
    ecn_speed_bytes_per_s: Speed | None = Field(None, alias="ecn_speed")
    """If given, ECN thresholds are for this speed, and in proportion on other links."""
    pfc: Pfc = Field(default_factory=Pfc)
    alpha: Fraction = Field(0.125, gt=0, le=128)
    """The dynamic threshold: a port's class may hold this many times the free shared buffer."""
    reserved_bytes: SizeOrZero = Field(4096, alias="reserved")
    """Per port and lossless class, outside the shared buffer."""
    credits_bytes: Size | None = Field(None, alias="credits")
    """InfiniBand: the buffer per port and class. The default keeps a link full."""

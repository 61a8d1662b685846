"""What the profiler's traces say about waiting."""

from collections.abc import Iterator

from railwright.doctor import needs
from railwright.doctor.case import Case, grouped
from railwright.doctor.rule import Hit, Unchecked, rule
from railwright.facts.job import Profile

_TRACES = needs.facts("traces of the PyTorch profiler", Profile)
_HTA = "https://github.com/facebookresearch/HolisticTraceAnalysis"


@rule("speed.straggler", _TRACES, _HTA, 30, ("slow",), "slow")
def straggler(case: Case) -> Iterator[Hit | Unchecked]:
    """The other ranks wait for one.

    A collective lasts until its last rank arrives, so the straggler is the one that spends the least time in
    them.
    """
    profiles = [profile for profile in case.of(Profile) if profile.collectives and profile.rank is not None]
    if case.of(Profile) and len(profiles) < 2:
        yield Unchecked("it needs the traces of at least two ranks")
    # Pipeline stages make different calls, so only ranks with equally many are compared.
    for alike in grouped(profiles, lambda profile: profile.collectives).values():
        typical = sorted(alike, key=lambda profile: profile.communication_us)[len(alike) // 2]
        for profile in alike:
            waited_us = typical.communication_us - profile.communication_us
            if profile.communication_us < typical.communication_us / 2 and waited_us > 0.1 * typical.span_us:
                summary = (
                    f"The others wait {waited_us / 1000:,.1f} ms for rank {profile.rank}, "
                    f"{waited_us / typical.span_us:.0%} of the trace."
                )
                yield Hit(
                    [profile, typical],
                    "",
                    summary,
                    "Look at its GPU's clocks, its data loading and its share of the work.",
                    settle="nvidia-smi -q -d PERFORMANCE, on its host",
                    places=(f"rank {profile.rank}",),
                )


@rule("speed.exposed-communication", _TRACES, _HTA, 5)
def exposed_communication(case: Case) -> Iterator[Hit]:
    """Communication is not hidden behind computation.

    The rank that waits least is judged, so that a straggler does not count. Above 30% of the trace is a
    warning.
    """
    if profiles := [profile for profile in case.of(Profile) if profile.span_us > 0 and profile.collectives]:
        best = min(profiles, key=lambda profile: profile.exposed_us / profile.span_us)
        if not best.exposed_us:
            return
        share = best.exposed_us / best.span_us
        summary = (
            f"Nothing is computed during {best.exposed_us / 1000:,.1f} ms of communication, "
            f"{share:.0%} of the trace."
        )
        yield Hit(
            [best],
            "",
            summary,
            "Overlap it with computation, or check the network with nccl-tests.",
            "warning" if share > 0.3 else "info",
            places=(f"rank {best.rank or 0}",),
        )

"""What the rules on hangs share: who waits for whom, and the words for ranks and calls."""

from collections.abc import Iterable, Iterator, Sequence

from railwright.doctor.case import Case, grouped, integer
from railwright.doctor.rule import Need
from railwright.facts.base import Event, Fact
from railwright.facts.job import Call, FlightRecord

RECORDER = "https://docs.pytorch.org/tutorials/unstable/flight_recorder_tutorial.html"
DUMPS = Need(
    "flight-recorder dumps, the watchdog's log or `ncclras`",
    lambda case: case.of(FlightRecord) or case.formats & {"pytorch-watchdog", "nccl-ras", "hccl-log"},
)
RERUN = (
    "rerun with TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, "
    "and give the dumps to the doctor"
)


def rank_places(ranks: Iterable[int]) -> tuple[str, ...]:
    return tuple(f"rank {rank}" for rank in ranks)


def listed(case: Case, ranks: Sequence[int]) -> str:
    names = [f"rank {rank}" + (f" ({home})" if (home := case.locate(rank)) else "") for rank in ranks[:4]]
    return " and ".join(names) + (f" and {len(ranks) - 4:,} more" if len(ranks) > 4 else "")


def named(case: Case, ranks: Sequence[int]) -> str:
    """To begin a sentence with."""
    return "R" + listed(case, ranks)[1:]


def call_words(case: Case, call: Call) -> str:
    title = next((t for record in case.waits.records.values() if (t := record.titles.get(call.group))), "")
    caller = f", called at {call.caller}" if call.caller else ""
    return (
        f"{call.operation} #{call.sequence} of process group "
        f"{call.group}{f' ({title})' if title else ''}{caller}"
    )


def records_of(case: Case, ranks: Iterable[int]) -> list[Fact]:
    return [case.waits.records[rank] for rank in ranks if rank in case.waits.records]


def awaited_ranks(case: Case) -> Iterator[tuple[Call, list[int], list[int], bool]]:
    """Calls that wait for ranks which themselves wait for nothing; or else for ranks that left no dump."""
    waits = case.waits
    if waits.mismatch:
        return
    awaited = sorted(case.waits.awaited.items(), key=lambda item: (item[0].is_p2p, item[0].created_ns))
    blamed: set[int] = set()
    for call, (ranks, late) in awaited:
        if idle := [
            rank for rank in late if waits.is_known(rank) and rank not in waits.blocked and rank not in blamed
        ]:
            blamed.update(idle)
            yield call, ranks, idle, True
    if not blamed and not waits.left_behind:
        # The call that the fewest unknown ranks could be holding up tells the most.
        unknown = [
            (call, ranks, late)
            for call, (ranks, late) in awaited
            if late and not any(map(waits.is_known, late))
        ]
        largest = max((len(ranks) for _, ranks, _ in unknown), default=0)
        yield from [(call, ranks, late, False) for call, ranks, late in unknown if len(ranks) == largest][:1]


def timeouts_of(case: Case) -> dict[str, dict[int, Event]]:
    """By process group and rank. Only the default group's ranks are those of the job."""
    groups = {
        e["global_rank"] or e["rank"]: e["group"] or e["local_group"]
        for e in case.events("progress")
        if e["enqueued"] != e["completed"]
    }
    found: dict[str, dict[int, Event]] = {}
    for event in case.events("timeout"):
        if (rank := integer(event["global_rank"] or event["rank"])) is not None:
            found.setdefault(
                groups.get(str(rank)) or event["group"] or event["local_group"] or "0", {}
            ).setdefault(rank, event)
    return found


def unread_dumps(case: Case) -> str:
    """Only a rank's last dump is judged, and an earlier one may be of another hang."""
    placed = (each for each in case.of(FlightRecord) if each.rank is not None)
    by_rank = grouped(placed, lambda each: (each.rank, each.is_railwright))
    for *earlier, last in by_rank.values():
        if other := next((each for each in earlier if each.is_whole and each.calls != last.calls), None):
            return (
                f"rank {last.rank} has dumps that differ, so {other.at.file} and its like were left out. "
                "Give one run at a time"
            )
    return ""

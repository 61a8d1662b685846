"""The doctor's hang rules, on the flight records that a job's ranks have handed over."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from railwright.doctor.case import Case, grouped
from railwright.doctor.diagnosis import RULES
from railwright.doctor.rule import Hit
from railwright.evidence.formats import pytorch, runtime
from railwright.evidence.text import Text
from railwright.facts.base import Fact, Origin
from railwright.facts.job import ON_HOST_MEMORY, FlightRecord, Rank
from railwright.watch.jobs.job import Job
from railwright.watch.jobs.messages import unpack_record
from railwright.watch.monitor.signs import Layer, Sign

MOST_READ = 128
_RULES = ("hang.mismatch", "hang.stuck-device", "hang.missing-rank", "hang.transport")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def record_facts(job: Job, records: Mapping[int, bytes]) -> list[Fact]:
    is_all_read = len(records) == len(job.records) and job.size <= MOST_READ
    return [fact for rank in sorted(records) for fact in _facts(job, rank, is_all_read)]


def _telling(records: Mapping[int, bytes]) -> Mapping[int, bytes]:
    """Of a large job: a few ranks from each call in which ranks stand, and more from the common ones."""
    if len(records) <= MOST_READ:
        return records
    crowds = sorted(grouped(records, lambda rank: records[rank].partition(b"\n")[0]).values(), key=len)
    ranks = (
        rank for crowd in crowds for rank in crowd[: max(4, MOST_READ * len(crowd) // len(records) // 2)]
    )
    return {rank: records[rank] for rank in islice(ranks, MOST_READ)}


def _facts(job: Job, rank: int, is_all_read: bool) -> list[Fact]:
    host = job.homes.get(rank, "")
    text = Text("", f"{host}'s agent", host)
    try:
        parsed = [
            fact
            for dump in unpack_record(job.records[rank])[:3]
            for parse in (pytorch.flight_recorder, runtime.flight_record)
            for fact in parse(text, dump)
            if isinstance(fact, FlightRecord)
        ]
    except _MALFORMED:
        return []
    facts: list[Fact] = []
    for record in parsed:
        # Gloo does not list its groups. And a rank whose record is merely unread must not seem to have none.
        groups = {"0": tuple(range(job.size)), **record.groups} if is_all_read else {}
        at = Origin(text.file, 0, f"rank {rank}: {record.at.text}", host)
        facts.append(replace(record, at=at, rank=rank, groups=groups))
    # It is the host that is known, and no device.
    return [*facts, Rank(Origin(text.file, 0, f"rank {rank}", host), rank, model=ON_HOST_MEMORY)]


def hang_signs(job: Job) -> Iterator[Sign]:
    facts = record_facts(job, records := _telling(job.records))
    case = Case(facts, set())
    for name in _RULES:
        try:
            hit = next((hit for hit in RULES[name].check(case) if isinstance(hit, Hit)), None)
        except _MALFORMED:
            continue
        if hit is None:
            continue
        ranks = [int(place[5:]) for place in hit.places if place.startswith("rank ")]
        homes = {rank: job.homes[rank] for rank in ranks if rank in job.homes}
        places = tuple(f"rank {rank} on {homes[rank]}" if rank in homes else f"rank {rank}" for rank in ranks)
        all_facts = list({id(fact): fact for fact in (*hit.facts, *facts)}.values())
        hit = replace(hit, facts=all_facts, places=places[:8] or (job.subject,))
        if len(records) < len(job.records):
            note = f"This is from {len(records):,} of the {len(job.records):,} ranks' records."
            hit = replace(hit, summary=f"{hit.summary} {note}")
        # No cable explains a program whose ranks make different calls.
        rule = replace(RULES[name], shows=None, explains=()) if name == "hang.mismatch" else RULES[name]
        hosts = tuple(sorted(set(homes.values()) or job.hosts))
        yield Sign(rule, hit, Layer.COLLECTIVE, job.stall_subject, hosts, job=job.name)

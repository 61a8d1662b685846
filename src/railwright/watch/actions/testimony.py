"""Whom to ask about a suspect, and whether what they say is enough to fence it."""

from collections.abc import Mapping, Sequence

from railwright.cluster.units import plural
from railwright.files.hostlists import compress
from railwright.watch.actions.judging import Verdict, place
from railwright.watch.actions.policy import Fence
from railwright.watch.actions.probes import Outcome
from railwright.watch.actions.standing import most_of

# One voice could be a host with a fault of its own.
_LEAST_WITNESSES = 2


def choose_witnesses(question: str, peers: Sequence[str], count: int) -> list[str]:
    """Evenly spread over the list, and so most likely over racks."""
    count, first = min(count, len(peers)), int(place(question, "") * len(peers))
    return [peers[(first + i * len(peers) // count) % len(peers)] for i in range(count)]


def over_cap(suspects: int, fenced: int, hosts: int, policy: Fence) -> str:
    """Why none of these suspects may be fenced; empty if they may. `fenced` counts other hosts."""
    if suspects + fenced <= (most := most_of(hosts, policy.cap)):
        return ""
    return (
        f"With {suspects:,} silent and {fenced:,} fenced, the cap of {plural(most, 'host')} would be passed. "
        "This may be a partition."
    )


def weigh(outcomes: Mapping[str, Outcome], asked: int) -> Verdict:
    """Good means that the host is confirmed to be gone. `outcomes` is by witness."""
    answered, up, silent = (
        [witness for witness, said in outcomes.items() if said == kind]
        for kind in ("answered", "up", "silent")
    )
    if answered:
        return Verdict(False, "Its agent answers its peers. Only the controller does not hear from it.")
    if up:
        return Verdict(False, "Its peers reach it. Only its agent has ended or is frozen.")
    if len(silent) < (needed := max(_LEAST_WITNESSES, asked // 2 + 1)):
        return Verdict(False, f"It takes {needed} peers to confirm that it is gone, and {len(silent)} did.")
    return Verdict(True, f"Its lease has lapsed, and {compress(sorted(silent))} cannot reach it.")

"""Why a group failed, in words that name the ranks."""

from collections.abc import Mapping

from railwright._transport import Failure
from railwright.errors import CommunicationError
from railwright.runtime.roster import Roster
from railwright.runtime.signatures import MEETING_CHANNEL, algorithm_of, described

# In the order of native/transport/wire.hpp.
CAUSES = ("unknown", "dead", "silent", "absent", "stalled", "mismatch", "mismatch", "malformed", "aborted")
_LENGTH = 6
OTHER_SECRET = "it does not have the same secret"


def explain(
    failure: Failure, roster: Roster, timeout_s: float, errors: Mapping[int, str], own_error: str = ""
) -> CommunicationError:
    """`errors` says why peers could not be dialled, and `own_error` why none could be let in."""
    ranks = [rank for rank in failure.ranks[: failure.count] if 0 <= rank < len(roster.cards)]
    who = ", ".join(map(roster.name_of, ranks)) or "a rank"
    if failure.count > len(ranks):
        who += f" and {failure.count - len(ranks):,} more"
    witness = roster.name_of(failure.witness % len(roster.cards))
    call = f"collective #{failure.sequence}"
    if failure.channel == MEETING_CHANNEL:
        call = "the making of a subgroup"
    elif failure.channel:
        call = f"message #{failure.sequence} with tag {failure.channel - 1}"
    waited = f"Timed out after {timeout_s:g} s, with {witness} in {call}, {described(failure.ours)}"
    dialling = next((f" Dialling it: {errors[rank]}." for rank in ranks if rank in errors), "")

    cause = CAUSES[failure.cause]
    match cause:
        case "dead" if any(errors.get(rank) == OTHER_SECRET for rank in ranks):
            message = f"{who} does not have the same secret as {witness}. Give every rank the same."
        case "dead":
            message = f"{who} has exited or closed the group, and {witness} needs it in {call}.{dialling}"
        case "silent":
            message = (
                f"{waited}: no answer from {who}. Look for a stopped process, a dead host or a cut.{dialling}"
            )
        case "absent":
            message = f"{waited}: {who} did not make that call. It is busy, or waits in another group."
        case "mismatch" if failure.cause == _LENGTH:
            message = (
                f"Mismatched calls in {call}: {who} and {witness} disagree about the length of a message "
                "between them. Check the counts, or the schedules."
            )
        case "mismatch" if failure.channel:
            ours, theirs = described(failure.ours), described(failure.theirs)
            message = f"Mismatched {call}: it is {theirs} on {who}, but {ours} on {witness}."
        case "mismatch":
            ours, theirs = described(failure.ours), described(failure.theirs)
            if ours == theirs:
                ours += f" by {algorithm_of(failure.ours)}"
                theirs += f" by {algorithm_of(failure.theirs)}"
            message = f"Mismatched calls in {call}: {who} called {theirs}, but {witness} called {ours}."
        case "malformed":
            message = f"{who} sent {witness} bytes that break the protocol."
        case "aborted":
            message = f"{who} has aborted the group."
        case _:
            message = f"{waited}: nothing comes from {who}, though it answers. Ranks may wait for each other."
    if cause == "mismatch":  # neither side knows which of them is right
        ranks = sorted({*ranks, failure.witness % len(roster.cards)})
    if own_error:
        message += f" This rank could not take a connection: {own_error}."
    job_ranks = tuple(roster.cards[rank].job_rank for rank in ranks)
    return CommunicationError(message[0].upper() + message[1:], cause, job_ranks)

"""The controller's gRPC service."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from railwright.errors import InputError, Problem, quoted
from railwright.watch.leader import Leader
from railwright.watch.options import ControllerOptions
from railwright.watch.plane.callers import Callers
from railwright.watch.plane.identity import TlsFolder
from railwright.watch.plane.intake import Intake, not_leading
from railwright.watch.plane.limits import Limits, Refused, overloaded
from railwright.watch.plane.listening import listening
from railwright.watch.plane.store import Deposed
from railwright.watch.wire.watch_pb2 import Reply, Request

_MAX_DETAILS = 6000  # gRPC drops a status of more than 8 KiB
_LIMITS = Limits()
_log = logging.getLogger("railwright.watch")


@asynccontextmanager
async def serving(
    options: ControllerOptions, leader: Callable[[], Leader | None], limits: Limits = _LIMITS
) -> AsyncIterator[str]:
    """Gives the address, with the port that was chosen if it was 0."""

    def receiver() -> Leader | None:
        if found := leader():
            found.behind_s = intake.behind_s
        return found

    tls = TlsFolder(options.tls, ("controller",)) if options.tls else None
    callers = Callers(limits, has_tls=bool(tls))
    intake, desk = Intake(receiver, callers, limits), _Desk(leader, callers, limits)
    async with listening(options.listen, tls, intake.stream, desk.operate) as address:
        yield address


class _Desk:
    """Operators' calls. They wait behind no batch."""

    def __init__(self, leader: Callable[[], Leader | None], callers: Callers, limits: Limits) -> None:
        self._leader, self._callers, self._limits = leader, callers, limits
        self._running: set[asyncio.Task[bytes | Refused]] = set()

    async def operate(self, data: bytes, context: Any) -> bytes:
        try:
            return await self._answer(data, context)
        except Refused as refusal:
            await context.abort(refusal.code, str(refusal))
            raise

    async def _answer(self, data: bytes, context: Any) -> bytes:
        usage = self._callers.operator(context).usage
        if len(self._running) >= self._limits.calls:
            raise overloaded("too many calls are running")
        if not (usage.messages.allows() and usage.bytes.allows(len(data))):
            raise overloaded("this caller asks too much")
        if (leader := self._leader()) is None:
            raise not_leading()
        if not data:
            return b""
        # A caller that hangs up must not stop a verb between storing a change and making it.
        task = asyncio.create_task(_outcome(leader, *_decoded(data)))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        if isinstance(outcome := await asyncio.shield(task), Refused):
            raise outcome
        return outcome


async def _outcome(leader: Leader, verb: str, arguments: dict[str, Any]) -> bytes | Refused:
    try:
        return Reply(result=json.dumps(await leader.operate(verb, arguments)).encode()).SerializeToString()
    except InputError as error:
        return _invalid(error.problems)
    except Deposed:
        return Refused(grpc.StatusCode.ABORTED, "it stopped leading")
    except Exception as error:
        _log.exception("The verb %s failed", quoted(verb))
        return Refused(grpc.StatusCode.INTERNAL, f"{quoted(verb)} failed: {quoted(error)}")


def _decoded(data: bytes) -> tuple[str, dict[str, Any]]:
    try:
        request = Request.FromString(data)
        if isinstance(arguments := json.loads(request.arguments or b"{}"), dict):
            return request.verb, arguments
    except (DecodeError, ValueError, RecursionError):
        pass
    raise _invalid([Problem("the request is not a verb with a JSON object")])


def _invalid(problems: Sequence[Problem]) -> Refused:
    shown: list[dict[str, str]] = []
    for problem in problems:
        fields = {key: text[: 1500 if text.isascii() else 150] for key, text in asdict(problem).items()}
        if len(json.dumps([*shown, fields])) > _MAX_DETAILS:
            shown.append({"message": f"and {len(problems) - len(shown):,} more"})
            break
        shown.append(fields)
    return Refused(grpc.StatusCode.INVALID_ARGUMENT, json.dumps(shown))

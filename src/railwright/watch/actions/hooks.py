"""Runs a site's own command about one host."""

import asyncio
import os
import re
import signal
import tempfile
from contextlib import suppress

from railwright.watch.actions.policy import PLACEHOLDER, Hook
from railwright.watch.actions.standing import Call

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_TAIL_BYTES, _DYING_S = 200, 5.0


async def run_hook(hook: Hook, call: Call) -> str:
    """Says how it went."""
    # Without a shell a name could still be an option, a path, or to Slurm a list or every node.
    if not _PLAIN_NAME.fullmatch(call.host) or call.host.upper() == "ALL":
        return "was not run: the host's name is not a plain one"
    reason = "railwright: " + re.sub(r"[^A-Za-z0-9.,:_-]+", " ", call.reason)[:200].strip()
    values = {"host": call.host, "event": call.event, "reason": reason}
    words = [PLACEHOLDER.sub(lambda match: values[match[1]], word) for word in hook.command]
    try:
        # A file, since a child that lingers would hold a pipe open.
        with tempfile.TemporaryFile() as errors:
            code = await _exit_code(words, errors.fileno(), hook.timeout_s)
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _TAIL_BYTES))
            said = errors.read(_TAIL_BYTES).decode(errors="replace").strip()
    except TimeoutError:
        return f"was killed after {hook.timeout_s:g} s"
    except OSError as error:
        return f"could not be run: {error.strerror}"
    return f"exited with {code}: {said}".removesuffix(": ") if code else "succeeded"


async def _exit_code(words: list[str], errors: int, timeout_s: float) -> int:
    nothing = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *words, stdin=nothing, stdout=nothing, stderr=errors, start_new_session=True
    )
    try:
        return await asyncio.wait_for(process.wait(), timeout_s)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError, TimeoutError):
                os.killpg(process.pid, signal.SIGKILL)
                await asyncio.wait_for(process.wait(), _DYING_S)

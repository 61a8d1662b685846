"""An all-gather on a board that may still hold the notes of an earlier job, attempt or `connect`.

Rank 0 posts a call with a fresh word. Each other rank answers with that word and a fresh one of its own, and
believes only a table that repeats its own. So no old note passes for a new one, and no clock is trusted.
"""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Any

from railwright.errors import InputError, bad_input
from railwright.runtime.launching.boards import Board
from railwright.runtime.meeting import Meeting, absent

Note = dict[str, Any]


def meet_at_board(board: Board, rank: int, size: int, timeout_s: float) -> Meeting:
    def exchange(own: bytes) -> list[bytes]:
        note = {"word": secrets.token_hex(8), "size": size, "card": own.decode()}
        notes = _answer(board, rank, note, timeout_s) if rank else _call(board, note, timeout_s)
        for other, theirs in enumerate(notes):
            if theirs["size"] != notes[0]["size"]:
                raise _sizes_differ(notes[0]["size"], other, theirs["size"])
        return [each["card"].encode() for each in notes]

    return Meeting(rank, size, exchange)


def polls(timeout_s: float) -> Iterator[None]:
    """Yields ever less often, until the time is up."""
    started = time.monotonic()
    yield
    while (waited_s := time.monotonic() - started) < timeout_s:
        time.sleep(min(0.0005 + waited_s / 10, 0.25))
        yield


def _call(board: Board, own: Note, timeout_s: float) -> list[Note]:
    notes, size, word = [own], own["size"], own["word"]
    _post(board, 0, {"call": word, "size": size})
    for _ in polls(timeout_s):
        while len(notes) < size and (note := _read(board, len(notes))).get("answers") == word:
            notes.append(note)
        if len(notes) == size:
            break
    else:
        raise absent(_silent(board, word, size) or [len(notes)], timeout_s)
    _post(board, 0, {"table": notes})
    # The table stays until all have taken their answers back: this process may be the store's server.
    reading = list(range(1, size))
    for _ in polls(timeout_s):
        while reading and _read(board, reading[-1]).get("answers") != word:
            reading.pop()
        if not reading:
            board.post(0, b"")
            return notes
    raise absent(reading[-1:], timeout_s)


def _answer(board: Board, rank: int, own: Note, timeout_s: float) -> list[Note]:
    answered: Note = {}
    for _ in polls(timeout_s):
        first = _read(board, 0)
        table = first.get("table")
        if isinstance(table, list) and table[rank : rank + 1] == [own]:
            board.post(rank, b"")
            return table
        if "call" in first and first != answered:
            answered, own = first, own | {"answers": first["call"]}
            _post(board, rank, own)
    if answered and answered.get("size") != own["size"]:
        raise _sizes_differ(answered.get("size"), rank, own["size"])
    # If all have answered, the call was an old one, or rank 0 has died since.
    raise absent((_silent(board, answered["call"], own["size"]) if answered else []) or [0], timeout_s)


def _silent(board: Board, word: str, size: int) -> list[int]:
    return [rank for rank in range(1, size) if _read(board, rank).get("answers") != word]


def _sizes_differ(first_size: object, rank: int, size: int) -> InputError:
    message = f"the size is {first_size} on rank 0, but {size} on rank {rank}"
    return bad_input(message, remedy="Give every rank the same.")


def _post(board: Board, rank: int, note: Note) -> None:
    board.post(rank, json.dumps(note).encode())


def _read(board: Board, rank: int) -> Note:
    try:
        note = json.loads(board.read(rank) or b"{}")
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        return {}
    return note if isinstance(note, dict) else {}

"""Where a rank learns of its collectives: PyTorch's flight recorders, and that of railwright's runtime.

Only what the job has loaded itself is looked at. All of this runs in the hook's thread.
"""

import math
import pickle
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

Json = dict[str, Any]

_CALLS_KEPT, _MOST_MEMBERS = 16, 1024
_ITEM_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}
_ITEM_BYTES |= {"ComplexDouble": 16, "ComplexFloat": 8}  # the rest have one byte
_ENTRY_KEYS = (
    *("process_group", "pg_id", "collective_seq_id", "p2p_seq_id", "profiling_name", "is_p2p"),
    *("state", "retired", "time_created_ns"),
)


class Busy(NamedTuple):
    """A time in which the rank was in a collective."""

    start_ns: int
    end_ns: int
    name: str
    size_bytes: int = 0
    is_exact: bool = False
    """It is one whole call. A sampled one may be several, or a part of one."""


class TorchRecorder:
    """Gloo records no time at which a call ended, and a whole dump holds the GIL for tens of milliseconds.

    So the groups' counts of calls begun and ended are sampled, which is cheap, and the sizes are read seldom.
    """

    def __init__(self, dump: Callable[[bool, bool, bool], bytes], is_gloo: bool) -> None:
        self.step_bytes = self.step_calls = 0
        self.moved_ns = 0
        """When a call last began or ended."""
        self.busy_group: str | None = None
        self._dump, self._is_gloo = dump, is_gloo
        self._raw, self._sampled_ns = b"", 0
        self._begun: dict[str, int] = {}
        self._ended: dict[str, int] = {}
        self._names: dict[str, str] = {}

    def sample(self, now_ns: int, stepped_ns: int) -> Iterator[Busy]:
        before, start_ns, self._sampled_ns = self.busy_group, self._sampled_ns or now_ns, now_ns
        middle_ns = (start_ns + now_ns) // 2
        if self._is_gloo and stepped_ns > start_ns:
            # Its two threads may end calls out of order, and its count then stays behind for good.
            self._ended |= self._begun
        if (raw := self._dump(False, False, False)) != self._raw:
            self._raw, self.moved_ns = raw, now_ns
            for group, status in pickle.loads(raw).get("pg_status", {}).items():
                self._begun[group] = int(status["last_enqueued_collective"])
                self._ended[group] = max(self._ended.get(group, 0), int(status["last_completed_collective"]))
        self.busy_group = next((g for g, begun in self._begun.items() if begun > self._ended[g]), None)
        for group, times_ns in ((before, (start_ns, middle_ns)), (self.busy_group, (middle_ns, now_ns))):
            if group is not None:
                yield Busy(*times_ns, self._names.get(group, "collective"))

    def learn_sizes(self, edges_ns: Sequence[int]) -> None:
        """From the middle one, by bytes, of the steps between these times."""
        entries = pickle.loads(self._dump(True, False, False)).get("entries", [])
        steps = [[e for e in entries if a <= e["time_created_ns"] < b] for a, b in pairwise(edges_ns)]
        # The oldest may have left the ring, wholly or in part.
        has_wrapped = bool(entries) and entries[0].get("record_id", 0) > 0
        oldest_ns = entries[0]["time_created_ns"] if has_wrapped else 0
        whole = [step for step, start_ns in zip(steps, edges_ns, strict=False) if start_ns >= oldest_ns]
        sized = sorted(((sum(map(_size_bytes, step)), step) for step in whole), key=lambda pair: pair[0])
        self.step_bytes, usual = sized[len(sized) // 2] if sized else (0, [])
        self.step_calls = len(usual)
        operations: dict[str, Counter[str]] = defaultdict(Counter)
        for entry in usual:
            operations[str(entry["pg_id"])][entry["profiling_name"].rpartition(":")[2]] += 1
        self._names = {g: "/".join(name for name, _ in n.most_common(2)) for g, n in operations.items()}

    def record(self) -> tuple[str, Json]:
        """The call that it is stuck in, and the dump, cut down to the calls around that."""
        dump = pickle.loads(self._dump(True, True, False))
        entries = dump.get("entries", [])
        is_done = [e["state"] == "completed" or (self._is_gloo and e["retired"]) for e in entries]
        first = is_done.index(False) if False in is_done else len(entries)
        if self._is_gloo and entries and all(is_done):
            self._ended |= self._begun
        kept = [_trimmed(entry) for entry in entries[max(0, first - _CALLS_KEPT) : first + _CALLS_KEPT]]
        # What Gloo writes here is of no group in particular.
        configs = {} if self._is_gloo else dump.get("pg_config", {})
        configs = {name: c for name, c in configs.items() if str(c["ranks"]).count(",") < _MOST_MEMBERS}
        stuck_in = "".join(
            f"{e['profiling_name']} {e['collective_seq_id']} {e['input_sizes'][:1]}"
            for e in entries[first : first + 1]
        )
        rest = {key: dump.get(key) for key in ("version", "pg_status")}
        return stuck_in, {"entries": kept, "pg_config": configs, **rest}


def torch_recorders() -> list[TorchRecorder]:
    c10d = sys.modules.get("torch._C._distributed_c10d")
    found = (("_dump_fr_trace", True), ("_dump_nccl_trace", False))
    return [TorchRecorder(getattr(c10d, name), is_gloo) for name, is_gloo in found if hasattr(c10d, name)]


def _size_bytes(entry: Json) -> int:
    """The larger of what goes in and what comes out, as nccl-tests counts."""
    return max(
        sum(
            math.prod(size) * _ITEM_BYTES.get(kind, 1)
            for size, kind in zip(entry[f"{side}_sizes"], entry[f"{side}_dtypes"], strict=False)
        )
        for side in ("input", "output")
    )


def _trimmed(entry: Json) -> Json:
    frames = [frame for frame in entry.get("frames", []) if "/torch/" not in frame["filename"]]
    inputs = {key: entry[key][:4] for key in ("input_sizes", "input_dtypes")}
    return {key: entry.get(key) for key in _ENTRY_KEYS} | inputs | {"frames": frames[:1]}


class OwnRecorder:
    """railwright's runtime records when each call began and ended."""

    def __init__(self) -> None:
        self.moved_ns = 0
        self.is_busy = False
        self._read_ns = 0

    def read(self, now_ns: int) -> list[Busy]:
        """The calls that have ended since the last time."""
        found, self.is_busy = [], False
        for group in _own_groups():
            for entry in reversed(group.engine.record()):
                if entry.channel:  # a message may be posted long before it is due
                    continue
                self.moved_ns = max(self.moved_ns, entry.created_ns, entry.finished_ns)
                if not entry.finished_ns:
                    self.is_busy |= not group.has_failed
                elif entry.finished_ns <= self._read_ns:
                    break
                elif entry.finished_ns <= now_ns:
                    found.append(_own_call(entry, len(group.roster.cards)))
        self._read_ns = now_ns
        return found

    def record(self) -> tuple[str, Json] | None:
        if not (open_groups := _own_groups()):
            return None
        from railwright.runtime import record

        groups, stuck_in = [record.group_record(group) for group in open_groups], ""
        for group in groups:
            pending = [call for call in group["calls"] if not call["finished_ns"]][:_CALLS_KEPT]
            done = [call for call in group["calls"] if call["finished_ns"]][-_CALLS_KEPT:]
            group["calls"], group["paths"] = done + pending, []
            stuck_in += "".join(f"{c['operation']} {c['sequence']} {c['arguments']}" for c in pending[:1])
        own = {key: groups[0][key] for key in ("rank", "host")}
        return stuck_in, {"format": record.FORMAT, "version": record.VERSION, **own, "groups": groups}


def _own_groups() -> list[Any]:
    return list(getattr(sys.modules.get("railwright.runtime.record"), "open_groups", ()))


def _own_call(entry: Any, ranks: int) -> Busy:
    from railwright.runtime.buffers import TYPES
    from railwright.runtime.signatures import operation_of

    name, bits = operation_of(entry.call), re.search(r"\d+", TYPES[entry.call.type])
    blocks = ranks if name in ("all_gather", "reduce_scatter", "all_to_all") else 1
    size_bytes = entry.call.count * blocks * (int(bits[0]) // 8 if bits else 1)
    return Busy(entry.created_ns, entry.finished_ns, name, size_bytes, is_exact=True)

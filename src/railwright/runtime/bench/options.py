"""What to measure, in the terms of nccl-tests."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec

from railwright.cluster.units import parse_size
from railwright.collectives.algorithms import ALGORITHMS
from railwright.collectives.schedule import Collective, collective_named
from railwright.errors import InputError, Problem, bad_input, choose, quoted

TYPES = {name: name for name in ("int8", "uint8", "int32", "uint32", "int64", "uint64")}
TYPES |= {"half": "float16", "float": "float32", "double": "float64", "bfloat16": "bfloat16"}
OPS = ("sum", "prod", "max", "min", "avg")
MAX_SIZES = 100_000
_USUAL_BYTES = 32 << 20
_MOST = 10**9
_RANGES = {
    "iters": (1, _MOST),
    "warmup_iters": (0, _MOST),
    "agg_iters": (1, 100_000),
    "run_cycles": (0, _MOST),
    "check": (0, _MOST),
    "blocking": (0, 3),
    "average": (0, 3),
}


@dataclass(frozen=True)
class Options:
    collective: Collective
    sizes_bytes: tuple[int, ...]
    types: tuple[str, ...]
    ops: tuple[str, ...]
    root: int | None
    """None takes each rank in turn."""
    algorithm: str | None
    iters: int
    warmup_iters: int
    agg_iters: int
    run_cycles: int
    check: int
    blocking: int
    average: int


def stepped_sizes(least: str | None, most: str | None, step: str, factor: int) -> list[int]:
    """Of -b, -e, -i and -f. A factor above 1 wins over the step."""
    last = None if most is None else _size(most, "-e")
    size = (
        _size(least, "-b") if least is not None else min(_USUAL_BYTES, _USUAL_BYTES if last is None else last)
    )
    last, step_bytes = max(size, _USUAL_BYTES) if last is None else last, _size(step, "-i")
    if size > last:
        raise bad_input(
            f"the first size, {size:,}, is above the last, {last:,}", remedy="Raise -e or lower -b."
        )
    if factor < 1 or (factor == 1 and not step_bytes):
        raise bad_input("the sizes do not grow", remedy="Give -f 2, or a step such as -i 1M.")
    sizes: list[int] = []
    while size <= last and len(sizes) <= MAX_SIZES:
        sizes.append(size)
        size = max(1, size * factor) if factor > 1 else size + step_bytes
    return sizes


def read_options(
    collective: str,
    sizes: Iterable[int | str] | int | str,
    datatype: str,
    op: str,
    root: int | str,
    algorithm: str | None,
    **counts: int,
) -> Options:
    if problems := [
        Problem(f"{quoted(counts[name])} is not a number from {least} to {most:,}", name)
        for name, (least, most) in _RANGES.items()
        if not isinstance(counts[name], int) or not least <= counts[name] <= most
    ]:
        raise InputError(*problems)
    name = collective_named(collective)
    listed = sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    sizes_bytes = tuple(_size(size, "sizes") for size in listed)
    if not 1 <= len(sizes_bytes) <= MAX_SIZES:
        raise bad_input(f"there must be from 1 to {MAX_SIZES:,} sizes", remedy="Try -f 2.")
    op = choose(op, (*OPS, "all"), "op")
    ops = (OPS if op == "all" else (op,)) if "reduce" in name else ("none",)
    if str(root) not in ("all", "-1") and not (str(root).isdecimal() and len(str(root)) < 10):
        raise bad_input(f"{quoted(root)} is neither a rank nor 'all'", "root")
    first = int(root) if str(root).isdecimal() else None
    algorithm = None if algorithm in (None, "auto") else choose(str(algorithm), ALGORITHMS, "algorithm")
    return Options(name, sizes_bytes, _types(datatype), ops, first, algorithm, **counts)


def _types(word: str) -> tuple[str, ...]:
    word = {numpy_name: name for name, numpy_name in TYPES.items()}.get(word, word)
    word, has_torch = choose(word, (*TYPES, "all"), "datatype"), find_spec("torch") is not None
    if word == "bfloat16" and not has_torch:
        raise bad_input("NumPy has no bfloat16", "datatype", "Install railwright[torch].")
    return tuple(name for name in TYPES if has_torch or name != "bfloat16") if word == "all" else (word,)


def _size(value: int | str, where: str) -> int:
    try:
        if (size_bytes := parse_size(value)) < 0:
            raise ValueError("a size cannot be negative")
    except ValueError as error:
        raise bad_input(str(error), where) from None
    return size_bytes

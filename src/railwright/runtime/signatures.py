"""What a call is, in the few numbers by which ranks compare their calls, and in words."""

from typing import NamedTuple

from railwright._transport import Signature
from railwright.collectives.algorithms import ALGORITHMS
from railwright.collectives.schedule import COLLECTIVES
from railwright.errors import bad_input, choose
from railwright.runtime.buffers import TYPES, Element

OPERATIONS = (*COLLECTIVES, "barrier", "uneven all_to_all", "send")
# The first four follow native/transport/reduce.hpp. Calls that only move data have the last.
REDUCTIONS = ("sum", "product", "min", "max", "average", "")
_ALGORITHMS = (*ALGORITHMS, "a schedule of its own", "")
MAX_TAG = 2**31 - 1
MEETING_CHANNEL = MAX_TAG + 2  # the channel of a tag is one more than the tag
_OTHER_WORDS = {"prod": "product", "avg": "average", "mean": "average"}


class Arithmetic(NamedTuple):
    """Which kernel does a reduction."""

    type: int
    reduction: int


def reduction_named(word: str) -> str:
    return choose(_OTHER_WORDS.get(word.lower(), word), REDUCTIONS[:-1], "op")


def arithmetic_for(element: Element, reduction: str) -> Arithmetic:
    name, kernel = element.name, "sum" if reduction in ("average", "") else reduction
    if not reduction:
        name = "uint8"
    elif name == "bool" and reduction != "average":
        name, kernel = "uint8", {"sum": "max", "product": "min"}.get(kernel, kernel)  # or, and
    elif kernel == "sum":
        name = {"complex64": "float32", "complex128": "float64"}.get(name, name)
    if name not in TYPES[: TYPES.index("bool")]:
        raise bad_input(f"there is no {reduction} of {element.name}", remedy="Convert the array first.")
    return Arithmetic(TYPES.index(name), REDUCTIONS.index(kernel))


def signature(
    operation: str, items: int, element: Element, reduction: str = "", root: int = 0, algorithm: str = ""
) -> Signature:
    is_known = element.name in TYPES
    return Signature(
        items if is_known else items * element.size_bytes,
        root,
        OPERATIONS.index(operation),
        TYPES.index(element.name if is_known else "other"),
        REDUCTIONS.index(reduction),
        _ALGORITHMS.index(algorithm),
    )


def _name(names: tuple[str, ...], code: int) -> str:
    return names[code] if code < len(names) else "?"


def operation_of(call: Signature) -> str:
    return _name(OPERATIONS, call.collective)


def arguments_of(call: Signature) -> str:
    """Such as "1024 float32, sum". For a collective with a block per rank, the count is that of one."""
    operation, kind = operation_of(call), _name(TYPES, call.type)
    if operation == "barrier":
        return ""
    parts = [f"{call.count} bytes" if kind == "other" else f"{call.count} {kind}"]
    if operation == "uneven all_to_all":
        parts = [kind]
    parts.append(_name(REDUCTIONS, call.reduction))
    if operation in ("broadcast", "reduce"):
        parts.append(f"root {call.root}")
    return ", ".join(filter(None, parts))


def algorithm_of(call: Signature) -> str:
    return _name(_ALGORITHMS, call.algorithm)


def described(call: Signature) -> str:
    arguments = arguments_of(call)
    if operation_of(call) == "send":  # which its receive must equal
        return arguments
    return f"{operation_of(call)}({arguments})" if arguments else operation_of(call)

"""The PyTorch backends. `import torch` loads this file by an entry point, so it must stay light."""

import sys
from typing import Any

FLAT, HIERARCHICAL = "railwright", "railwright-hierarchical"


def register() -> None:
    """Tell PyTorch the backends' names. Nothing else is loaded until a group asks for one."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend(FLAT, _create_flat, extended_api=True, devices=["cpu"])
        # Naming a device that has no backend yet, such as "npu", would make this one its default.
        devices = ["cpu", "cuda"]
        dist.Backend.register_backend(HIERARCHICAL, _create_hierarchical, extended_api=True, devices=devices)


def _create_flat(request: Any, options: object) -> object:
    return _creation(FLAT).flat_group(request, options)


def _create_hierarchical(request: Any, options: object) -> object:
    return _creation(HIERARCHICAL).hierarchical_group(request, options)


def _creation(name: str) -> Any:
    from railwright.errors import bad_input, quoted

    # PyTorch takes a backend that is written in Python for the whole group, and silently drops the others
    # of a mixed string. It does not pass that string on, so it is read from the function that calls us.
    asked = str(sys._getframe(2).f_locals.get("backend", name)).lower()
    if ":" in asked and asked != f"cpu:{name}":
        raise bad_input(
            f"the backend {quoted(asked)} cannot be made, since {name} takes a whole group",
            remedy=f"Start the native backend, and add dist.new_group(backend={name!r}).",
        )
    try:
        from railwright.runtime.pytorch import creation
    except ImportError as error:
        raise bad_input(
            f"the backend {name} cannot be loaded: {error}", remedy="It needs Linux, and a full install."
        ) from error
    return creation

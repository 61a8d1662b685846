"""Records as the plain data that JSON holds."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def public_fields(value: Any) -> Any:
    """A record's public fields, under their own names."""
    if is_dataclass(value):
        return {f.name: public_fields(getattr(value, f.name)) for f in fields(value) if f.name[0] != "_"}
    if isinstance(value, dict):
        return {key: public_fields(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return list(map(public_fields, value))
    return value.item() if isinstance(value, np.generic) else value

"""Every bound that the source states for a key is in force."""

import pytest

import railwright as rw
from railwright.cluster.fields import Record


def records(base=Record):
    rw.cluster_schema()  # which loads them all
    for each in base.__subclasses__():
        yield each
        yield from records(each)


def test_no_bound_is_hidden_by_that_of_the_keys_type():
    """pydantic keeps only the last bound of a kind, which is the type's and not the key's own."""
    fields = {f"{r.__name__}.{name}": field for r in records() for name, field in r.model_fields.items()}
    assert len(fields) > 200
    for name, field in fields.items():
        for kind in ("ge", "gt", "le", "lt"):
            assert len({getattr(bound, kind) for bound in field.metadata if hasattr(bound, kind)}) < 2, name


@pytest.mark.parametrize(
    "setting", ["node.pcie.generation=2", "fabric.switch.ports=1", "fabric.dcqcn.rp_gd=9"]
)
def test_a_value_below_its_bound_is_refused(setting):
    with pytest.raises(rw.InputError, match="at least"):
        rw.load_cluster({"nodes": 2, "node": "dgx-h100"}, [setting])

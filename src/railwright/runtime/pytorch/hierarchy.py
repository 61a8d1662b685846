"""Collectives in three stages: inside each sub-cluster, over the lanes between them, and inside again.

The calls block, and have the communicator's arguments. A buffer is cut into one share for each lane.
"""

from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

from railwright.runtime.buffers import Array
from railwright.runtime.communicator import Communicator
from railwright.runtime.pytorch.bridge import Bridge

_Op = dist.ReduceOp
_NATIVE_OPS = {"sum": _Op.SUM, "product": _Op.PRODUCT, "min": _Op.MIN, "max": _Op.MAX}


class Hierarchy:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge, self.rank, self.size = bridge, bridge.members.rank, bridge.members.size

    def all_reduce(self, array: Array, out: Array, op: str) -> None:
        flat = _flat(array) if out is array else _copy(array)
        self._reduce_inside(flat, op)
        self._cross(flat, lambda lane, share: lane.all_reduce(share, op=_combining(op, share)), op)
        self._share_inside(flat)
        _store(out, flat)

    def broadcast(self, array: Array, root: int) -> None:
        bridge, flat = self.bridge, _flat(array)
        if root in bridge.mates:
            bridge.wait_inside([self._native_broadcast(flat, bridge.mates.index(root))], is_cpu=flat.is_cpu)
        self._spread(flat, bridge.cluster_of(root))
        _store(array, flat)

    def reduce(self, array: Array, out: Array, root: int, op: str) -> None:
        self._collect(flat := _copy(array), self.bridge.cluster_of(root), op)
        if root == self.rank:
            _store(out, flat)

    def all_gather(self, array: Array, out: Array) -> None:
        bridge, own = self.bridge, _copy(array)
        rows = _flat(out).view(self.size, len(own))
        blocks = [own.new_empty(len(cluster) * len(own)) for cluster in bridge.clusters]
        if len(own):
            work = bridge.native._allgather_base(_bytes(blocks[bridge.home]), _bytes(own))
            bridge.wait_inside([work], is_cpu=own.is_cpu)
        for number, (cluster, block) in enumerate(zip(bridge.clusters, blocks, strict=True)):
            self._spread(block, number)
            for rank, row in zip(cluster, block.view(len(cluster), len(own)), strict=True):
                rows[rank] = row
        _store(out, rows)

    def reduce_scatter(self, array: Array, out: Array, op: str) -> None:
        rows = _flat(array).view(self.size, out.numel())
        blocks = [rows[cluster] for cluster in self.bridge.clusters]
        for number, block in enumerate(blocks):
            self._collect(block.view(-1), number, op)
        _store(out, blocks[self.bridge.home][self.bridge.mates.index(self.rank)])

    def all_to_all(self, array: Array, out: Array, sent: Sequence[int], received: Sequence[int]) -> None:
        """Counts are of items. What leaves the sub-cluster goes straight to its rank."""
        bridge, mates, inside = self.bridge, self.bridge.mates, set(self.bridge.mates)
        pieces, flat, item_bytes = _flat(array).split(list(sent)), _flat(out), array.element_size()
        near = flat.new_empty(sum(received[rank] for rank in mates))
        work = bridge.native.alltoall_base(
            _bytes(near),
            _bytes(torch.cat([pieces[rank] for rank in mates])),
            [received[rank] * item_bytes for rank in mates],
            [sent[rank] * item_bytes for rank in mates],
        )
        far_sent, far_received = (
            [0 if rank in inside else count for rank, count in enumerate(counts)]
            for counts in (sent, received)
        )
        leaving = torch.cat([piece[:count] for piece, count in zip(pieces, far_sent, strict=True)]).cpu()
        far = bridge.everyone.all_to_all(leaving, send_counts=far_sent, receive_counts=far_received)
        bridge.wait_inside([work], is_cpu=flat.is_cpu)
        arrived = dict(enumerate(far.split(far_received)))
        arrived.update(zip(mates, near.split([received[rank] for rank in mates]), strict=True))
        for rank, place in enumerate(flat.split(list(received))):
            place.copy_(arrived[rank])
        _store(out, flat)

    def barrier(self) -> None:
        self.all_reduce(token := torch.zeros(1, dtype=torch.uint8), token, "max")

    def _collect(self, flat: Array, cluster: int, op: str) -> None:
        """Leave the reduction on the ranks of one sub-cluster, and spoil the others' buffers."""
        self._reduce_inside(flat, op)
        self._cross(flat, lambda lane, share: lane.reduce(share, root=cluster, op=_combining(op, share)), op)
        if cluster == self.bridge.home:
            self._share_inside(flat)

    def _spread(self, flat: Array, cluster: int) -> None:
        """Give everybody what the ranks of one sub-cluster hold."""
        self._cross(flat, lambda lane, share: lane.broadcast(share, root=cluster))
        if cluster != self.bridge.home:
            self._share_inside(flat)

    def _cross(self, flat: Array, call: Callable[[Communicator, Array], object], op: str = "") -> None:
        bridge = self.bridge
        if bridge.lane is None:
            return
        share = flat.tensor_split(len(bridge.porters))[bridge.lane_number]
        call(bridge.lane, staged := share.cpu())
        if op == "average":
            staged.div_(self.size, rounding_mode=None if staged.is_floating_point() else "trunc")
        _store(share, staged)

    def _reduce_inside(self, flat: Array, op: str) -> None:
        works = []
        for porter, share in self._shares(flat):
            opts = dist.ReduceOptions()
            opts.rootRank, opts.reduceOp = porter, _NATIVE_OPS[_combining(op, share)]
            works.append(
                self.bridge.native.reduce([_bytes(share) if share.dtype is torch.bool else share], opts)
            )
        self.bridge.wait_inside(works, is_cpu=flat.is_cpu)

    def _share_inside(self, flat: Array) -> None:
        works = [self._native_broadcast(share, porter) for porter, share in self._shares(flat)]
        self.bridge.wait_inside(works, is_cpu=flat.is_cpu)

    def _native_broadcast(self, flat: Array, root: int) -> object:
        opts = dist.BroadcastOptions()
        opts.rootRank = root
        return self.bridge.native.broadcast([_bytes(flat)], opts)

    def _shares(self, flat: Array) -> list[tuple[int, Array]]:
        """Those that need a native call, each with its porter."""
        porters = self.bridge.porters
        shares = zip(porters, flat.tensor_split(len(porters)), strict=True)
        return [(porter, share) for porter, share in shares if len(share) and len(self.bridge.mates) > 1]


def _combining(op: str, tensor: Array) -> str:
    if tensor.dtype is torch.bool:
        return {"sum": "max", "product": "min"}.get(op, op)
    return "sum" if op == "average" else op


def _flat(tensor: Array) -> Array:
    return tensor.detach().contiguous().view(-1)


def _copy(tensor: Array) -> Array:
    return tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)


def _bytes(flat: Array) -> Array:
    """Native backends move bytes of any type, but do not know every type."""
    # A tensor of one item or none counts as contiguous whatever its stride, but `view` wants 1.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def _store(out: Array, values: Array) -> None:
    if out.data_ptr() != values.data_ptr():
        out.copy_(values.view(out.shape))

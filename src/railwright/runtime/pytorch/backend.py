"""The process group: PyTorch's calls, under the names by which its Python and its C++ look for them."""

import atexit
import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from railwright.errors import bad_input
from railwright.runtime.buffers import Array
from railwright.runtime.communicator import Communicator
from railwright.runtime.pytorch import forms
from railwright.runtime.pytorch.forms import OP_NAMES, Begun
from railwright.runtime.pytorch.joining import Membership
from railwright.runtime.pytorch.queueing import Queued
from railwright.runtime.pytorch.work import FINISHED, Pending, Work, Worker
from railwright.runtime.record import PathCounters

Tensors = list[Array]

# How long destroy_process_group waits for calls that the caller has not waited for.
_LINGER_S = 5
_DEFAULTS = dist.AllreduceOptions()
_open: list["Backend"] = []


class Backend(dist.ProcessGroup):  # type: ignore[misc]
    def __init__(
        self,
        backend_name: str,
        members: Membership,
        calls: Communicator | Queued,
        under_way: Iterable[Pending],
    ) -> None:
        """`under_way` is a live view of the calls that may not be done."""
        super().__init__(members.rank, members.size)
        self._backend_name, self._store, self._name, self._description = backend_name, members.store, "", ""
        self._calls: Any = calls
        self._worker = Worker()
        self._under_way = under_way
        _open.append(self)

    def paths(self) -> list[PathCounters]:
        """What each of railwright's paths has carried for this group."""
        return list(self._calls.paths())

    def allreduce(self, tensors: Tensors, opts: Any = _DEFAULTS, op: Any = None) -> Work:
        if type(opts) is not dist.AllreduceOptions or op is not None or type(tensors) is not list:
            return self.allreduce(_listed(tensors), _reducing(opts if op is None else op))
        tensor, name = _single(tensors), OP_NAMES.get(hash(opts.reduceOp))
        if name and not opts.asyncOp and not tensor.is_sparse:
            self._calls.all_reduce(tensor, op=name)
            return FINISHED
        if name == "sum" and tensor.is_sparse:
            forms.sum_sparse(self._calls, tensor)
            return self._end(Begun([]), tensors, opts)
        return self._end(forms.reduce(self._for(opts), tensor, opts.reduceOp), tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = _DEFAULTS) -> Work:
        return self._end(forms.all_reduce_list(self._for(opts), tensors, opts.reduceOp), tensors, opts)

    def broadcast(self, tensors: Tensors, opts: Any = 0, root: int | None = None) -> Work:
        tensors = _listed(tensors)
        if isinstance(opts, int):
            root, opts = opts if root is None else root, _DEFAULTS
        else:
            root = opts.rootRank
        return self._end(Begun([self._for(opts).broadcast(_single(tensors), root=root)]), tensors, opts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        begun = forms.reduce(self._for(opts), _single(tensors), opts.reduceOp, opts.rootRank)
        return self._end(begun, tensors, opts)

    def allgather(self, outputs: list[Any], tensors: Tensors, opts: Any = _DEFAULTS) -> Work:
        if isinstance(tensors, torch.Tensor):
            outputs, tensors = [outputs], [tensors]
        begun = forms.all_gather_list(self._for(opts), _single(outputs), _single(tensors))
        return self._end(begun, outputs[0], opts)

    def allgather_coalesced(self, outputs: list[Tensors], tensors: Tensors, opts: Any = _DEFAULTS) -> Work:
        """`outputs` has a list for each rank."""
        if any(len(of_rank) != len(tensors) for of_rank in outputs):
            raise bad_input(f"all_gather_coalesced needs {len(tensors)} outputs for each rank")
        begun = [
            forms.all_gather_list(self._for(opts), [of_rank[place] for of_rank in outputs], tensor)
            for place, tensor in enumerate(tensors)
        ]
        return self._end(forms.together(begun), [each for of_rank in outputs for each in of_rank], opts)

    def all_gather_single(self, output: Array, tensor: Array, opts: Any = _DEFAULTS) -> Work:
        return self._end(Begun([self._for(opts).all_gather(tensor, output)]), [output], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, tensors: Tensors, opts: Any = _DEFAULTS) -> Work:
        parts = [self._for(opts).all_gather(*pair) for pair in zip(tensors, outputs, strict=True)]
        return self._end(Begun(parts), outputs, opts)

    def reduce_scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Any = _DEFAULTS) -> Work:
        begun = forms.reduce_scatter_list(self._for(opts), _single(outputs), _single(tensors), opts.reduceOp)
        return self._end(begun, outputs, opts)

    def reduce_scatter_single(self, output: Array, tensor: Array, opts: Any = _DEFAULTS) -> Work:
        return self._end(forms.reduce_scatter(self._for(opts), output, tensor, opts.reduceOp), [output], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, tensors: Tensors, opts: Any = _DEFAULTS
    ) -> Work:
        pairs = zip(outputs, tensors, strict=True)
        begun = [forms.reduce_scatter(self._for(opts), *pair, opts.reduceOp) for pair in pairs]
        return self._end(forms.together(begun), outputs, opts)

    def alltoall(self, outputs: Tensors, tensors: Tensors, opts: Any = _DEFAULTS) -> Work:
        return self._end(forms.all_to_all_list(self._for(opts), outputs, tensors), outputs, opts)

    def all_to_all_single(
        self, output: Array, tensor: Array, received: list[int], sent: list[int], opts: Any = _DEFAULTS
    ) -> Work:
        return self._end(forms.all_to_all(self._for(opts), output, tensor, received, sent), [output], opts)

    def gather(self, outputs: list[Tensors], tensors: Tensors, opts: Any) -> Work:
        listed = _single(outputs) if outputs else []
        return self._end(forms.gather(self._for(opts), listed, _single(tensors), opts.rootRank), listed, opts)

    def scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Any) -> Work:
        listed = _single(tensors) if tensors else []
        begun = forms.scatter(self._for(opts), _single(outputs), listed, opts.rootRank)
        return self._end(begun, outputs, opts)

    def barrier(self, opts: Any = _DEFAULTS) -> Work:
        if opts.asyncOp or opts.timeout <= timedelta(0):
            return self._end(Begun([self._for(opts).barrier()]), [], opts)
        Work([self._calls.start.barrier()], [], None, None).wait(opts.timeout)
        return FINISHED

    def send(self, tensors: Tensors, to: int, tag: int = 0) -> Work:
        return Work([self._calls.start.send(_single(tensors), to, tag=tag)], tensors, None, None)

    def recv(self, tensors: Tensors, source: int, tag: int = 0) -> Work:
        return Work([self._calls.start.receive(_single(tensors), source, tag=tag)], tensors, None, None)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise bad_input("railwright cannot receive from any rank", remedy="Name the sender with `src`.")

    # Their names before PyTorch 2.13.
    _allgather_base, allgather_into_tensor_coalesced = all_gather_single, all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def shutdown(self) -> None:
        Work(list(self._under_way), [], None, None).settle(_LINGER_S)
        self._close()

    def abort(self) -> None:
        if self in _open:
            self._calls.abort()
        self._close()

    # PyTorch keeps these in the C++ backends of a group, and this one has none.
    def getBackendName(self) -> str:
        return self._backend_name

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Any:
        return self._store

    def _for(self, opts: Any) -> Any:
        return self._calls.start if opts.asyncOp else self._calls

    def _end(self, begun: Begun, outputs: Tensors, opts: Any) -> Work:
        if not opts.asyncOp:
            if begun.finish:
                with torch.no_grad():
                    begun.finish()
            return FINISHED
        work = Work(begun.parts, outputs, begun.finish, self._worker)
        if begun.finish:  # the outputs must be filled even if nobody waits
            self._worker.add(work.settle)
        return work

    def _close(self) -> None:
        if self in _open:
            _open.remove(self)
            self._calls.close()
            self._worker.stop()


def _listed(tensors: Any) -> Tensors:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _single(listed: list[Any]) -> Any:
    if len(listed) != 1:
        raise bad_input(f"railwright takes one tensor from each rank, not {len(listed)}")
    return listed[0]


def _reducing(choice: Any) -> Any:
    """The options that a short form such as `group.allreduce(tensor, op)` stands for."""
    if isinstance(choice, dist.AllreduceOptions):
        return choice
    opts = dist.AllreduceOptions()
    opts.reduceOp = choice
    return opts


@atexit.register
def _close_all() -> None:
    """A thread that is still inside PyTorch when the interpreter ends would abort the process."""
    for backend in _open[::-1]:
        backend._close()


os.register_at_fork(after_in_child=_open.clear)

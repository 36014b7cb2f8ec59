"""What a CUDA graph does, on a CPU: the same kernels on the same memory, and no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_READS_BACK = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Tape:
    """A `Recorder`. It refuses what a capture would: a value read back, or one sent over."""

    def __init__(self):
        self.recordings = self.replays = 0

    def record(self, work):
        work()  # a compiler's first call is no part of a graph
        with _Listener() as listener:
            work()
        self.recordings += 1

        @torch.no_grad()
        def replay():
            self.replays += 1
            for kernel, args, kwargs, results in listener.calls:
                for held, new in zip(results, _tensors(kernel(*args, **kwargs)), strict=True):
                    if held.data_ptr() != new.data_ptr():
                        held.data.copy_(new)

        return replay


class _Listener(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel is torch.ops.aten.index.Tensor:  # only a mask gives it an unknown shape
            assert all(index.dtype != torch.bool for index in _tensors(args[1]))
        else:
            assert not _READS_BACK & set(kernel.tags), f"{kernel} would wait for the device"
        assert kernel is not torch.ops.aten.lift_fresh.default, "a value would come from the host"
        results = kernel(*args, **kwargs or {})
        if kernel.namespace in ("aten", "mkldnn") and torch.Tag.inplace_view not in kernel.tags:
            self.calls.append((kernel, args, kwargs or {}, _tensors(results)))
        return results


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]

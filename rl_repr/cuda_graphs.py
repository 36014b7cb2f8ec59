"""Recording a step's kernels once, and replaying them without Python."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from rl_repr.experience import Clips

torch.export.register_dataclass(Clips)

# Optimisers, compilers and cuDNN set themselves up in these, which a graph must not repeat.
WARM_UP_CALLS = 3


class Recorder(Protocol):
    def warm_up(self, work: Callable[[], Any]) -> Any:
        """Do the work, where it will later be recorded."""

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Returns what repeats the work's kernels, on the same memory. It has not run yet."""


class CudaRecorder:
    """Its graphs share their memory, since each one's results are copied out at once."""

    def __init__(
        self, optimizers: Iterable[torch.optim.Optimizer], generators: Iterable[torch.Generator]
    ) -> None:
        self._groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        self._generators = list(generators)
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def warm_up(self, work: Callable[[], Any]) -> Any:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.synchronize()
        return result

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        gc.collect()  # an earlier learner's graph must not be freed in mid-recording
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            graph.register_generator_state(generator)
        self._allow_capture(True)
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
            work()
        self._allow_capture(False)
        return graph.replay

    def _allow_capture(self, allowed: bool) -> None:
        """Fused Adam is the same either way, but warns of any plain step while this is on."""
        for group in self._groups:
            group["capturable"] = allowed


class Replayed:
    """A step with one recording for each set of tensor shapes and other arguments.

    Every call makes exactly one real step, the warm-up's too. The step returns fp32 tensors.
    """

    def __init__(self, step: Callable[..., Any], recorder: Recorder) -> None:
        self._step, self._recorder = step, recorder
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, *args: Any) -> Any:
        leaves = tree_flatten(args)[0]
        key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self._recordings:
            self._calls[key] += 1
            if self._calls[key] <= WARM_UP_CALLS:
                return self._recorder.warm_up(lambda: self._step(*args))
            self._recordings[key] = _Recording(self._step, args, self._recorder)
        return self._recordings[key].replay(leaves)


class _Recording:
    def __init__(self, step: Callable[..., Any], args: tuple[Any, ...], recorder: Recorder) -> None:
        leaves, tree = tree_flatten(args)
        # Other strides would make a compiled loss compile again, in mid-recording.
        self._inputs = [_same_layout(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]

        def work() -> None:
            results, self._tree = tree_flatten(step(*tree_unflatten(self._inputs, tree)))
            self._shapes = [result.shape for result in results]
            self._packed = torch.cat([result.flatten() for result in results])

        self._replay = recorder.record(work)

    def replay(self, leaves: list[Any]) -> Any:
        for held, leaf in zip(self._inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                held.copy_(leaf)
        self._replay()
        # The next replay overwrites the results. Packed, they take one kernel to copy.
        parts = self._packed.clone().split([shape.numel() for shape in self._shapes])
        results = [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return tree_unflatten(results, self._tree)


def _same_layout(tensor: Tensor) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

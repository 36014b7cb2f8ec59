"""Recording a step's kernels once, and replaying them without Python."""

import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from rl_repr.experience import Clips

torch.export.register_dataclass(Clips)

# Optimisers, compilers and cuDNN initialise themselves in these calls, before recording starts.
_WARM_UP_CALLS = 3


class Recorder(Protocol):
    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Return a function that replays the work's kernels. Recording may run the work too."""


class CudaRecorder:
    """Records CUDA graphs. They share a memory pool, since results are copied out at once."""

    def __init__(
        self, optimizers: Iterable[torch.optim.Optimizer], generators: Iterable[torch.Generator]
    ) -> None:
        self._optimizers, self._generators = list(optimizers), list(generators)
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        gc.collect()  # An earlier learner's graph must not be freed during the recording.
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            graph.register_generator_state(generator)
        torch.cuda.synchronize()
        try:
            # This also restores the stream, which `torch.cuda.graph` fails to do after an error.
            with torch.cuda.stream(self._stream):
                for _ in range(_WARM_UP_CALLS - 1):
                    work()
                with _forbidding_sync():
                    work()
                capture = torch.cuda.graph(graph, self._pool, self._stream, "thread_local")
                with self._capturable(), capture:
                    work()
        finally:
            torch.cuda.synchronize()
        return graph.replay

    @contextmanager
    def _capturable(self) -> Iterator[None]:
        """Make the optimisers capturable for now. Outside a capture, the flag causes a warning."""
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        switched = [group for group in groups if group.get("capturable") is False]
        generators = [torch.cuda.default_generators[self._stream.device.index], *self._generators]
        spares = [generator.clone_state() for generator in generators]
        for group in switched:
            group["capturable"] = True
        try:
            yield
        except Exception:
            # A failed capture can leave a generator unable to draw outside a capture.
            for generator, spare in zip(generators, spares, strict=True):
                generator.graphsafe_set_state(spare)
            raise
        finally:
            for group in switched:
                group["capturable"] = False


@contextmanager
def _forbidding_sync() -> Iterator[None]:
    """Raise an ordinary error on any wait for the GPU, which in a capture breaks the stream."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class Recording:
    """A recorded step. Call it with inputs that differ from `inputs` only in tensor contents.

    Recording may run the step several times. The step must return tensors whose values fp32 holds.

    Args:
        inputs: The step's one argument, a nested structure. Each call overwrites its tensors.
    """

    def __init__(self, step: Callable[[Any], Any], inputs: Any, recorder: Recorder) -> None:
        self._inputs = tree_leaves(inputs)

        def work() -> None:
            results, self._tree = tree_flatten(step(inputs))
            self._kinds = [(result.shape, result.dtype) for result in results]
            self._packed = torch.cat([result.flatten() for result in results])

        self._replay = recorder.record(work)

    def __call__(self, inputs: Any) -> Any:
        for held, leaf in zip(self._inputs, tree_leaves(inputs), strict=True):
            if isinstance(leaf, Tensor):
                held.copy_(leaf)
        self._replay()
        # The next replay overwrites the results. Packed, they take one kernel to copy.
        parts = self._packed.clone().split([shape.numel() for shape, _ in self._kinds])
        results = [
            x.view(shape).to(dtype) for x, (shape, dtype) in zip(parts, self._kinds, strict=True)
        ]
        return tree_unflatten(results, self._tree)

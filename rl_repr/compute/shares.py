"""Splitting a batch over several learners. With one learner, every function here does nothing.

All learners run the same code on the same batch, with the same weights and random generators.
Inside `splitting`, each keeps only its `own` rows, and whatever needs the others' asks for the
`whole`. Each learner's loss is a mean over its own rows, and `descend` averages the gradients.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.utils._pytree import tree_map_only

Tensors = TypeVar("Tensors")


class LearnerLost(RuntimeError):
    """Another learner has stopped answering."""


class _Team:
    rank, size, split = 0, 1, False


def join(agent: nn.Module, unknown: tuple[type, ...] = ()) -> None:
    """Share the agent's updates with the other processes of `torch.distributed`'s group.

    Args:
        unknown: Classes of modules that may do anything with a batch, and so get the whole of it.
    """
    _Team.rank, _Team.size = dist.get_rank(), dist.get_world_size()
    for module in agent.modules():
        if isinstance(module, (_BatchNorm, nn.AlphaDropout, nn.FeatureAlphaDropout, *unknown)):
            module.forward = _on_the_whole(module.forward)
        elif isinstance(module, _DropoutNd):
            module.forward = _dropping_as_one(module.forward)


def is_split() -> bool:
    return _Team.split


@contextmanager
def splitting(rows: int) -> Iterator[None]:
    """Split a batch of that many rows. If they do not divide, every learner takes them all."""
    before, _Team.split = _Team.split, _Team.size > 1 and rows > 0 and rows % _Team.size == 0
    try:
        yield
    finally:
        _Team.split = before


def own(tensors: Tensors, dim: int = 0) -> Tensors:
    """This learner's rows of a tensor, or of each tensor in a tuple or a mapping."""
    if not _Team.split:
        return tensors
    return tree_map_only(Tensor, lambda x: x.tensor_split(_Team.size, dim)[_Team.rank], tensors)


def whole(tensors: Tensors, dim: int = 0) -> Tensors:
    """Undo `own`. Gradients flow back to every learner, so all must make the same calls."""
    if not _Team.split:
        return tensors
    gather: Any = _Gather.apply
    return tree_map_only(Tensor, lambda x: gather(x, dim), tensors)


def in_shares(function: Callable[..., Tensors], *tensors: Tensor) -> Tensors:
    """Apply a function of [B, ...] tensors, which each learner computes for its own rows."""
    with splitting(len(tensors[0])):
        return whole(function(*own(tensors)))


def first_row(rows: int) -> int:
    """Where this learner's `rows` begin in the whole batch."""
    return _Team.rank * rows if _Team.split else 0


def drawn(draw: Callable[..., Tensor], *shape: int, dim: int = 0, **options: Any) -> Tensor:
    """Noise for this learner's rows, as one learner would draw it. `draw` takes a shape."""
    sizes = list(shape)
    sizes[dim] *= _Team.size if _Team.split else 1
    return own(draw(sizes, **options), dim)


def drawn_like(draw: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
    """`drawn`, for a function such as `torch.randn_like`, whose numbers follow the layout."""
    if not _Team.split:
        return draw(like)
    shape, layout = (len(like) * _Team.size, *like.shape[1:]), _layout(like, 0)
    return own(draw(torch.empty_permuted(shape, layout, dtype=like.dtype, device=like.device)))


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the learners, with one message for all of them."""
    if _Team.size == 1 or not tensors:
        return
    flat = torch.cat([one.flatten() for one in tensors])
    with exchanging():
        dist.all_reduce(flat)
    parts = flat.div_(_Team.size).split([one.numel() for one in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.copy_(part.view(tensor.shape))


@contextmanager
def exchanging() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # gloo has no class of its own
        raise LearnerLost(str(error).partition("\n")[0]) from error


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, dim: int) -> Tensor:
        ctx.dim, order = dim, _layout(part, dim)
        ordered = part.permute(order).contiguous()
        joined = ordered.new_empty(_Team.size * len(ordered), *ordered.shape[1:])
        if ordered.numel():
            with exchanging():  # as bytes, since not every backend takes every type
                parts = joined.view(_Team.size, -1).view(torch.uint8).unbind()
                dist.all_gather(list(parts), ordered.view(-1).view(torch.uint8))
        return joined.permute([order.index(axis) for axis in range(part.ndim)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = gradient.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        with exchanging():
            dist.all_reduce(total)
        return total.tensor_split(_Team.size, ctx.dim)[_Team.rank].to(gradient.dtype), None


def _layout(tensor: Tensor, first: int) -> list[int]:
    """The order of the axes in memory, with that one put first."""
    return [first, *(axis for axis in tensor.dim_order() if axis != first)]


def _on_the_whole(layer: Callable[..., Any]) -> Callable[..., Any]:
    def forward(*inputs: Any) -> Any:
        inputs = whole(inputs)
        with splitting(0):
            outputs = layer(*inputs)
        return own(outputs)

    return forward


def _dropping_as_one(drop: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def forward(inputs: Tensor) -> Tensor:
        if not _Team.split:
            return drop(inputs)
        return inputs * drawn_like(lambda blank: drop(blank.fill_(1)), inputs)

    return forward

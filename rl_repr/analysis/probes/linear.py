"""Fitting linear read-outs on the training games, and scoring them on the test games."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score
from torch import Tensor

from rl_repr.analysis.probes.read_outs import ReadOut
from rl_repr.compute.optimization import fused_adam
from rl_repr.datasets import Split
from rl_repr.errors import ConfigError

# Maps the indices of some of a sample's steps to their [n, D] features.
Features = Callable[[np.ndarray], Tensor]

_MOST_ROWS_FOR_AXES, _ROWS_AT_ONCE = 4096, 256
_PENALTIES = 10.0 ** torch.arange(-8, 3, dtype=torch.float64)  # in units of the largest variance
_BATCH, _LEARNING_RATE, _MOST_EPOCHS, _PATIENCE = 256, 0.02, 100, 4
_FEWEST_STEPS = 10  # in each split


def principal_components(features: Features, training: np.ndarray, most: int) -> Tensor:
    """Return [N, ≤ most] components of the standardised features. This, too, is a linear map.

    Encoders' outputs differ a thousandfold in size, and a read-out with more inputs fits more.

    Args:
        training: [N] bool. Only those steps decide the axes.
    """
    rows = np.flatnonzero(training)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_ROWS_FOR_AXES)).astype(int)]
    known = torch.cat([features(part) for part in _in_parts(rows)])
    if not known.isfinite().all():
        raise ConfigError("The encoder's outputs are not finite, so nothing can be read from them.")
    varies = known.amax(dim=0) > known.amin(dim=0)
    if not varies.any():  # a collapsed encoder, which scores as a constant guess does
        return torch.zeros(len(training), 1)
    known = known[:, varies]
    mean, deviation = known.mean(dim=0), known.std(dim=0)
    # A unit that has hardly ever fired would be an outlier wherever it does.
    scale = deviation + 0.1 * deviation.mean()
    known.sub_(mean).div_(scale)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        _, sizes, axes = torch.svd_lowrank(known, q=min(most, *known.shape), niter=1)
    axes = axes[:, sizes > 1e-5 * sizes[0]]  # the rest is rounding

    components = torch.empty(len(training), axes.shape[1])
    components[rows] = known @ axes
    for part in _in_parts(np.setdiff1d(np.arange(len(training)), rows)):
        components[part] = (features(part)[:, varies] - mean) / scale @ axes
    return components


def scores(
    inputs: Tensor, read_outs: Mapping[str, ReadOut], splits: np.ndarray
) -> dict[str, float]:
    """Score each read-out that has enough steps, and varies, in every split.

    Args:
        inputs: [N, D] principal components.
        splits: [N] each step's `Split`, or another number to leave it out.
    """
    found: dict[str, float] = {}
    numbers = defaultdict[bytes, list[str]](list)  # those with the same gaps share one fit
    for name, (values, classes) in read_outs.items():
        own = np.where(np.isnan(values), -1, splits)
        parts = [values[own == split] for split in Split]
        if min(map(len, parts)) < _FEWEST_STEPS:
            continue
        if classes:
            found[name] = _f1(inputs, values, own)
        elif np.ptp(parts[Split.TRAINING]) and np.ptp(parts[Split.TEST]):
            numbers[own.astype(np.int8).tobytes()].append(name)
    for own_bytes, names in numbers.items():
        targets = np.column_stack([read_outs[name].values for name in names])
        fitted = _r_squared(inputs, torch.tensor(targets), np.frombuffer(own_bytes, np.int8))
        found |= zip(names, fitted.tolist(), strict=True)
    return {name: found[name] for name in read_outs if name in found}


def _r_squared(inputs: Tensor, targets: Tensor, splits: np.ndarray) -> Tensor:
    """Ridge regression of [N, T] targets, each with the penalty that suits validation best.

    Returns:
        [T] the share of the test variance that it explains. Doing worse than the mean counts as 0.
    """
    masks = [torch.tensor(splits == split) for split in Split]
    inputs = inputs.double() - inputs[masks[0]].double().mean(dim=0)
    targets = targets - targets[masks[0]].mean(dim=0)
    (x, y), validation, test = ((inputs[mask], targets[mask]) for mask in masks)
    variances, axes = torch.linalg.eigh(x.T @ x)
    penalties = _PENALTIES * variances[-1].clamp(min=1e-12)
    weights = axes @ (axes.T @ (x.T @ y) / (variances + penalties[:, None])[..., None])  # [P, D, T]
    validation_errors, errors = (
        (x @ weights - y).square().mean(dim=1) for x, y in (validation, test)
    )
    chosen = errors.take_along_dim(validation_errors.argmin(dim=0, keepdim=True), dim=0)[0]
    return (1 - chosen / test[1].var(dim=0, correction=0)).clamp(min=0)


@torch.enable_grad()
def _f1(inputs: Tensor, values: np.ndarray, splits: np.ndarray) -> float:
    """Anand et al.'s: a softmax over the values, stopped early, and F1 weighted by their counts."""
    masks = [splits == split for split in Split]
    classes, labels = map(torch.tensor, np.unique(values[masks[0]], return_inverse=True))
    # Half way to whitening: full whitening overfits the small components, and none is too slow.
    deviations = inputs[masks[0]].std(dim=0).clamp(min=1e-12)
    inputs = inputs / (deviations * deviations.mean()).sqrt()
    x, validation, test = (inputs[mask] for mask in masks)
    weights = torch.nn.Parameter(torch.zeros(len(classes), x.shape[1]))
    bias = torch.nn.Parameter(labels.bincount().log())
    optimizer = fused_adam([weights, bias], learning_rate=_LEARNING_RATE)
    order = torch.Generator().manual_seed(0)

    def guess(rows: Tensor) -> np.ndarray:
        return classes[F.linear(rows, weights.detach(), bias.detach()).argmax(dim=1)].numpy()

    best, waited, guesses = -1.0, 0, guess(test)
    for _ in range(_MOST_EPOCHS):
        for batch in torch.randperm(len(x), generator=order).split(_BATCH):
            optimizer.zero_grad()
            F.cross_entropy(F.linear(x[batch], weights, bias), labels[batch]).backward()
            optimizer.step()
        if (accuracy := (guess(validation) == values[masks[1]]).mean()) > best:
            best, waited, guesses = accuracy, 0, guess(test)
        elif (waited := waited + 1) == _PATIENCE:
            break
    return float(f1_score(values[masks[2]], guesses, average="weighted", zero_division=0))


def _in_parts(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]

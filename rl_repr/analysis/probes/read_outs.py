"""What a probe is asked to read, and how its scores are averaged.

A read-out is called `GROUP/NAME`, and the mean of its group `GROUP`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rl_repr.analysis.probes import atari_ram
from rl_repr.analysis.probes.sample import Sample

# Anand et al. leave out a variable with less, since a constant guess would score well on it.
_LEAST_ENTROPY = 0.6
# No sprite moves further in one step. It has been put somewhere else, which is no velocity.
_LONGEST_MOVE = 24
_ORDER = ("f1", "position", "velocity", "reward", "action", "next_action", "info", "change")


class ReadOut(NamedTuple):
    """[N] values, NaN where there is none. Classes are scored by F1, and numbers by R²."""

    values: np.ndarray
    classes: bool = False


def read_outs(sample: Sample) -> dict[str, ReadOut]:
    """All that vary over the sample."""
    dataset, now = sample.dataset, sample.now
    atari = dataset.env.family == "atari"
    found = dict(_of_ram(sample) if atari and "ram" in now.state else _of_numbers(sample))
    # As agents learn them. One rare bonus would otherwise decide the whole score.
    found["reward"] = ReadOut(np.sign(now.rewards) if atari else now.rewards)
    # Nothing predicts the next of random actions, but a stack shows what the last one did.
    actions = {"action": sample.before.actions}
    actions |= {"next_action": now.actions} if dataset.from_a_policy else {}
    for name, values in actions.items():
        parts = {f"{name}/{i}": x for i, x in enumerate(values.T)} if values.ndim > 1 else {}
        for key, part in (parts or {name: values}).items():
            found[key] = ReadOut(part, classes=not dataset.spec.continuous)
    finite = {k: np.where(np.isfinite(x.values), x.values, np.nan) for k, x in found.items()}
    return {
        name: ReadOut(values.astype(float), found[name].classes)
        for name, values in finite.items()
        if len(np.unique(values[~np.isnan(values)])) > 1
    }


def with_means(scores: Mapping[str, float]) -> dict[str, float]:
    """Put each group's mean before its members. `f1` is the mean over the paper's categories."""
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for name, score in scores.items():
        groups[name.partition("/")[0]][name] = score
    ordered: dict[str, float] = {}
    for group in sorted(groups, key=_ORDER.index):
        members = groups[group]
        means = _by_category(members) if group == "f1" else {}
        ordered |= {group: fmean((means or members).values())} | means | members
    return ordered


def _by_category(scores: Mapping[str, float]) -> dict[str, float]:
    categories = defaultdict(list)
    for name, score in scores.items():
        categories[atari_ram.category(name)].append(score)
    return {f"f1/category/{name}": fmean(categories[name]) for name in sorted(categories)}


def _of_ram(sample: Sample) -> Iterator[tuple[str, ReadOut]]:
    now, before = (rows.state["ram"].astype(float) for rows in (sample.now, sample.before))
    listed = atari_ram.addresses(sample.dataset.env.id)
    varying = {name: x for name, x in listed.items() if _entropy(now[:, x]) >= _LEAST_ENTROPY}
    for name, address in varying.items():
        yield f"f1/{name}", ReadOut(now[:, address], classes=True)
        if atari_ram.is_position(name):
            # Games hide an object by setting a coordinate to 0, and then it has no position.
            axes = [x for other, x in varying.items() if atari_ram.of_one_object(name, other)]
            place, earlier = (
                np.where(x[:, axes].all(1), x[:, address], np.nan) for x in (now, before)
            )
            moves = place - earlier
            yield f"position/{name}", ReadOut(place)
            yield f"velocity/{name}", ReadOut(np.where(abs(moves) > _LONGEST_MOVE, np.nan, moves))


def _entropy(values: np.ndarray) -> float:
    shares = np.unique(values, return_counts=True)[1] / len(values)
    return -(shares * np.log(shares)).sum()


def _of_numbers(sample: Sample) -> Iterator[tuple[str, ReadOut]]:
    """A number that has no velocity beside it gets one: its change over the last step."""
    state = sample.now.state
    for key, values in state.items():
        moves = ReadOut(values - sample.before.state[key])
        match re.fullmatch(r"(angle(?=/)|position|velocity)([/_].+)", key):
            case None:
                yield f"info/{key}", ReadOut(values)
                yield f"change/{key}", moves
            case named if named[1] == "angle":  # no linear read-out can count whole turns
                yield f"position{named[2]}_sin", ReadOut(np.sin(values))
                yield f"position{named[2]}_cos", ReadOut(np.cos(values))
            case named:
                yield f"{named[1]}/{named[2][1:]}", ReadOut(values)
                if f"velocity{named[2]}" not in state:
                    yield f"velocity/{named[2][1:]}", moves

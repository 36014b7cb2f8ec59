"""Starting an agent from the networks of another run, as its `init` settings ask."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from rl_repr.agents.copies import find_copies
from rl_repr.agents.registry import build_agent
from rl_repr.compute.generators import GlobalGenerators
from rl_repr.compute.weights import snapshot
from rl_repr.config import RunConfig
from rl_repr.envs import EnvSpec
from rl_repr.errors import ConfigError
from rl_repr.experience import sha256
from rl_repr.remote import locate
from rl_repr.runs.checkpoint import CHECKPOINTS, MANIFEST, Checkpoint, load_newest
from rl_repr.runs.summary import Source
from rl_repr.settings.documents import flatten

Arrays = dict[str, np.ndarray]

# The sections whose settings may decide which networks an agent has, and their shapes.
_SHAPING = ("env.", "encoder.", "agent.", "objectives.", "augmentation.crop")


class Inheritance(NamedTuple):
    """Arrays that replace an agent's initial ones, by their names in its `state_dict`."""

    arrays: Arrays
    source: Source


def inheritance(run: RunConfig, spec: EnvSpec) -> Inheritance | None:
    """Read the run that `init.run` names, and refuse it unless its networks fit."""
    if (init := run.init) is None:
        return None
    try:
        path = locate(init.run)
        alone = (path / MANIFEST).is_file()
        saved = Checkpoint(path) if alone else load_newest(path / CHECKPOINTS)
        theirs = saved.arrays("networks")
    except ConfigError as error:
        raise ConfigError(f"init.run: {error}") from error

    with GlobalGenerators(run.seed, "inheritance"):
        agent = build_agent(run.model_copy(update={"precision": "fp32"}), spec, torch.device("cpu"))
    ours, copies = snapshot(agent), find_copies(agent)
    encoders = tuple(f"{name}." for name in agent.encoders())
    if not encoders and (init.part == "encoder" or init.frozen):
        raise ConfigError(
            "This run's policy has no encoder with weights, so there is none to copy or freeze. "
            "Leave init.part and init.frozen out, to copy all its networks."
        )

    settings = saved.state["settings"]
    only_history = "data" in settings and not any(settings.get("objectives", {}).values())
    if only_history and init.frozen and agent.policy.encoder is not None:
        raise ConfigError(
            f"init.run: {init.run} pretrained only TempAl's own encoder, so init.frozen would "
            f"freeze an untrained one beside it. Use tempal.encoder_from={init.run} and "
            "tempal.frozen=true instead."
        )

    centred = settings.get("encoder", {}).get("zero_centred", False)
    if encoders and run.env.main != "state" and centred != run.encoder.zero_centred:
        raise ConfigError(
            f"init.run: the encoder of {init.run} learnt from another range of pixels. Set "
            f"encoder.zero_centred={str(centred).lower()}."
        )

    if encoders and run.env.main == "state":  # they were trained on states in these units
        encoders += ("policy.normalizer.",)

    # A target network follows what is loaded here, not the source's target, which trails it.
    wanted = [name for name in ours if name not in copies or copies[name].trained]
    if init.part == "encoder":
        wanted = [name for name in ours if name.startswith(encoders)]
    # The two runs may have different objectives. One that the source lacks starts afresh.
    optional = {name for name in ours if name.startswith("objectives.")} | copies.keys()
    wanted = [name for name in wanted if name in theirs or name not in optional]
    complete = encoders if init.part == "encoder" else ("policy.",)
    if misfit := next(_misfits(ours, theirs, wanted, complete), None):
        raise ConfigError(
            f"init.run: {init.run} does not fit this run: {misfit}. "
            + _advice(run, saved, encoder_fits=_fit(ours, theirs, encoders))
        )

    arrays = {name: theirs[name] for name in wanted}
    for name, (original, _) in copies.items():
        if name not in arrays and original in arrays:
            arrays[name] = arrays[original]
    source = Source(run=init.run, steps=saved.state["steps"], weights_sha256=sha256(theirs))
    return Inheritance(arrays, source)


def _misfits(
    ours: Arrays, theirs: Arrays, wanted: Iterable[str], complete: tuple[str, ...]
) -> Iterator[str]:
    """Describe each difference. Under the `complete` prefixes, nothing may be left over either."""
    for name in wanted:
        if name not in theirs:
            yield f"it has no {name}"
        elif theirs[name].shape != ours[name].shape:
            yield f"its {name} has the shape {theirs[name].shape}, not {ours[name].shape}"
    for name in theirs:
        if name.startswith(complete) and name not in ours:
            yield f"this run has no place for its {name}"


def _fit(ours: Arrays, theirs: Arrays, prefixes: tuple[str, ...]) -> bool:
    names = [name for name in ours if name.startswith(prefixes)]
    return bool(names) and not any(_misfits(ours, theirs, names, prefixes))


def _advice(run: RunConfig, saved: Checkpoint, *, encoder_fits: bool) -> str:
    ours, theirs = flatten(run.model_dump(mode="json")), flatten(saved.state["settings"])
    own = tuple(f"{section}." for section in run.agent.sections)
    differing = [
        f"{key}={value}"
        for key, value in theirs.items()
        if key.startswith(_SHAPING + own) and ours.get(key, value) != value
    ]
    settings = f"Unlike this run, it has {', '.join(differing)}. " if differing else ""
    other = "copy only its encoder with init.part=encoder" if encoder_fits else "name another run"
    return f"{settings}Match its agent, networks and spaces, or {other}."

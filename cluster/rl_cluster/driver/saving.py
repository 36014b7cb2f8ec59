"""Saving the workers' state and restoring it. Only the driver touches the disk."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rl_cluster.driver import replay_files
from rl_cluster.driver.loop import Play
from rl_cluster.driver.schedule import Position
from rl_cluster.driver.workers import Workers
from rl_repr.config import RunConfig
from rl_repr.experience import Weights, sha256, under, within
from rl_repr.recipes import schema
from rl_repr.runs.best import save_best
from rl_repr.runs.checkpoint import Checkpoint, Shared
from rl_repr.runs.summary import Best

Arrays = dict[str, np.ndarray]

_GAMES, _LAGGING = "games", "lagging"


def snapshot(
    workers: Workers,
    config: RunConfig,
    position: Position,
    own_state: dict[str, Any],
    own_arrays: dict[str, Arrays],
    earlier: replay_files.Written | None = None,
) -> tuple[str, Iterator[tuple[str, bytes | Shared]]]:
    """Return the networks' digest and a checkpoint's files. Training must wait for the last one.

    Args:
        own_state, own_arrays: The driver's own entries for `state.json`, and its files of arrays.
        earlier: The replay that is on the disk already.
    """
    networks, arrays, learner = workers.learner.call("save").result()
    digest = sha256(networks)
    state = {"settings": schema.as_tree(config), "steps": position.steps}
    state |= {"pretrained": position.pretrained, "weights_sha256": digest, **learner, **own_state}

    def files() -> Iterator[tuple[str, bytes | Shared]]:
        yield "state.json", json.dumps(state, indent=2).encode()
        for name, contents in {"networks": networks, "learner": arrays, **own_arrays}.items():
            yield f"{name}.safetensors", safetensors.numpy.save(contents)
        yield from replay_files.export(workers, config, position.steps, earlier)

    return digest, files()


def play_files(config: RunConfig, play: Play) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """An entry of `state.json`, and files of arrays. Without replay, no game can go on."""
    games: Arrays = {}
    for group, bookmark in play.bookmarks.items() if config.replay.saved else ():
        games |= under(group, bookmark)
    lagging: Arrays = {}
    for weights in play.lagging:
        lagging |= under(weights.version, weights.arrays)
    files = {name: arrays for name, arrays in {_GAMES: games, _LAGGING: lagging}.items() if arrays}
    return {_LAGGING: [weights.version for weights in play.lagging]}, files


def holds_games(saved: Checkpoint) -> bool:
    return f"{_GAMES}.safetensors" in saved.checksums


def saved_play(saved: Checkpoint) -> Play:
    """Undo `play_files`."""
    play, versions = Play({}), saved.state.get(_LAGGING, [])
    for key, array in saved.arrays(_GAMES).items() if holds_games(saved) else ():
        group, _, name = key.partition("/")
        play.bookmarks.setdefault(int(group), {})[name] = array
    arrays = saved.arrays(_LAGGING) if versions else {}
    return play._replace(lagging=[Weights(one, within(arrays, one)) for one in versions])


def save_as_best(
    config: RunConfig, directory: Path, networks: dict[str, np.ndarray], own_state: dict[str, Any]
) -> Best:
    """Keep these networks as the run's best. `own_state` has their `steps` and `score`."""
    state = {"settings": schema.as_tree(config), "weights_sha256": sha256(networks)}
    return save_best(directory, networks, state | own_state)


def restore(workers: Workers, config: RunConfig, saved: Checkpoint) -> None:
    """Put new workers, with any number of shards, into the saved state."""
    arrays = saved.arrays("networks"), saved.arrays("learner")
    learner = workers.learner.call("restore", *arrays, saved.state)
    replay_files.restore(workers, config, saved)
    learner.result()

"""Reading a Minari dataset where it lies, one episode at a time."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from rl_repr.datasets.base import Dataset, Rows, damaged, state_columns
from rl_repr.envs import EnvConfig, EnvSpec, names
from rl_repr.envs.base import ActionKind
from rl_repr.envs.info_numbers import numbers_in
from rl_repr.errors import BadData, ConfigError

METADATA = "metadata.json"


def by_id(name: str) -> "MinariEpisodes":
    """Open a dataset that has been downloaded. This never downloads one."""
    folder = _minari().storage.get_dataset_path(name) / "data"
    if not folder.is_dir():
        raise ConfigError(
            f"{name} is no folder, nor a Minari dataset on this machine. If Minari offers it, "
            f"fetch it with `minari download {name}`."
        )
    return MinariEpisodes(folder)


class MinariEpisodes(Dataset):
    """It holds the environment's own observations, so a run preprocesses them as it likes."""

    chosen_by_reader = (*Dataset.chosen_by_reader, "observation", "keys", "channels")
    from_a_policy, stores_frames = True, False

    def __init__(self, folder: Path) -> None:
        from rl_repr.envs.custom.actions import ActionConverter  # `bench` runs without Gymnasium

        minari, path = _minari(), folder.parent if folder.name == "data" else folder
        with _reading(path):
            self._source = source = minari.MinariDataset(folder)
            listed = source.storage.get_episode_metadata(source.episode_indices)
            rows = [int(one["total_steps"]) + 1 for one in listed]
            # Minari keeps no checksums, and its files can be too large to hash at every start.
            sizes = sorted(x.stat().st_size for x in folder.rglob("*") if x.is_file())
            signs = (folder / METADATA).read_bytes() + str((rows, sizes)).encode()
        if not rows:
            raise ConfigError(f"The dataset {path} has no episodes.")
        super().__init__(path, rows=rows, games=[1] * len(rows))
        self.sha256, self.env = hashlib.sha256(signs).hexdigest(), _settings(source)
        self._actions = ActionConverter(source.action_space, self.env.id)
        self._newest: tuple[int, Any] = (-1, None)

    def kinds(self, env: EnvConfig) -> tuple[str, ActionKind]:
        from rl_repr.envs.custom.entries import chosen_entries, observation_kind

        entries = chosen_entries(self._source.observation_space, env)[0]
        return observation_kind(entries), self._actions.kind

    def verify(self) -> None:
        self._episode(self.games - 1)  # a download that was cut short lacks its end

    def _episode(self, index: int) -> Any:
        if self._newest[0] != index:
            with _reading(self.path):
                self._newest = index, self._source[index]
        return self._newest[1]

    def _convert_to(self, env: EnvConfig) -> EnvSpec:
        from rl_repr.envs.atari import screen_to_frame
        from rl_repr.envs.custom.observations import ObservationConverter

        actions, space = self._actions, self._source.observation_space
        kind = actions.size, actions.kind == "continuous", actions.choices
        self._to_frame: Callable[[Any], np.ndarray] = partial(screen_to_frame, env)
        if env.family == "atari":
            return EnvSpec((1 if env.grayscale else 3, *env.stored_sides), *kind)
        self._to_frame = seen = ObservationConverter(space, env)
        return EnvSpec(seen.frame_shape, *kind, seen.vector_size, seen.flags, seen.description)

    def _read_part(self, part: int, rows: slice, *, with_state: bool) -> Rows:
        episode = self._episode(part)
        with _reading(self.path):
            times = np.arange(len(episode.rewards) + 1)
            seen = [_at(episode.observations, back) for back in times[rows] - len(times)]
            actions = self._actions.from_own(np.asarray(episode.actions))
            infos = [_at(episode.infos or {}, x) for x in times[rows] - len(times) if with_state]
        try:
            frames = list(map(self._to_frame, seen))
        except BadData as error:
            raise ConfigError(f"The dataset {self.path} does not fit this run. {error}") from error
        return Rows(
            frames=np.stack(frames),
            actions=_with_a_final_row(actions)[rows],
            rewards=_with_a_final_row(np.asarray(episode.rewards, np.float32))[rows],
            terminal=_with_a_final_row(np.asarray(episode.terminations, bool))[rows],
            last=times[rows] == times[-1],
            ages=times[rows].astype(np.int32),
            state=state_columns(list(map(numbers_in, infos))),
            games=np.zeros(len(frames), int),
        )


def _minari() -> ModuleType:
    try:
        import minari
    except ImportError:
        raise _needs_extra() from None
    return minari


def _needs_extra() -> ConfigError:
    return ConfigError("Reading a Minari dataset needs an extra: pip install 'rl-repr[minari]'")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Minari passes on whatever h5py, pyarrow, Pillow or its own assertions raise."""
    try:
        yield
    except ImportError:
        raise _needs_extra() from None
    except Exception as error:
        raise damaged(path, f"Minari cannot read it ({type(error).__name__}: {error})") from error


def _settings(source: Any) -> EnvConfig:
    """An environment that is not installed here can still be pretrained on."""
    made, env_id = source.env_spec, ""
    with suppress(ConfigError):
        env_id = names.canonical_id(made.id) if made else ""
    if env_id and names.family(env_id) == "atari":
        skip, whole = made.kwargs.get("frameskip", 1), made.kwargs.get("full_action_space", False)
        repeat = skip if isinstance(skip, int) else 4  # the oldest ids skip at random
        for wrapper in made.additional_wrappers:
            repeat *= (wrapper.kwargs or {}).get("frame_skip", 1)
        return EnvConfig(id=env_id, action_repeat=repeat, full_action_space=whole)
    if not env_id or names.family(env_id) == "dmc":
        env_id = names.FROM_PYTHON + (made.id if made else source.spec.dataset_id)
    return EnvConfig(id=env_id)


def _at(values: Any, time: int) -> Any:
    """One step of an episode's observations or infos, which are nested as their space is.

    `time` counts back from the end, since some datasets have no `info` for the reset.
    """
    if isinstance(values, dict):
        return {key: _at(inner, time) for key, inner in values.items()}
    if isinstance(values, tuple):
        return tuple(_at(inner, time) for inner in values)
    return values[time] if -time <= len(values) else None


def _with_a_final_row(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, np.zeros_like(values[:1])])

"""A trained policy that takes an environment's own observations, and gives its own actions."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rl_repr.agents.policy import Exploration, Player
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.envs.group import push, restart
from rl_repr.trained.saved_run import SavedRun

if TYPE_CHECKING:
    import gymnasium as gym


def load_policy(
    directory: str | Path, *, seed: int | None = None, greedy: bool = False
) -> "TrainedPolicy":
    """The policy in a run's newest checkpoint, on the CPU. It acts as it does in evaluation.

    Args:
        seed: For its random choices; by default the run's.
        greedy: Make no random choices: no ε, no parameter noise and no sampling.
    """
    return TrainedPolicy(SavedRun(directory, {"seed": seed}), greedy=greedy)


class Moment(NamedTuple):
    """One decision.

    Attributes:
        stack: The [F, ...] frames that the policy saw, oldest first.
        age: Decisions since the stack began anew.
        game: Games that had ended before it.
    """

    stack: np.ndarray
    action: Any
    age: int
    game: int


class TrainedPolicy:
    """Plays one game at a time, and remembers its recent frames.

    Attributes:
        steps: Those that it was trained for.
    """

    def __init__(self, run: SavedRun, *, greedy: bool = False) -> None:
        self._run, self._protocol, self.steps = run, run.config.env, run.steps
        rng, spec = stream(run.config.seed, "evaluation policy"), run.env.spec
        exploration = None if greedy else Exploration(rng, training=False, steps=self.steps)
        self._player = Player(run.policy, 1, exploration)
        self._stack = np.zeros((self._protocol.frame_stack, *spec.frame_shape), spec.frame_dtype)
        self.reset()

    def reset(self) -> None:
        """Forget the frames so far. Call it whenever a game starts."""
        self._age = -1
        self._lives: int | None = None

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The action for the newest observation.

        Args:
            info: Gymnasium's. When its `lives` fall the stack begins anew, as it did in training.
        """
        frame, lives = self.preprocess(observation), (info or {}).get("lives")
        lost = lives is not None and self._lives is not None and lives < self._lives
        if self._age < 0 or (lost and self._protocol.life_loss_terminal):
            self._age = 0
            restart(self._stack, frame, self._protocol)
        else:
            self._age += 1
            push(self._stack, frame)
        self._lives = self._lives if lives is None else lives
        actions, _ = self._player.act(self._stack[None], np.array([self._age == 0]))
        return self._run.env.own_action(actions[0])

    def preprocess(self, observation: Any) -> np.ndarray:
        """An observation as the [C, H, W] bytes, or the [D] state, that the networks take."""
        return self._run.env.to_frame(observation)

    def make_env(self) -> "gym.Env":
        """The run's environment under its protocol, with whole games and raw rewards."""
        from rl_repr.envs.standalone import StandaloneEnv  # `bench` runs without Gymnasium

        return StandaloneEnv(self._protocol)


def trajectory(run: SavedRun, steps: int, *, greedy: bool = False) -> Iterator[Moment]:
    """So many decisions of the run's policy, game after game, from evaluation's first."""
    policy, game = TrainedPolicy(run, greedy=greedy), 0
    with closing(policy.make_env()) as env:
        observation, info = env.reset(seed=draw_seed(stream(run.config.seed, "evaluation env")))
        for _ in range(steps):
            action = policy.act(observation, info)
            yield Moment(policy._stack.copy(), action, policy._age, game)
            observation, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                policy.reset()
                (observation, info), game = env.reset(), game + 1

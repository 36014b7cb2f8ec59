"""A trained policy that takes an environment's own observations, and gives its own actions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rl_repr.agents.policy import Exploration, Player
from rl_repr.compute.seeding import draw_seed, stream
from rl_repr.envs.group import push, restart
from rl_repr.errors import BadData
from rl_repr.experience import split_frames
from rl_repr.trained.saved_run import SavedRun

if TYPE_CHECKING:
    import gymnasium as gym


def load_policy(
    directory: str | Path,
    *,
    seed: int | None = None,
    greedy: bool = False,
    env: Callable[..., Any] | None = None,
    check_bounds: bool = True,
) -> "TrainedPolicy":
    """The policy in a run's newest checkpoint, on the CPU. It acts as it does in evaluation.

    Args:
        seed: For its random choices; by default the run's.
        greedy: Make no random choices: no ε, no parameter noise and no sampling.
        env: The function or class that the run was given as its environment, if it was given one.
        check_bounds: Refuse an observation whose values lie outside the environment's space.
    """
    run = SavedRun(directory, {"seed": seed, "env.function": env})
    return TrainedPolicy(run, greedy=greedy, check_bounds=check_bounds)


class Moment(NamedTuple):
    """One decision.

    Attributes:
        stack: The [F, ...] images, grids or states that the policy saw, oldest first.
        vectors, mask: The [F, D] vectors that came with them, and the action mask, if any.
        action, choice: The environment's own action, and the policy's, as replay would store it.
        age: Decisions since the stack began anew.
        game: Games that had ended before it.
    """

    stack: np.ndarray
    action: Any
    choice: np.ndarray
    age: int
    game: int
    vectors: np.ndarray | None = None
    mask: np.ndarray | None = None


class TrainedPolicy:
    """Plays one game at a time, and remembers its recent frames.

    Attributes:
        steps: Those that it was trained for.
    """

    def __init__(self, run: SavedRun, *, greedy: bool = False, check_bounds: bool = True) -> None:
        self._run, self._protocol, self.steps = run, run.config.env, run.steps
        rng, spec = stream(run.config.seed, "evaluation policy"), run.env.spec
        exploration = None if greedy else Exploration(rng, training=False, steps=self.steps)
        self._player = Player(run.policy, 1, exploration)
        self._stack = spec.blank(self._protocol.frame_stack)
        self._checks_bounds = check_bounds
        self.reset()

    def reset(self) -> None:
        """Forget the frames so far. Call it whenever a game starts."""
        self._age = -1
        self._lives: int | None = None

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """The action for the newest observation.

        Args:
            info: Gymnasium's. When its `lives` fall the stack begins anew, as it did in training.
                If the environment masks actions, it must hold the `action_mask`.

        Raises:
            BadData: For an observation outside the space. The policy remembers nothing of it.
        """
        frame, lives = self.preprocess(observation), (info or {}).get("lives")
        env: Any = self._run.env
        if self._checks_bounds and self._protocol.family == "gym":
            env.observations.check_bounds(observation)
        masks = self._masks(observation, info or {})
        lost = lives is not None and self._lives is not None and lives < self._lives
        if self._age < 0 or (lost and self._protocol.life_loss_terminal):
            self._age = 0
            restart(self._stack, frame, self._protocol)
        else:
            self._age += 1
            push(self._stack, frame)
        self._lives = self._lives if lives is None else lives
        actions, _ = self._player.act(self._stack[None], np.array([self._age == 0]), masks)
        self._choice = actions[0]
        return self._run.env.own_action(self._choice)

    def preprocess(self, observation: Any) -> np.ndarray:
        """An observation as [C, H, W] bytes, a [D] state, or a record of `image` and `vector`."""
        return self._run.env.to_frame(observation)

    def make_env(self) -> "gym.Env":
        """The run's environment under its protocol, with whole games and raw rewards."""
        from rl_repr.envs.standalone import StandaloneEnv  # `bench` runs without Gymnasium

        return StandaloneEnv(self._protocol)

    def _masks(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        env: Any = self._run.env
        if not self._protocol.obeys_masks or env.spec.continuous:
            return None
        given = info.get("action_mask")
        if given is None and isinstance(observation, Mapping):
            given = observation.get("action_mask")
        if given is None and self._run.has_masks:
            raise BadData(
                f"{self._protocol.id} masks actions, so act needs the mask too. Pass the step's "
                'info, or {"action_mask": env.action_masks()}.'
            )
        return None if given is None else env.actions.mask(given)[None]


def trajectory(run: SavedRun, steps: int, *, greedy: bool = False) -> Iterator[Moment]:
    """So many decisions of the run's policy, game after game, from evaluation's first."""
    policy, game = TrainedPolicy(run, greedy=greedy, check_bounds=False), 0
    with closing(policy.make_env()) as env:
        observation, info = env.reset(seed=draw_seed(stream(run.config.seed, "evaluation env")))
        for _ in range(steps):
            action = policy.act(observation, info)
            stack, vectors = split_frames(policy._stack.copy())
            mask = info.get("action_mask")
            yield Moment(stack, action, policy._choice, policy._age, game, vectors, mask)
            observation, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                policy.reset()
                (observation, info), game = env.reset(), game + 1

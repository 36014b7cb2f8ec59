"""Environments with every kind of observation and action, named as `spaces:Id`."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

CAMERA = Box(0, 255, (40, 40, 3), np.uint8)
VECTOR = Box(-1000, 1000, (3,))

OBSERVATIONS = {
    "Image": CAMERA,
    "Vector": VECTOR,
    "Code": Discrete(5, start=3),
    "Grid": Box(0, 1, (10, 10, 4), bool),
    "Codes": Dict(image=Box(0, 255, (7, 7, 3), np.uint8), turn=Discrete(4), mission=Text(5)),
    "Robot": Dict(
        cameras=Dict(front=CAMERA, depth=Box(0, 5, (40, 40))),
        joints=Tuple([VECTOR, MultiBinary(2)]),
    ),
}
ACTIONS = {
    "Discrete": Discrete(3, start=-1),
    "Box": Box(2, 5, (2, 1)),
    "Multi": MultiDiscrete([2, 4], start=[5, -1]),
    "Bits": MultiBinary(3),
}


class Sampled(gym.Env):
    """Shows samples of its space, and raises at an action that is masked or outside its own.

    Args:
        masks: Where it offers a new random mask at every step: "info", "method", or None.
    """

    def __init__(self, sees="Image", does="Discrete", masks=None, steps=7):
        space = OBSERVATIONS[sees]
        self.observation_space, self.action_space = space, ACTIONS[does]
        self._masks, self._length = masks, steps
        self._counts = {"Discrete": [3], "Multi": [2, 4], "Bits": [2, 2, 2]}.get(does)
        if masks == "method":
            self.action_masks = lambda: np.concatenate(self.allowed).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._show()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self._masks:
            choices = np.ravel(action - getattr(self.action_space, "start", 0))
            assert all(mask[choice] for mask, choice in zip(self.allowed, choices, strict=True))
        self._steps += 1
        observation, info = self._show()
        info |= {"is_success": self._steps % 2 == 1, "length": self._steps, "note": "text"}
        return observation, float(np.sum(action)), False, self._steps == self._length, info

    def _show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        observation = self.observation_space.sample()
        if not self._masks:
            return observation, {}
        rng = self.np_random
        self.allowed = [rng.permutation(n) <= rng.integers(n) for n in self._counts]
        parts = tuple(mask.astype(np.int8) for mask in self.allowed)
        return observation, {"action_mask": parts} if self._masks == "info" else {}


class Scaled(gym.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor


class CartPole(Sampled):
    def __init__(self):
        super().__init__("Code")


def noisy():
    env = gym.make("CartPole-v1")
    return gym.wrappers.TransformObservation(env, lambda x: x + np.random.randn(4), None)


def case(recipe, sees, does="Discrete", masks=None, **settings):
    """A recipe, and the settings of a small smoke run of it."""
    kwargs = {"sees": sees, "does": does} | ({"masks": masks} if masks else {})
    settings |= {"env.id": "spaces:Sampled-v0", "env.kwargs": kwargs, "eval.episodes": 2}
    if sees in ("Image", "Robot"):
        settings["env.frame_size"] = 32 if does == "Box" and recipe != "tempal" else 44
    if recipe == "dreamer":
        settings["env.frame_size"] = 46
    on_policy = recipe in ("ppo", "tempal")
    settings |= {"steps": 256} if on_policy else {"steps": 48, "replay.warmup_steps": 40}
    return recipe, settings | ({} if on_policy else {"envs": 2})


LSTM, GRU = ({"agent.recurrent": kind, "agent.recurrent_size": 8} for kind in ("lstm", "gru"))
CASES = {
    "dqn, vector, mask": case("dqn", "Vector", masks="info"),
    "der, code": case("der", "Code"),
    "spr, codes and text": case("spr", "Codes"),
    "psrl, grid": case("psrl", "Grid"),
    "psrl with Rainbow, cameras, mask": case("psrl", "Robot", masks="method"),
    "psrl with SAC, cameras": case("psrl", "Robot", "Box"),
    "sac-ae, cameras": case("sac-ae", "Robot", "Box"),
    "sac, vector": case("sac", "Vector", "Box"),
    "drqv2, cameras": case("drqv2", "Robot", "Box"),
    "bbf, cameras, mask": case("bbf", "Robot", masks="method", **{"resets.every": 4}),
    "dreamer, cameras": case("dreamer", "Robot", "Box", **{"env.keys": ["cameras"]}),
    "dreamerv3, cameras, mask": case("dreamerv3", "Robot", masks="method"),
    "dreamerv3, vector, Box": case("dreamerv3", "Vector", "Box"),
    "dreamerv3, codes, MultiDiscrete, mask": case("dreamerv3", "Codes", "Multi", "info"),
    "ppo, vector, Box": case("ppo", "Vector", "Box"),
    "ppo with an LSTM, codes, MultiDiscrete, mask": case("ppo", "Codes", "Multi", "info", **LSTM),
    "ppo with SPR, grid, MultiBinary, mask": case(
        "ppo", "Grid", "Bits", "method", **{"objectives.spr": {}}
    ),
    "tempal with a GRU, cameras, Box": case("tempal", "Robot", "Box", **GRU),
    "tempal, vector, MultiDiscrete, mask": case("tempal", "Vector", "Multi", "info"),
    "tempal, grid": case("tempal", "Grid"),
}

gym.register("Sampled-v0", f"{__name__}:Sampled")

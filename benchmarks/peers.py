"""Other libraries on our recipes' work. `speed.py` runs them; this prints one's steps a second.

    python benchmarks/peers.py sb3-ppo|rllib-ppo|sb3-dqn|rllib-rainbow|sb3-sac [--env ID]

Sizes and networks come from the `ppo`, `drq` and `sac` recipes. Each peer keeps its own Atari
wrappers, and has as many threads as our learner. Its first iteration is not timed.
"""

import argparse
import json
import math
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat

import ale_py
import gymnasium as gym
import numpy as np
import torch
from torch import nn

from rl_cluster.runtimes.ray_connection import private_ray
from rl_repr.compute.hardware import default_threads
from rl_repr.config import RunConfig
from rl_repr.envs.standalone import StandaloneEnv
from rl_repr.networks.encoders import CONVOLUTIONS
from rl_repr.networks.layers import convolved_shape
from rl_repr.recipes.resolution import resolve

WARM_UP_STEPS = 100


def stable_baselines(config: RunConfig) -> Iterator[int]:
    """Yields the steps taken so far, after each iteration."""
    import stable_baselines3 as sb3
    from stable_baselines3.common import env_util, vec_env

    gym.register_envs(ale_py)
    games = env_util.make_atari_env(f"{config.env.id}NoFrameskip-v4", config.envs)
    shared = {"policy": "CnnPolicy", "batch_size": config.agent.batch_size}
    shared["env"] = vec_env.VecFrameStack(games, config.env.frame_stack)
    if config.agent.sampling == "clips":
        model = sb3.DQN(**shared, train_freq=1, learning_starts=WARM_UP_STEPS, buffer_size=20_000)
    else:
        model = sb3.PPO(**shared, n_steps=config.steps_per_round, n_epochs=config.agent.epochs)
    torch.set_num_threads(default_threads())
    while True:
        model.learn(max(config.round_size, 2 * WARM_UP_STEPS), reset_num_timesteps=False)
        yield model.num_timesteps


def stable_baselines_sac(config: RunConfig) -> Iterator[int]:
    """Likewise. The actor and the critic share one encoder, as ours do. That is its faster way."""
    import stable_baselines3 as sb3
    from stable_baselines3.common import torch_layers, vec_env

    agent = config.agent

    class Encoder(torch_layers.BaseFeaturesExtractor):
        def __init__(self, space: gym.spaces.Box) -> None:
            super().__init__(space, agent.feature_size)
            self.layers, depth = nn.Sequential(), space.shape[0]
            for channels, kernel, stride in (layers := CONVOLUTIONS[config.encoder.convolutions]):
                self.layers.extend([nn.Conv2d(depth, channels, kernel, stride), nn.ReLU()])
                depth = channels
            inputs, size = math.prod(convolved_shape(space.shape[1], layers)), agent.feature_size
            self.layers.extend([nn.Flatten(), nn.Linear(inputs, size), nn.LayerNorm(size)])

        def forward(self, stacks: torch.Tensor) -> torch.Tensor:
            return self.layers(stacks).tanh()

    task = vec_env.DummyVecEnv([partial(StandaloneEnv, config.env)])
    network = {"features_extractor_class": Encoder, "share_features_extractor": True}
    model = sb3.SAC(
        "CnnPolicy",
        vec_env.VecFrameStack(task, config.env.frame_stack),
        batch_size=agent.batch_size,
        buffer_size=5000,
        learning_starts=WARM_UP_STEPS,
        policy_kwargs=network | {"net_arch": [agent.hidden_size] * 2},
    )
    torch.set_num_threads(default_threads())
    for steps in chain([WARM_UP_STEPS + 2], repeat(2)):
        yield model.learn(steps, reset_num_timesteps=False).num_timesteps


def rllib(config: RunConfig) -> Iterator[int]:
    """Likewise. PPO has a runner for each of our groups; Rainbow plays beside its learner."""
    with private_ray(1 + math.ceil(config.groups / 2)):
        from ray import tune
        from ray.rllib.algorithms import dqn, ppo

        size = config.agent.batch_size
        if config.agent.sampling == "clips":
            peer = dqn.DQNConfig().training(noisy=True, num_atoms=51, n_step=1)
            peer.train_batch_size_per_learner, peer.rollout_fragment_length = size, 1
            peer.num_steps_sampled_before_learning_starts = WARM_UP_STEPS
            peer.min_sample_timesteps_per_iteration = WARM_UP_STEPS + 50
            peer.min_time_s_per_iteration = 0
        else:
            peer = ppo.PPOConfig().training(minibatch_size=size, num_epochs=config.agent.epochs)
            peer.train_batch_size_per_learner = config.round_size
            peer.num_env_runners, peer.num_cpus_per_env_runner = config.groups, 0.5
            peer.num_envs_per_env_runner = config.envs_per_group
        network = {"conv_filters": [[*layer, "valid"] for layer in CONVOLUTIONS["nature"]]}
        network |= {"head_fcnet_hiddens": [config.agent.hidden_size], "vf_share_layers": True}
        tune.register_env("game", partial(channels_last_game, config.env.id))
        algorithm = peer.environment("game").rl_module(model_config=network).build_algo()
        torch.set_num_threads(default_threads())
        while True:
            yield algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]


def channels_last_game(name: str, _: object) -> gym.Env:
    gym.register_envs(ale_py)
    frames = gym.wrappers.AtariPreprocessing(gym.make(f"{name}NoFrameskip-v4"), scale_obs=True)
    return gym.wrappers.TransformObservation(
        gym.wrappers.FrameStackObservation(frames, 4),
        partial(np.moveaxis, source=0, destination=2),
        gym.spaces.Box(0, 1, (84, 84, 4)),
    )


PEERS = {
    "sb3-ppo": (stable_baselines, "ppo"),
    "rllib-ppo": (rllib, "ppo"),
    "sb3-dqn": (stable_baselines, "drq"),
    "rllib-rainbow": (rllib, "drq"),
    "sb3-sac": (stable_baselines_sac, "sac"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--env", default="Seaquest")
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    library, recipe = PEERS[arguments.peer]
    iterations = library(resolve(recipe, settings={"env.id": arguments.env}))
    before, start = next(iterations), time.perf_counter()
    for steps in iterations:
        if (took := time.perf_counter() - start) > arguments.seconds:
            print(json.dumps({"steps_per_second": (steps - before) / took}))
            iterations.close()


if __name__ == "__main__":
    main()

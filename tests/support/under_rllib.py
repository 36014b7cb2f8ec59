"""Small RLlib configs for each supported pairing, and ways into what they build."""

from contextlib import contextmanager

import pytest
from ray.rllib.algorithms import DQNConfig, PPOConfig, SACConfig

from rl_cluster.runtimes.ray_connection import private_ray
from rl_repr.rllib import configure

PAIRINGS = ["psrl PPO", "psrl DQN", "psrl SAC", "tempal PPO", "psrl old-PPO", "tempal old-PPO"]
OLD_STACK = {"enable_rl_module_and_learner": False, "enable_env_runner_and_connector_v2": False}
SMALL = {"env.frame_size": 44, "agent.hidden_size": 32}


@pytest.fixture(scope="module")
def local_ray(tmp_path_factory):
    """Left alone, RLlib would start a Ray that looks outside, and write into the home directory."""
    with pytest.MonkeyPatch.context() as patch, private_ray(cpus=4):
        results = str(tmp_path_factory.mktemp("results"))
        patch.setattr("ray.rllib.algorithms.algorithm.DEFAULT_STORAGE_PATH", results, raising=False)
        patch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", results)
        yield


def plain_config(algorithm, env=None, runners=0):
    if algorithm == "PPO":
        config = PPOConfig().training(train_batch_size_per_learner=64)
    elif algorithm == "old-PPO":
        config = PPOConfig().api_stack(**OLD_STACK).training(train_batch_size=64)
    else:
        config = {"DQN": DQNConfig, "SAC": SACConfig}[algorithm]()
        config.training(train_batch_size_per_learner=8, num_steps_sampled_before_learning_starts=16)
        config.env_runners(rollout_fragment_length=8)
        config.reporting(min_sample_timesteps_per_iteration=32, min_time_s_per_iteration=0)
    if "PPO" in algorithm:
        config.training(minibatch_size=32, num_epochs=1)
    env = env or ("Reach" if algorithm == "SAC" else "Catch")
    return (
        config.environment(f"rl_repr/{env}").env_runners(num_env_runners=runners).debugging(seed=0)
    )


def small_config(pairing, env=None, runners=0, settings=(), **arguments):
    method, algorithm = pairing.split()
    config = plain_config(algorithm, env, runners)
    return configure(config, method, settings=SMALL | dict(settings), **arguments)


@contextmanager
def built(config):
    algorithm = config.build_algo()
    try:
        yield algorithm
    finally:
        algorithm.stop()


def learner_of(algorithm):
    """The learner's module, and whatever computes RLlib's own loss."""
    if not algorithm.config.enable_rl_module_and_learner:
        return algorithm.get_policy().model, algorithm.get_policy()
    (result,) = algorithm.learner_group.foreach_learner(lambda learner: learner)
    return result.get().module["default_policy"], result.get()


def logged(result):
    if "learners" in result:
        return result["learners"]["default_policy"]
    return result["info"]["learner"]["default_policy"]["model"]

"""PSRL under RLlib's PPO: `python rllib_current_stack.py`."""

from ray.rllib.algorithms.ppo import PPOConfig

import rl_repr.rllib

config = (
    PPOConfig()
    .environment("rl_repr/Breakout")
    .env_runners(num_env_runners=1)
    .training(train_batch_size_per_learner=256, minibatch_size=64, num_epochs=1, lr=2e-4)
)
algorithm = rl_repr.rllib.configure(config, "psrl").build_algo()
for _ in range(2):
    result = algorithm.train()
    print("PSRL's loss:", result["learners"]["default_policy"]["loss/psrl"])
algorithm.stop()

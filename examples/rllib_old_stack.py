"""TempAl as a custom model, on RLlib's old API stack: `python rllib_old_stack.py`."""

from ray.rllib.algorithms.ppo import PPOConfig

import rl_repr.rllib

rl_repr.rllib.register()
config = (
    PPOConfig()
    .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    # On this stack an observation holds the whole history.
    .environment("rl_repr/Breakout", env_config={"recipe": "tempal", "frames": 16})
    .env_runners(num_env_runners=1)
    .training(train_batch_size=256, minibatch_size=64, num_epochs=1, lr=2e-4)
    .training(model={"custom_model": "tempal", "custom_model_config": {"weight": 1}})
)
algorithm = config.build_algo()
for _ in range(2):
    result = algorithm.train()
    print("TempAl's loss:", result["info"]["learner"]["default_policy"]["model"]["loss/tempal"])
algorithm.stop()

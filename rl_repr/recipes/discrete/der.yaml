about: Data-efficient Rainbow (van Hasselt et al. 2019)
encoder:
  convolutions: small
agent:
  kind: rainbow
  hidden_size: 256
  noisy_sigma: 0.1
  epsilon_start: 1  # noise alone can leave an action untried for good
  n_step: 20
  updates_per_step: 1
  target_period: 2000
replay:
  warmup_steps: 1600
atari:
  agent: {epsilon_start: 0}

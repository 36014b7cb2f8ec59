about: Data-efficient Rainbow (van Hasselt et al. 2019)
encoder:
  convolutions: small
agent:
  kind: rainbow
  hidden_size: 256
  noisy_sigma: 0.1
  n_step: 20
  updates_per_step: 1
  target_period: 2000
replay:
  warmup_steps: 1600

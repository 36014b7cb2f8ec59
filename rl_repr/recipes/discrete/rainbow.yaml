about: Rainbow with its original settings (Hessel et al. 2018)
agent:
  kind: rainbow
  hidden_size: 512
  noisy_sigma: 0.5
  epsilon_start: 1  # noise alone can leave an action untried for good
  n_step: 3
  updates_per_step: 0.25
  target_period: 2000  # 8,000 steps
  learning_rate: 6.25e-5
  max_gradient_norm: null
replay:
  capacity: 1_000_000
  warmup_steps: 20_000
atari:
  agent: {epsilon_start: 0}

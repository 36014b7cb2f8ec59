# On Atari, the hyperparameters are those of RL Baselines3 Zoo, which trains with Adam.
about: Deep Q-network (Mnih et al. 2015)
agent:
  kind: rainbow
  hidden_size: 512
  loss: huber
  dueling: false
  double_q: false
  epsilon_start: 1
  epsilon_end: 0.01
  epsilon_decay_steps: 10_000
  n_step: 1
  updates_per_step: 0.25
  target_period: 250  # 1,000 steps
  adam_epsilon: 1e-8
steps_per_round: 4
replay:
  warmup_steps: 1000
  priority_exponent: 0
atari:
  steps: 10_000_000
  agent: {epsilon_decay_steps: 900_000}
  replay: {warmup_steps: 100_000}

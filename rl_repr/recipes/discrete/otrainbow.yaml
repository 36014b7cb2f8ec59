# The hyperparameters are those of Dopamine's labs/atari_100k/configs/OTRainbow.gin.
# The network differs: Dopamine pads its convolutions, and starts from Xavier's weights.
# docs/explanation/agents.md lists the differences.
about: Over-trained Rainbow (Kielak 2020), with Dopamine's hyperparameters
agent:
  kind: rainbow
  hidden_size: 512
  dueling: false
  double_q: false
  epsilon_start: 1
  epsilon_end: 0.01
  epsilon_decay_steps: 50_000
  n_step: 3
  updates_per_step: 8
  target_period: 4000  # 500 steps
  learning_rate: 6.25e-5
  max_gradient_norm: null
replay:
  warmup_steps: 20_000
  beta_start: 0.5
  beta_end: 0.5

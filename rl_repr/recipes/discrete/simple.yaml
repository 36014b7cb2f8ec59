# These are the settings of the authors' code. docs/explanation/simple.md lists our departures.
about: Simulated Policy Learning (Kaiser et al. 2020)
steps_per_round: 3200
log_every: 3200
env:
  life_loss_terminal: false
encoder:
  convolutions: shallow
agent:
  kind: simple
  batch_size: 320
  hidden_size: 128
  learning_rate: 1e-4
  adam_epsilon: 1e-6
  max_gradient_norm: 0.5
  value_weight: 1
replay:
  capacity: 1_000_000
eval:
  episodes: 32
atari:
  env: {frame_size: 105, keep_aspect: true, grayscale: false, noop_max: 8}
  agent: {reward_signs: true, predicts_ends: false}

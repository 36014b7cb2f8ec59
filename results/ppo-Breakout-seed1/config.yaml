recipe: ppo
preset: paper
seed: 1
steps: 300000
envs: 8
envs_per_group: 4
steps_per_round: 128
lag: 0
precision: auto
log_every: 1024
augmentation:
  crop: 0
  translate: 0
  shift: 0
  intensity: 0.0
env:
  id: Breakout
  observation: pixels
  action_repeat: 4
  noop_max: 30
  max_episode_frames: 432000
  life_loss_terminal: true
  frame_size: 84
  frame_stack: 4
  padding: black
  grayscale: true
  sticky_actions: 0.0
  full_action_space: false
  fire_on_reset: true
encoder:
  convolutions: nature
  dropout: 0.0
  fusion: early
  rescale: false
agent:
  kind: ppo
  epochs: 3
  batch_size: 256
  learning_rate: 0.0002
  adam_epsilon: 1e-08
  max_gradient_norm:
  discount: 0.99
  gae_lambda: 0.95
  reward_clip: 1.0
  ratio_clip: 0.1
  value_weight: 0.5
  entropy_weight: 0.01
  hidden_size: 512
objectives: {}
tempal:
learner:
  compile: false
  cuda_graph: false
  overlap: false
eval:
  episodes: 100
  every: 0
  envs: 8
checkpoint:
  every: 0
  keep: 3

# Every setting of a run. The file is whole only with its last line.
recipe: psrl
preset: paper
seed: 0
steps: 2750
envs: 1
envs_per_group: 1
steps_per_round: 1
lag: 0
precision: auto
log_every: 250
augmentation:
  crop: 0
  translate: 0
  shift: 4
  intensity: 0.05
env:
  id: KungFuMaster
  observation: pixels
  action_repeat: 4
  noop_max: 30
  max_episode_frames: 108000
  life_loss_terminal: true
  frame_size: 84
  frame_stack: 4
  padding: black
  grayscale: true
  sticky_actions: 0.0
  full_action_space: false
  fire_on_reset: false
encoder:
  convolutions: nature
  whole_image: false
  dropout: 0.0
  fusion: late
agent:
  kind: rainbow
  batch_size: 32
  updates_per_step: 2.0
  learning_rate: 0.0001
  adam_epsilon: 0.00015
  max_gradient_norm: 10.0
  discount: 0.99
  n_step: 10
  reward_clip: 1.0
  double_q: true
  target_period: 1
  hidden_size: 256
  dueling: true
  encoder_gradient_scale: 1.0
  loss: c51
  atoms: 51
  value_min: -10.0
  value_max: 10.0
  priority: kl
  noisy_sigma: 0.5
  epsilon_start: 1.0
  epsilon_end: 0.0
  epsilon_decay_steps: 0
  eval_epsilon: 0.001
  eval_noise: false
objectives:
  psrl:
    weight: 1.0
    learning_rate:
    terms: C+T+P
    similarity_weight: 5.0
    correspondence_weight: 2.0
    still_weight: 0.03
    spill_weight: 0.3
    smoothness_weight: 0.01
    radius: 3
replay:
  capacity: 100000
  warmup_steps: 2000
  priority_exponent: 0.5
  beta_start: 0.4
  beta_end: 1.0
  beta_steps:
  saved: true
  prefetch: 0
learner:
  compile: auto
  cuda_graph: auto
  overlap: false
  deterministic: false
eval:
  episodes: 2
  every: 0
  envs: 8
checkpoint:
  every: 0
  keep: 3
# End of the settings.

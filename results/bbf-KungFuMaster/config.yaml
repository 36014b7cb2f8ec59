# Every setting of a run. The file is whole only with its last line.
recipe: bbf
preset: cpu
seed: 0
steps: 30000
envs: 1
envs_per_group: 1
steps_per_round: 4
lag: 0
precision: auto
log_every: 500
augmentation:
  crop: 0
  translate: 0
  shift: 3
  intensity: 0.05
env:
  id: KungFuMaster
  observation: pixels
  action_repeat: 4
  noop_max: 117
  max_episode_frames: 108000
  life_loss_terminal: true
  frame_size: 64
  frame_stack: 4
  padding: black
  grayscale: true
  sticky_actions: 0.0
  full_action_space: false
  fire_on_reset: false
encoder:
  convolutions: impala
  impala_width: 1
  zero_centred: false
  dropout: 0.0
  fusion: early
  rescale: true
agent:
  kind: rainbow
  batch_size: 16
  updates_per_step: 1.0
  learning_rate: 0.00025
  adam_epsilon: 0.00015
  weight_decay: 0.1
  max_gradient_norm:
  discount: asymptotic 0.97 to 0.997 over 10000 updates after each reset
  n_step: exponential 10 to 3 over 10000 updates after each reset
  reward_clip: 1.0
  double_q: true
  target_period: 1
  target_rate: 0.02
  act_with_target: true
  hidden_size: 512
  dueling: true
  shared_hidden: true
  initialisation: xavier
  encoder_gradient_scale: 1.0
  loss: c51
  atoms: 51
  value_min: -10.0
  value_max: 10.0
  priority: cross_entropy
  noisy_sigma: 0.5
  epsilon_start: 1.0
  epsilon_end: 0.0
  epsilon_decay_steps: 2001
  eval_epsilon: 0.001
  eval_noise: true
objectives:
  spr:
    weight: 5.0
    learning_rate:
    steps: 5
    form: bbf
resets:
  every: 15000
  kept: 0.5
replay:
  capacity: 100000
  warmup_steps: 1000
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
  episodes: 20
  every: 0
  envs: 8
checkpoint:
  every: 0
  keep: 3
# End of the settings.

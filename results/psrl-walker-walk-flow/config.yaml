# Every setting of a run. The file is whole only with its last line.
recipe: psrl
preset: cpu
seed: 0
steps: 1250
envs: 1
envs_per_group: 1
steps_per_round: 1
lag: 0
precision: auto
log_every: 250
augmentation:
  crop: 0
  translate: 0
  shift: 3
  intensity: 0.0
env:
  id: walker-walk
  observation: pixels
  action_repeat: 2
  max_episode_frames: 1000
  frame_size: 64
  frame_stack: 3
  padding: repeat
  grayscale: false
  camera: 0
  render_quality: fast
encoder:
  convolutions: compact
  whole_image: true
  dropout: 0.0
  fusion: late
agent:
  kind: sac
  batch_size: 64
  updates_per_step: 2.0
  learning_rate: 0.001
  discount: 0.99
  scale_rewards: false
  views: 1
  actor_period: 2
  target_period: 2
  q_target_rate: 0.01
  encoder_target_rate: 0.05
  initial_temperature: 0.1
  temperature_learning_rate: 0.0001
  temperature_beta1: 0.5
  hidden_size: 256
  feature_size: 50
  feature_tanh: false
  log_std_min: -10.0
  log_std_max: 2.0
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
  warmup_steps: 500
  priority_exponent: 0.0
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

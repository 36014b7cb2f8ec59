# Every setting of a run. The file is whole only with its last line.
recipe: drqv2
preset: cpu
seed: 0
steps: 30000
envs: 1
envs_per_group: 1
steps_per_round: 2
lag: 0
precision: auto
log_every: 500
augmentation:
  crop: 0
  translate: 0
  shift: 3
  intensity: 0.0
env:
  id: cartpole-swingup
  observation: pixels
  action_repeat: 8
  max_episode_frames: 1000
  frame_size: 64
  frame_stack: 3
  padding: repeat
  grayscale: false
  camera: 0
  render_quality: fast
encoder:
  convolutions: compact
  zero_centred: true
  whole_image: true
  dropout: 0.0
  fusion: early
  rescale: false
agent:
  kind: drqv2
  batch_size: 64
  updates_per_step: 1.0
  learning_rate: 0.0005
  weight_decay: 0.0
  discount: 0.99
  n_step: 3
  scale_rewards: false
  hidden_size: 256
  feature_size: 50
  feature_tanh: true
  target_rate: 0.01
  noise: linear 1.0 to 0.1 over 20000 steps
  noise_clip: 0.3
objectives: {}
resets:
replay:
  capacity: 100000
  warmup_steps: 2000
  priority_exponent: 0.0
  saved: true
  prefetch: 0
learner:
  compile: auto
  cuda_graph: auto
  overlap: false
  deterministic: false
eval:
  episodes: 10
  every: 0
  envs: 8
checkpoint:
  every: 0
  keep: 3
# End of the settings.

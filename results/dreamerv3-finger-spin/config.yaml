# Every setting of a run. The file is whole only with its last line.
recipe: dreamerv3
preset: cpu
seed: 0
steps: 8000
envs: 1
envs_per_group: 16
steps_per_round: 4
lag: 0
precision: auto
log_every: 500
env:
  id: finger-spin
  observation: pixels
  action_repeat: 2
  max_episode_frames: 1000
  frame_size: 48
  frame_stack: 1
  padding: black
  grayscale: false
  camera: 0
  render_quality: fast
encoder:
  convolutions: pooled
  depth:
  zero_centred: true
  dropout: 0.0
  fusion: early
  rescale: false
agent:
  kind: dreamerv3
  batch_size: 8
  updates_per_step: 0.5
  sequence_length: 32
  scale_rewards: false
  size: 1M
  recurrent_size: 256
  hidden_size: 128
  latents: 16
  classes: 8
  learning_rate: 0.0004
  warmup_updates: 100
  free_nats: 1.0
  representation_weight: 0.1
  imagination_steps: 10
  discount: 0.996996996996997
  return_lambda: 0.95
  entropy_weight: 0.0003
  replay_value_weight: 0.3
  target_rate: 0.02
objectives: {}
resets:
replay:
  capacity: 5000000
  warmup_steps: 500
  saved: true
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

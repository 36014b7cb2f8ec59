about: Soft Actor-Critic (Haarnoja et al. 2018), on pixels with SAC+AE's settings
env:
  frame_stack: 3
  padding: repeat
encoder:
  convolutions: control
agent:
  kind: sac
  batch_size: 128
  feature_tanh: true
replay:
  capacity: 1_000_000
  warmup_steps: 1000
  priority_exponent: 0
eval:
  episodes: 10
dmc:
  agent: {centre_taps: true}  # a start that is blind to the border and to most pixels

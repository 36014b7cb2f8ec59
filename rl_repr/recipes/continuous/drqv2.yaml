# These are the settings of the authors' code. docs/explanation/drqv2.md lists our departures.
about: DrQ-v2 (Yarats et al. 2021)
env:
  frame_stack: 3
  padding: repeat
encoder:
  convolutions: control
  zero_centred: true
augmentation:
  shift: 4
agent:
  kind: drqv2
  batch_size: 256
  learning_rate: 1e-4
  n_step: 3
  feature_tanh: true
  updates_per_step: 0.5
  noise: linear 1.0 to 0.1 over 100000 steps  # spelt as config.yaml does, so the two compare
steps_per_round: 2
replay:
  capacity: 1_000_000
  warmup_steps: 2000
  priority_exponent: 0
eval:
  episodes: 10
dmc:
  frames: 1_100_000  # the paper's easy tasks
  env: {action_repeat: 2}
  eval: {every: 5000}
tasks:
  acrobot-swingup: &medium
    frames: 3_100_000
    agent: {noise: linear 1.0 to 0.1 over 500000 steps}
  cartpole-swingup_sparse: *medium
  cheetah-run: *medium
  finger-turn_*: *medium
  hopper-hop: *medium
  quadruped-walk: *medium
  quadruped-run: {<<: *medium, replay: {capacity: 100_000}}
  reacher-*: *medium
  walker-run: *medium
  walker-*: {agent: {batch_size: 512, n_step: 1}}
  humanoid-*:
    frames: 30_100_000
    agent: {noise: linear 1.0 to 0.1 over 2000000 steps, learning_rate: 8e-5, feature_size: 100}

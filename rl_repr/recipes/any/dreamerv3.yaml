# These are the settings of the authors' code. docs/explanation/world-models.md lists our departures.
about: DreamerV3 (Hafner et al. 2025)
env:
  frame_size: 64
  frame_stack: 1
  life_loss_terminal: false
encoder:
  convolutions: pooled
  zero_centred: true
agent:
  kind: dreamerv3
  updates_per_step: 0.5  # its "train ratio" of 512, over the 1,024 frames of a batch
steps_per_round: 2
replay:
  capacity: 5_000_000
  warmup_steps: 1088  # 1,024 whole windows
atari:
  env: {grayscale: false}
  agent: {size: 200M, updates_per_step: 0.25}
  steps_per_round: 4
# As in April 2024, when its published scores were made.
dmc:
  frames: 1_000_000
  envs: 16
  envs_per_group: 16
  steps_per_round: 1
  env: {action_repeat: 2}
  replay: {warmup_steps: 2048}
  eval: {episodes: 10}

# These are the settings of the authors' code. docs/explanation/world-models.md lists our departures.
about: Dreamer (Hafner et al. 2020)
env:
  frame_size: 64
  frame_stack: 1
encoder:
  convolutions: world-models
  zero_centred: true
# On DMControl, this is 100 updates after each episode, and five random episodes first.
steps_per_round: 500
agent:
  kind: dreamer
  updates_per_step: 0.2
replay:
  capacity: 5_000_000
  warmup_steps: 2500
eval:
  episodes: 10
dmc:
  env: {action_repeat: 2}
  agent: {predicts_ends: false}

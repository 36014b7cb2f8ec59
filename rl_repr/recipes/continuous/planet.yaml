# These are the settings of the authors' code. docs/explanation/world-models.md lists our departures.
about: PlaNet (Hafner et al. 2019)
env:
  frame_size: 64
  frame_stack: 1
encoder:
  convolutions: world-models
  zero_centred: true
# On DMControl, this is 100 updates after each episode, and five random episodes first.
steps_per_round: 500
agent:
  kind: planet
  updates_per_step: 0.2
  hidden_size: 300
  learning_rate: 1e-3
  adam_epsilon: 1e-4
  max_gradient_norm: 1000
  reward_weight: 10
replay:
  capacity: 5_000_000
  warmup_steps: 2500
eval:
  episodes: 10
dmc:
  agent: {predicts_ends: false}
# The same schedule, where an episode has fewer steps.
tasks:
  cartpole-*:
    env: {action_repeat: 8}
    steps_per_round: 125
    agent: {updates_per_step: 0.8}
    replay: {warmup_steps: 625}
  reacher-*: &four-frames-a-step
    env: {action_repeat: 4}
    steps_per_round: 250
    agent: {updates_per_step: 0.4}
    replay: {warmup_steps: 1250}
  cheetah-run: *four-frames-a-step
  ball_in_cup-catch: *four-frames-a-step

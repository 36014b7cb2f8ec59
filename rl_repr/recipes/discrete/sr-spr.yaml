# These are the settings of SR_SPR.gin in BBF's code. docs/explanation/bbf.md lists our departures.
about: SPR with scaled-up replay and resets (D'Oro et al. 2023)
encoder:
  convolutions: padded-nature
  rescale: true
augmentation:
  shift: 4
  intensity: 0.05
agent:
  kind: rainbow
  hidden_size: 512
  shared_hidden: true
  initialisation: xavier
  epsilon_start: 1
  epsilon_decay_steps: 2001
  n_step: 10
  updates_per_step: 8
  target_rate: 0.005
  act_with_target: true
  max_gradient_norm: null
objectives:
  spr: {form: bbf}
resets:
  every: 40_000
  kept: 0.8
replay:
  capacity: 200_000
  warmup_steps: 2000
  priority_exponent: 0
atari:
  env: {noop_max: 117}  # up to 29 steps

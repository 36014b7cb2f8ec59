about: Soft Actor-Critic from the simulator's state, the ceiling for pixel methods
builds_on: sac
env:
  observation: state
  action_repeat: 1
  frame_stack: 1
agent:
  batch_size: 1024
  learning_rate: 1e-4
  temperature_beta1: 0.9
  actor_period: 1
  q_target_rate: 0.005
  log_std_min: -5
replay:
  warmup_steps: 5000
dmc:
  env: {normalize: false}

recipe: sac-state
preset: cpu
seed: 0
steps: 25000
envs: 1
envs_per_group: 1
steps_per_round: 1
lag: 0
precision: auto
log_every: 500
env:
  id: cartpole-swingup
  observation: state
  action_repeat: 4
  max_episode_frames: 1000
  frame_stack: 1
  padding: repeat
agent:
  kind: sac
  batch_size: 256
  updates_per_step: 1.0
  learning_rate: 0.001
  discount: 0.99
  actor_period: 1
  target_period: 2
  q_target_rate: 0.005
  initial_temperature: 0.1
  temperature_learning_rate: 0.0001
  temperature_beta1: 0.9
  hidden_size: 256
  log_std_min: -5.0
  log_std_max: 2.0
objectives: {}
replay:
  capacity: 100000
  warmup_steps: 1000
  priority_exponent: 0.0
  saved: true
  prefetch: 0
learner:
  compile: false
  cuda_graph: false
  overlap: false
eval:
  episodes: 10
  every: 0
  envs: 8
checkpoint:
  every: 0
  keep: 3

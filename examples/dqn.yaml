# rl-repr train dqn.yaml
recipe: drq
env: Catch
steps: 3000
steps_per_round: 4
augmentation: none
encoder:
  convolutions: small
agent:
  type: dqn:DQN
  n_step: exponential 10 to 3 over 2k updates
  hidden_size: 128
replay:
  warmup_steps: 500
eval:
  episodes: 20

# The hyperparameters are those of Dopamine's labs/atari_100k/configs/DrQ.gin, not of DrQ_eps.gin.
# The network differs: Dopamine pads its convolutions, and its dueling streams share a hidden layer.
# docs/explanation/agents.md lists the differences.
about: Data-regularised Q-learning (Kostrikov et al. 2021)
augmentation:
  shift: 4
  intensity: 0.05
agent:
  kind: rainbow
  hidden_size: 512
  loss: huber
  epsilon_start: 1
  epsilon_end: 0.1
  epsilon_decay_steps: 5000
  eval_epsilon: 0.05
  n_step: 10
  updates_per_step: 1
  target_period: 1
  max_gradient_norm: null
replay:
  warmup_steps: 1600
  priority_exponent: 0

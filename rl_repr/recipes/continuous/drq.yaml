about: Data-regularised Q-learning (Kostrikov et al. 2021)
builds_on: sac
augmentation:
  shift: 4
agent:
  batch_size: 512
  views: 2
  temperature_learning_rate: 1e-3
  temperature_beta1: 0.9
  encoder_target_rate: 0.01
  centre_taps: false
replay:
  capacity: 100_000

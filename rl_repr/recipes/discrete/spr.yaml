about: Self-predictive representations (Schwarzer et al. 2021)
encoder:
  rescale: true
augmentation:
  shift: 4
  intensity: 0.05
agent:
  kind: rainbow
  hidden_size: 256
  noisy_sigma: 0.5
  epsilon_start: 1
  n_step: 10
  updates_per_step: 2
  target_period: 1
  priority: kl
  encoder_gradient_scale: 0.7071067811865476  # 1/√2
objectives:
  spr: {}
replay:
  warmup_steps: 2000

# The paper gives no RL settings; these are SPR's.
about: Paired Similarity Representation Learning (Choi et al.)
encoder:
  fusion: late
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
  initialisation: orthogonal  # from PyTorch's, all latents start alike, and the L1 terms keep them so
objectives:
  psrl: {}
replay:
  warmup_steps: 2000

# PSRL, made small enough to learn the Track toy within minutes on two cores.
recipe: psrl
preset: cpu
env:
  id: Track
  frame_size: 48
  frame_stack: 2
  grayscale: true
steps: 10_000
steps_per_round: 32
log_every: 512
encoder: {convolutions: compact}
augmentation: none  # a shift would push the paddle off so small a frame
agent:
  learning_rate: 1e-3
  updates_per_step: 0.25
  hidden_size: 128
  # A reward follows its action at once here, so the agent need not look far ahead.
  discount: 0.7
  n_step: 2
  noisy_sigma: 0.1
  epsilon_end: 0.05
  epsilon_decay_steps: 4000
replay: {warmup_steps: 600}

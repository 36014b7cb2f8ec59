about: Scores of PSRL, its control and SPR on a toy with moving backgrounds
methods:
  PSRL: psrl
  Control: {recipe: psrl, objectives.psrl.terms: none}
  SPR: spr
env: Track
seeds: 10
preset: cpu
steps: 6000  # chosen on a run of the control with seed 100, which was still improving there
eval_frames: 2000
# But for the distraction, these are the settings with which `make run` learns the toy.
settings:
  env: {distraction: true, frame_size: 48, frame_stack: 2, grayscale: true}
  steps_per_round: 32
  encoder: {convolutions: compact}
  augmentation: none
  agent:
    learning_rate: 1e-3
    updates_per_step: 0.25
    hidden_size: 128
    discount: 0.7
    n_step: 2
    noisy_sigma: 0.1
    epsilon_end: 0.05
    epsilon_decay_steps: 4000
  replay: {warmup_steps: 600}

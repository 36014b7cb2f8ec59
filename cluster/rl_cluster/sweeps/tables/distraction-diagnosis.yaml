about: Which part of PSRL fails in distraction-study, asked on another toy and other seeds
methods:
  Control: {recipe: psrl, objectives.psrl.terms: none}
  PSRL: psrl
  No L1 distances: {recipe: psrl, objectives.psrl.distance_weight: 0}
  A fifth of the similarity loss: {recipe: psrl, objectives.psrl.similarity_weight: 1}
  No L1, and a tenth of the flow loss:
    {recipe: psrl, objectives.psrl.distance_weight: 0, objectives.psrl.correspondence_weight: 0.2}
  A tenth of the whole loss: {recipe: psrl, objectives.psrl.weight: 0.1}
  C alone: {recipe: psrl, objectives.psrl.terms: C}
  P alone: {recipe: psrl, objectives.psrl.terms: P}
env: Catch
seeds: 100-102
preset: cpu
steps: 8000
# These are those of distraction-study.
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

about: Probes of PSRL's terms, TempAl, SPR, CURL and an autoencoder, pretrained on three Atari games
# docs/explanation/results.md has the commands that collect these.
data: [data/Boxing, data/MsPacman, data/Pong]
seeds: 3
updates: 1200
# Every objective trains the same small encoder, from the same weights and with the same batches.
methods:
  PSRL C: {recipe: psrl, objectives.psrl.terms: C, <<: &small {
    encoder.convolutions: compact, agent.hidden_size: 64, agent.batch_size: 16,
    agent.learning_rate: 5e-4, agent.adam_epsilon: 1e-8}}
  PSRL C+T: {recipe: psrl, objectives.psrl.terms: C+T, <<: *small}
  PSRL P: {recipe: psrl, objectives.psrl.terms: P, <<: *small}
  PSRL C+T+P: {recipe: psrl, <<: *small}
  SPR: {recipe: psrl, objectives: {psrl: null, spr: {}}, <<: *small}
  CURL: {recipe: psrl, objectives: {psrl: null, curl: {}}, <<: *small}
  Autoencoder: {recipe: psrl, objectives: {psrl: null, autoencoder: {}}, <<: *small}
  TempAl's loss: {recipe: psrl, objectives: {psrl: null, alignment: {}}, <<: *small}
  # TempAl itself has an encoder of its own, which maps each frame to 32 numbers.
  TempAl: {recipe: tempal, agent.batch_size: 16, tempal.pairs: 32, tempal.learning_rate: 5e-4}
settings:
  env.frame_stack: 2

about: SAC with an autoencoder (Yarats et al. 2019)
builds_on: sac
objectives:
  autoencoder: {learning_rate: 1e-3}

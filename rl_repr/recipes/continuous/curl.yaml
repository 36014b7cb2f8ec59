about: Contrastive unsupervised representations (Srinivas et al. 2020)
builds_on: rad
objectives:
  curl: {form: control, learning_rate: 1e-3}

about: Contrastive unsupervised representations (Srinivas et al. 2020)
builds_on: der
agent:
  priority: total
objectives:
  curl: {}
# From the authors' code; their paper says 0.05.
tasks:
  Pong: &light {objectives: {curl: {weight: 0.01}}}
  Boxing: *light
  PrivateEye: *light
  Freeway: *light

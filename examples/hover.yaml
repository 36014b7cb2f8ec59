# From this directory: rl-repr train hover.yaml --preset smoke
recipe: drq
env: hover:Hover-v0
encoder:
  type: residual_encoder:Residual
  width: 24
objectives:
  inverse:
    type: inverse_dynamics:InverseDynamics
    hidden_size: 64
    weight: 0.5

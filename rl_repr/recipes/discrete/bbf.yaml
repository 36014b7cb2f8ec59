# These are the settings of BBF.gin. The paper's headline scores have agent.updates_per_step=8.
about: Bigger, Better, Faster (Schwarzer et al. 2023)
builds_on: sr-spr
encoder:
  convolutions: impala
  impala_width: 4
agent:
  hidden_size: 2048
  updates_per_step: 2
  weight_decay: 0.1
  n_step: exponential 10 to 3 over 10k updates after each reset
  discount: asymptotic 0.97 to 0.997 over 10k updates after each reset
resets:
  kept: 0.5

about: Reinforcement learning with augmented data (Laskin et al. 2020)
builds_on: sac
augmentation:
  shift: 4  # a crop would hide the border from the policy
agent:
  batch_size: 512
  feature_tanh: false
replay:
  capacity: 100_000
dmc:
  augmentation: {shift: 0, crop: 16}  # 100 to 84
tasks:
  cheetah-run: {agent: {learning_rate: 2e-4}}

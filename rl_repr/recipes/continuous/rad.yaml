about: Reinforcement learning with augmented data (Laskin et al. 2020)
builds_on: sac
augmentation:
  crop: 16  # 100 to 84
agent:
  batch_size: 512
  feature_tanh: false
replay:
  capacity: 100_000
tasks:
  cheetah-run: {agent: {learning_rate: 2e-4}}

# The Atari-100k protocol, which lies under every recipe when the environment is an Atari game.
env:
  action_repeat: 4
  noop_max: 30
  max_episode_frames: 108_000
  life_loss_terminal: true
  grayscale: true
  sticky_actions: 0
  full_action_space: false
  fire_on_reset: false
encoder:
  whole_image: false  # DER's convolutions leave out the last nine rows and columns
agent:
  reward_clip: 1
  scale_rewards: false
agents:
  rainbow:
    agent: {value_min: -10, value_max: 10}

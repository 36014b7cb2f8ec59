# The DMControl protocol, which lies under every recipe when the environment is one of its tasks.
frames: 500_000
env:
  action_repeat: 2  # DrQ-v2's, for the tasks that the papers leave out
  max_episode_frames: 1000
encoder:
  whole_image: false  # the papers' 35×35 cells leave out the last row and column
agent:
  scale_rewards: false
tasks:
  # Table 3 of CURL's paper; finger-spin and walker-walk take 2.
  cartpole-swingup: {env: {action_repeat: 8}}
  reacher-easy: {env: {action_repeat: 4}}
  ball_in_cup-catch: {env: {action_repeat: 4}}
  cheetah-run: {env: {action_repeat: 4}}
  # Camera 0 shows the whole arena, and the body in a few pixels.
  quadruped-*: {env: {camera: 2}}

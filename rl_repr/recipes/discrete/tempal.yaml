about: Temporal Alignment for History Representation (Ermolov et al.) on PPO
steps: 10_000_000
envs: 8
envs_per_group: 4
steps_per_round: 128
log_every: 1024
agent:
  kind: tempal
# The Atari 10M protocol, where it differs from Atari-100k.
atari:
  tempal:
    whole_image: false
  env:
    fire_on_reset: true
    max_episode_frames: 432_000  # 108,000 decisions

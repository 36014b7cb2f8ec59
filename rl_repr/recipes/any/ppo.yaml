about: Proximal Policy Optimization (Schulman et al. 2017), with TempAl's settings
steps: 10_000_000
envs: 8
envs_per_group: 4
steps_per_round: 128
log_every: 1024
agent:
  kind: ppo
# The Atari 10M protocol, where it differs from Atari-100k.
atari:
  env:
    fire_on_reset: true
    max_episode_frames: 432_000  # 108,000 decisions

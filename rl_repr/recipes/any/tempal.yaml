about: Temporal Alignment for History Representation (Ermolov et al.) on PPO
builds_on: ppo
agent:
  kind: tempal
atari:
  tempal:
    whole_image: false

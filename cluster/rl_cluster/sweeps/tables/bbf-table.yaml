about: BBF and SR-SPR on Atari-100k, at a replay ratio of 8
recipes: [sr-spr, bbf]
env: atari100k
seeds: 10  # the paper has 30 and 50
settings:
  agent.updates_per_step: 8

about: BBF with SPR and with PSRL on Atari-100k, at a replay ratio of 2
recipes: [bbf, bbf-psrl]
env: atari100k
seeds: 10

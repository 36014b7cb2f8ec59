about: DreamerV3 on Atari-100k
recipes: [dreamerv3]
env: atari100k
seeds: 5

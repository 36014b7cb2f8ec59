about: PSRL and its baselines on Atari-100k
recipes: [simple, rainbow, der, otrainbow, curl, drq, spr, psrl]
env: atari100k
seeds: 10

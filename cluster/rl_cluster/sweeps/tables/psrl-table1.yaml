about: PSRL and its model-free baselines on Atari-100k
recipes: [rainbow, der, otrainbow, curl, drq, spr, psrl]
env: atari100k
seeds: 10

about: PSRL's augmentations on DMControl
recipes: psrl
env: dmc6
seeds: 10
settings:
  augmentation: [none, crop, translate]

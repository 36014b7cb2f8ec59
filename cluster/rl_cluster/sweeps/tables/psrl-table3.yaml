about: PSRL's losses on DMControl, without augmentation
recipes: psrl
env: dmc6
seeds: 10
settings:
  augmentation: none
  objectives.psrl.terms: [C, C+T, P, C+P, C+T+P]

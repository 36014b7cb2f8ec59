# The paper gives no RL settings; these are RAD's.
about: Paired Similarity Representation Learning (Choi et al.)
builds_on: rad
encoder:
  fusion: late
augmentation:
  crop: 0
  shift: 0
objectives:
  psrl: {}
# The paper's Table 2 is each task's best column of its Table 4.
tasks:
  finger-spin: {augmentation: {translate: 4}}
  cheetah-run: {augmentation: {translate: 4}}
  walker-walk: {augmentation: {crop: 16}}
  ball_in_cup-catch: {augmentation: {crop: 16}}

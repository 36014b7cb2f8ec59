# The paper has no DMControl settings; these are RAD's, with shifts.
about: Self-predictive representations (Schwarzer et al. 2021)
builds_on: rad
encoder:
  rescale: true
augmentation:
  crop: 0
  shift: 4
objectives:
  spr: {}

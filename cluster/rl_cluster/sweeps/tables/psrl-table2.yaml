about: PSRL and its baselines on DMControl, at 100k and 500k frames
recipes: [sac-state, sac, planet, dreamer, sac-ae, curl, rad, drq, psrl]
env: dmc6
seeds: 10
eval_frames: 100_000

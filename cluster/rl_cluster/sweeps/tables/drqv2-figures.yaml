about: DrQ-v2 on the easy, medium and hard tasks of DMControl
recipes: drqv2
env: dmc23
seeds: 10

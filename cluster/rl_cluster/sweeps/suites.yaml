# Kaiser et al. 2020
atari100k: [
  Alien, Amidar, Assault, Asterix, BankHeist, BattleZone, Boxing, Breakout, ChopperCommand,
  CrazyClimber, DemonAttack, Freeway, Frostbite, Gopher, Hero, Jamesbond, Kangaroo, Krull,
  KungFuMaster, MsPacman, Pong, PrivateEye, Qbert, RoadRunner, Seaquest, UpNDown,
]
# Mnih et al. 2015
atari49: [
  Alien, Amidar, Assault, Asterix, Asteroids, Atlantis, BankHeist, BattleZone, BeamRider, Bowling,
  Boxing, Breakout, Centipede, ChopperCommand, CrazyClimber, DemonAttack, DoubleDunk, Enduro,
  FishingDerby, Freeway, Frostbite, Gopher, Gravitar, Hero, IceHockey, Jamesbond, Kangaroo, Krull,
  KungFuMaster, MontezumaRevenge, MsPacman, NameThisGame, Pong, PrivateEye, Qbert, Riverraid,
  RoadRunner, Robotank, Seaquest, SpaceInvaders, StarGunner, Tennis, TimePilot, Tutankham, UpNDown,
  Venture, VideoPinball, WizardOfWor, Zaxxon,
]
# Hafner et al. 2019
dmc6: [finger-spin, cartpole-swingup, reacher-easy, cheetah-run, walker-walk, ball_in_cup-catch]
# Yarats et al. 2021, without reach_duplo, which is not in dm_control's suite
dmc23: [
  acrobot-swingup, ball_in_cup-catch, cartpole-balance, cartpole-balance_sparse, cartpole-swingup,
  cartpole-swingup_sparse, cheetah-run, finger-spin, finger-turn_easy, finger-turn_hard, hopper-hop,
  hopper-stand, humanoid-run, humanoid-stand, humanoid-walk, pendulum-swingup, quadruped-run,
  quadruped-walk, reacher-easy, reacher-hard, walker-run, walker-stand, walker-walk,
]

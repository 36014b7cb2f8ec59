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

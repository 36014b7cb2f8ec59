about: TempAl's branches on nine games
recipes: tempal
env: [Asteroids, Breakout, Freeway, Frostbite, Gravitar, MsPacman, Seaquest, SpaceInvaders, Tennis]
seeds: 3  # the paper gives no number
settings:
  tempal.branches: [instant, history, ensemble]

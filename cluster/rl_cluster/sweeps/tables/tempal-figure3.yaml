about: TempAl against PPO on 49 games
recipes: [ppo, tempal]
env: atari49
seeds: 3  # the paper gives no number

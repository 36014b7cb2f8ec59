# A preset lays `settings` over any recipe, then its entries for that recipe's agent and name.
paper:
  about: the paper's settings

scale:
  about: for clusters; collection overlaps learning, at the same replay ratio
  settings:
    envs: 16
    lag: 1
  agents:
    rainbow:
      steps_per_round: 16
      agent: {eval_noise: true}
      replay: {prefetch: 8}
    sac:
      steps_per_round: 16
      replay: {prefetch: 8}
    tempal:
      tempal: {updates_per_rollout: 2}  # a rollout is twice as large

cpu:
  about: smaller, to learn within about an hour on two cores
  only_for_pixels: true  # the defaults for states and grids are small already
  agents:
    rainbow:
      steps: 50_000
      steps_per_round: 4
      agent: {learning_rate: 2.5e-4, updates_per_step: 0.5, eval_noise: true}
      replay: {capacity: 100_000, warmup_steps: 1000}
      eval: {episodes: 20}
    sac:
      steps: 8000
      env: {frame_size: 64, render_quality: fast}
      encoder: {convolutions: compact, whole_image: true}
      agent: {batch_size: 64, hidden_size: 256, updates_per_step: 2}
      replay: {capacity: 100_000, warmup_steps: 500}
    ppo: &shorter
      steps: 2_000_000
      eval: {episodes: 20}
    tempal:
      <<: *shorter
      tempal: {random_steps: 20_000, pretraining_updates: 1000, pairs: 256}
  recipes:
    rainbow:
      psrl:
        agent: {batch_size: 16}
      spr:
        agent: {batch_size: 16}
      der: &data-efficient
        agent: {updates_per_step: 1, target_period: 500}
      curl: *data-efficient
      rainbow:
        agent: {target_period: 500}
      dqn:
        agent: {epsilon_decay_steps: 10_000}
      otrainbow:
        agent: {updates_per_step: 1, target_period: 500, epsilon_decay_steps: 5000}
    sac:
      psrl:
        augmentation: {shift: 3, crop: 0, translate: 0}
      sac-state:
        steps: 100_000
        agent: {batch_size: 256, learning_rate: 1e-3, updates_per_step: 1}
        replay: {warmup_steps: 1000}
        dmc: {env: {action_repeat: 4}}

smoke:
  about: tiny, to check a set-up within a minute; it learns nothing
  settings:
    steps: 300
    log_every: 50
    env: {max_episode_frames: 2000}
    dmc: {env: {max_episode_frames: 200}}
    agent: {hidden_size: 64}
    eval: {episodes: 2}
  agents:
    rainbow:
      agent: {batch_size: 8, n_step: 3, eval_noise: true}
      replay: {capacity: 2000, warmup_steps: 200}
    sac:
      env: {frame_size: 32, render_quality: fast}
      agent: {batch_size: 8}
      replay: {capacity: 2000, warmup_steps: 200}
    ppo: &short-rollouts
      steps_per_round: 8
      agent: {batch_size: 32}
    tempal:
      <<: *short-rollouts
      tempal: {random_steps: 128, pretraining_updates: 8, pairs: 32}
  recipes:
    rainbow:
      der: &copied-soon
        agent: {target_period: 20}
      curl: *copied-soon
      rainbow: *copied-soon
      dqn: *copied-soon
      otrainbow:
        agent: {updates_per_step: 2, target_period: 20}

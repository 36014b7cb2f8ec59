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
    drqv2:
      steps_per_round: 25  # so that rounds end at the published budgets
      replay: {prefetch: 8}
    planet: &short-rounds
      steps_per_round: 25
      replay: {warmup_steps: 2400}
    dreamer: *short-rounds
    dreamerv3:
      envs_per_group: 4
      steps_per_round: 5
      replay: {warmup_steps: 2080}
    simple:
      steps_per_round: 200  # so that a round is as large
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
    drqv2:
      steps: 30_000
      env: {frame_size: 64, render_quality: fast}
      encoder: {convolutions: compact, whole_image: true}
      augmentation: {shift: 3}
      agent:
        batch_size: 64
        hidden_size: 256
        learning_rate: 5e-4
        updates_per_step: 1
        noise: linear 1 to 0.1 over 20k steps
      replay: {capacity: 100_000}
      eval: {every: 0}
      dmc: {env: {action_repeat: 4}}
      tasks:
        cartpole-swingup: {env: {action_repeat: 8}}  # as for SAC
    planet:
      <<: &small-model
        steps: 20_000
        steps_per_round: 20
        env: {frame_size: 46, render_quality: fast}
        encoder: {depth: 4}
        replay: {warmup_steps: 1000}
      agent:
        <<: &small-batches
          batch_size: 8
          sequence_length: 12
          recurrent_size: 64
          hidden_size: 64
          latents: 16
          learning_rate: 3e-3
          pretraining_updates: 600
          updates_per_step: 1
        planning_steps: 6
        iterations: 3
        candidates: 100
        elites: 10
    dreamer:
      <<: *small-model
      agent:
        <<: *small-batches
        imagination_steps: 6
        # A fast actor would saturate on the errors of a model that has hardly begun to learn.
        actor_learning_rate: linear 1e-6 to 3e-4 over 300 updates
        critic_learning_rate: 1e-3
        discount: 0.9  # over so few imagined steps, a higher one lets the critic run away
    dreamerv3:
      steps: 8000
      envs: 1
      steps_per_round: 4
      env: {frame_size: 32, render_quality: fast}
      encoder: {depth: 8}
      agent:
        size: 1M
        recurrent_size: 128
        latents: 8
        classes: 8
        batch_size: 8
        sequence_length: 16
        imagination_steps: 6
        learning_rate: 2e-3
        warmup_updates: 100
        entropy_weight: 0.01
        updates_per_step: 0.5
      replay: {warmup_steps: 500}
      eval: {episodes: 10}
      # The benchmarks need a larger model, which takes smaller steps.
      dmc: &larger-model
        env: {frame_size: 48}
        encoder: {depth: null}
        agent:
          recurrent_size: 256
          hidden_size: 128
          latents: 16
          sequence_length: 32
          imagination_steps: 10
          learning_rate: 4e-4
          entropy_weight: 3e-4
      atari: *larger-model
    simple:
      steps: 6400
      steps_per_round: 400
      log_every: 400
      env: {frame_size: 40, frame_stack: 2}
      atari: {env: {grayscale: true}, agent: {discount: 0.99}}
      agent:
        cycle_steps: 800
        model_updates: 200
        simulations: 60
        simulated_envs: 64
        simulated_steps: 4  # a policy would exploit so small a model in longer rollouts
        discount: 0.9
        batch_size: 128
        learning_rate: 1e-3
        ratio_clip: 0.2
        model_batch_size: 12
        model_targets: 2
        model_width: 16
        model_levels: 2
        model_bits: 16
        model_dropout: false
        model_learning_rate: 0.01
        model_warmup_updates: 20
        annealing_updates: 1000
      eval: {episodes: 20}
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
      sr-spr: &fewer-updates
        steps: 30_000
        env: {frame_size: 64}
        augmentation: {shift: 3}
        # So few updates neither explore by themselves nor meet rare rewards often enough.
        agent: {batch_size: 16, hidden_size: 512, updates_per_step: 1, target_rate: 0.02, noisy_sigma: 0.5}
        replay: {priority_exponent: 0.5}
        resets: {every: 15_000}
      bbf: &narrow
        <<: *fewer-updates
        encoder: {impala_width: 1}
      bbf-psrl: *narrow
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
    sac: &small-frames
      env: {frame_size: 32, render_quality: fast}
      agent: {batch_size: 8}
      replay: {capacity: 2000, warmup_steps: 200}
    drqv2: *small-frames
    planet:
      <<: &tiny-model
        steps_per_round: 4
        env: {frame_size: 46, render_quality: fast}
        encoder: {depth: 2}
        replay: {capacity: 2000, warmup_steps: 200}
      agent:
        <<: &short-windows {batch_size: 4, sequence_length: 8, recurrent_size: 32, latents: 4, updates_per_step: 0.25}
        pretraining_updates: 2
        planning_steps: 3
        iterations: 2
        candidates: 16
        elites: 4
    dreamer:
      <<: *tiny-model
      agent: {<<: *short-windows, pretraining_updates: 2, imagination_steps: 3}
    dreamerv3:
      <<: *tiny-model
      envs: 1
      env: {frame_size: 32, render_quality: fast}
      agent: {<<: *short-windows, size: 1M, imagination_steps: 3, warmup_updates: 0}
    simple:
      steps_per_round: 8
      env: {frame_size: 24}
      agent:
        batch_size: 32
        cycle_steps: 128
        model_updates: 1
        simulations: 1
        simulated_envs: 4
        simulated_steps: 4
        model_batch_size: 2
        model_targets: 2
        model_width: 4
        model_levels: 2
        model_bits: 8
        model_warmup_updates: 0
        annealing_updates: 4
    ppo: &short-rollouts
      steps_per_round: 8
      agent: {batch_size: 32}
    tempal:
      <<: *short-rollouts
      tempal: {random_steps: 128, pretraining_updates: 8, pairs: 32}
  recipes:
    rainbow:
      sr-spr: &reset-once
        env: {frame_size: 32}
        agent: {updates_per_step: 1}
        resets: {every: 40}
      bbf: &narrow-and-reset
        <<: *reset-once
        encoder: {impala_width: 1}
      bbf-psrl: *narrow-and-reset
      der: &copied-soon
        agent: {target_period: 20}
      curl: *copied-soon
      rainbow: *copied-soon
      dqn: *copied-soon
      otrainbow:
        agent: {updates_per_step: 2, target_period: 20}

# What lies over a recipe when the encoder sees no pixels. The layout is that of presets.yaml.
state:
  settings: &not-pixels
    precision: fp32  # the networks are too small to gain from bf16
    env: {frame_stack: 1, padding: repeat}
  agents:
    # The network, losses and clipping are those of PPO's paper for MuJoCo and of Stable-Baselines3.
    # Batches are four times as large, so that there are fewer updates to wait for.
    ppo: &ppo-on-states
      steps: 1_000_000
      envs: 8
      envs_per_group: 8
      steps_per_round: 256
      log_every: 2048
      agent: &ppo-agent
        hidden_size: 64
        epochs: 10
        batch_size: 256
        learning_rate: 3e-4
        adam_epsilon: 1e-5
        max_gradient_norm: 0.5
        ratio_clip: 0.2
        entropy_weight: 0
        eval_sampled: false
    tempal:
      <<: *ppo-on-states
      tempal: {random_steps: 20_000, pretraining_updates: 500, pairs: 256}
    # These are the settings of SAC's paper, with the learning rate that the zoo uses on small tasks.
    sac:
      steps_per_round: 32
      agent:
        hidden_size: 256
        batch_size: 256
        learning_rate: 1e-3
        temperature_learning_rate: 1e-3
        temperature_beta1: 0.9
        initial_temperature: 1
        actor_period: 1
        target_period: 1
        q_target_rate: 0.005
        log_std_min: -5
      replay: {capacity: 1_000_000, prefetch: 16}
    dreamerv3: &smallest-model
      agent: {size: 1M, updates_per_step: 1}
      dmc: {env: {action_repeat: 1}}
  recipes:
    rainbow:
      dqn: &small-dqn
        steps_per_round: 32
        agent:
          hidden_size: 128
          batch_size: 128
          learning_rate: 5e-4
          epsilon_end: 0.05
          epsilon_decay_steps: 20_000
        replay: {prefetch: 8}

grid:
  settings:
    <<: *not-pixels
    encoder: {convolutions: grid}
    augmentation: {crop: 0, translate: 0, shift: 0, intensity: 0}
  agents:
    ppo: &ppo-on-grids
      <<: *ppo-on-states
      steps_per_round: 128
      log_every: 1024
      agent:
        <<: *ppo-agent
        hidden_size: 128
        epochs: 4
        learning_rate: 1e-3
        entropy_weight: 0.01
        eval_sampled: true  # the likeliest action can walk into a wall for ever
    tempal:
      <<: *ppo-on-grids
      tempal: {random_steps: 20_000, pretraining_updates: 500, pairs: 256, shift: 0}
    dreamerv3: *smallest-model
  recipes:
    rainbow:
      dqn: *small-dqn
      curl: {objectives: {curl: {margin: 1}}}
      drq: &one-cell {augmentation: {shift: 1}}  # augmentation is what defines these methods
    sac:
      drq: *one-cell
      rad: *one-cell
      curl: *one-cell
    drqv2:
      drqv2: *one-cell

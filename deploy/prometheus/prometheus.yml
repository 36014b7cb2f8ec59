global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: rl-repr
    honor_labels: true  # a run's labels are in its target too, so that `up` has them
    file_sd_configs:
      # Each run writes a file here; RL_REPR_TARGETS names another directory.
      - files: [/tmp/rl-repr-targets/*.json]
        refresh_interval: 10s

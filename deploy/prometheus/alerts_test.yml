# promtool test rules alerts_test.yml. In each case only the run "bad" may alert.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'rl_repr_progress_age_seconds{run="bad"}', values: 0+60x20}
      - {series: 'rl_repr_progress_age_seconds{run="slow"}', values: 500x20}
    alert_rule_test:
      - {alertname: RunStalled, eval_time: 10m}
      - alertname: RunStalled
        eval_time: 13m
        exp_alerts:
          - exp_labels: {run: bad, severity: critical}
            exp_annotations: {summary: bad has finished no round for ten minutes.}

  - interval: 1m
    input_series:
      - {series: 'rl_repr_restarts_total{run="bad"}', values: 0x10 1x5 2x5 3x60}
      - {series: 'rl_repr_restarts_total{run="unlucky"}', values: 0x10 1x5 2x65}
      - {series: 'rl_repr_restarts_total{run="resumed"}', values: 9x80}
    alert_rule_test:
      - alertname: RunRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations:
              summary: bad has lost three workers in half an hour. See faults in its summary.
      - {alertname: RunRestarting, eval_time: 70m}

  - interval: 1m
    input_series:
      - {series: 'rl_repr_checkpoint_age_seconds{run="bad"}', values: 0+60x80}
      - {series: 'rl_repr_checkpoint_age_seconds{run="resumed"}', values: 9000+60x2 60x77}
    alert_rule_test:
      - {alertname: CheckpointStale, eval_time: 2m}
      - {alertname: CheckpointStale, eval_time: 60m}
      - alertname: CheckpointStale
        eval_time: 72m
        exp_alerts:
          - exp_labels: {run: bad, severity: warning}
            exp_annotations: {summary: bad has not saved for an hour.}

  - interval: 1m
    input_series:
      - {series: 'up{job="rl-repr", run="bad"}', values: 1x4 0x10}
      - {series: 'up{job="rl-repr", run="finished"}', values: 1x4 0 stale}
    alert_rule_test:
      - {alertname: RunLost, eval_time: 6m}
      - alertname: RunLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: rl-repr, run: bad, severity: critical}
            exp_annotations: {summary: bad does not answer. Its driver was killed or is frozen.}

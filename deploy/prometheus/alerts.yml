groups:
  - name: rl-repr
    rules:
      - alert: RunStalled
        expr: rl_repr_progress_age_seconds > 600
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has finished no round for ten minutes."

      - alert: RunRestarting
        # Over 2.5, since `increase` extrapolates a little.
        expr: increase(rl_repr_restarts_total[30m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has lost three workers in half an hour. See faults in its summary."

      - alert: CheckpointStale
        expr: rl_repr_checkpoint_age_seconds > 3600
        for: 10m  # a resumed run begins with an old one
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has not saved for an hour."

      - alert: RunLost
        # A run that ends in order takes its target away.
        expr: up{job="rl-repr"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} does not answer. Its driver was killed or is frozen."

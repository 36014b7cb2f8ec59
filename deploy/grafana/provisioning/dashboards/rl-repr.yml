apiVersion: 1
providers:
  - name: rl-repr
    type: file
    options: {path: /etc/grafana/dashboards}

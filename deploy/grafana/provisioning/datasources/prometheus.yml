apiVersion: 1
datasources:
  - name: Prometheus
    uid: rl-repr-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true
    jsonData: {timeInterval: 5s}  # the scrape interval, from which Grafana sizes a rate's window
